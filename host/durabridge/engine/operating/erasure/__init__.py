"""Erases all that a store holds of a tenant, an owner or a task.

It works in rounds. A round cancels the tasks that are unfinished, and removes those that have ended, the uploads, and
the files that no task holds. Workers end the canceled tasks meanwhile, and the next round removes those, along with
whatever has arrived since. Each round starts from what the store holds, so an erasure that was cut off can simply be
run again.
"""

from durabridge.engine.operating.erasure.eraser import WAIT_SECONDS, erase, preview
from durabridge.engine.operating.erasure.outcome import Erasure, Left
from durabridge.engine.operating.erasure.subject import Subject

__all__ = ["WAIT_SECONDS", "Erasure", "Left", "Subject", "erase", "preview"]
