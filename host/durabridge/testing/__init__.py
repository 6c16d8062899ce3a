"""Run tasks in a unit test, with no server. `docs/guides/testing.md` is the manual."""

from durabridge.testing.drivers import check_driver
from durabridge.testing.harness import Harness
from durabridge.testing.rehearsal import NotReplaySafe
from durabridge.testing.task import TaskUnderTest

__all__ = ["Harness", "NotReplaySafe", "TaskUnderTest", "check_driver"]
