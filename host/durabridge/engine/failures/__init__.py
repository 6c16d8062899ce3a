"""Stores a step's error so that the task sees the same error after a crash.

`failure_of` turns the error into data, and `rebuild` turns that data into the error that the task sees. The first
run goes through both, as a replay does, so an `except` block cannot tell the two apart.
"""

from durabridge.engine.failures.capturing import failure_of
from durabridge.engine.failures.rebuilding import rebuild
from durabridge.engine.failures.stored import Failure

__all__ = ["Failure", "failure_of", "rebuild"]
