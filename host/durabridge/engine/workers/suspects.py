"""Singles out a task that kills its worker, before a bystander runs out of tries.

Suspects run in groups that shrink with each crash, and alone for their last three tries.
"""

import math
from collections.abc import Mapping
from typing import Final

from durabridge.contract import TaskKey
from durabridge.engine.runs.run import Run
from durabridge.engine.task.header import SUSPECT_AFTER
from durabridge.logs import logger
from durabridge.settings import Settings
from durabridge.stores import Clock

PROBATION_SECONDS: Final = 5


class Suspects:
    """The suspects that this worker has started, among its `runs`."""

    def __init__(self, runs: Mapping[TaskKey, Run], settings: Settings, now: Clock) -> None:
        self._runs = runs
        self._settings = settings
        self._now = now
        self._started: dict[TaskKey, tuple[int, float]] = {}  # crashes, and when the run began
        self._held_back_at = -math.inf

    def add(self, key: TaskKey, crashes: int) -> None:
        self._started[key] = (crashes, self._now())

    def remove(self, key: TaskKey) -> bool:
        """Forget a task, and return whether it was a suspect."""
        return self._started.pop(key, None) is not None

    def have_room(self, crashes: int) -> bool:
        """Whether one more suspect with this many crashes may start."""
        company = [theirs for key, (theirs, _) in self._started.items() if self._is_still_suspect(key)]
        tries_left = self._settings.max_crashes - max([crashes, *company])
        if len(company) < 4 ** max(0, tries_left - 3):
            return True
        if self._now() > self._held_back_at + 60:
            self._held_back_at = self._now()
            logger.warning("Tasks that were cut off by %d crashes in a row resume a few at a time.", crashes)
        return False

    def _is_still_suspect(self, key: TaskKey) -> bool:
        """A suspect is cleared by finishing a step, or by surviving its probation, which each crash quadruples."""
        crashes, began = self._started[key]
        if self._now() - began > PROBATION_SECONDS * 4 ** (crashes - SUSPECT_AFTER):
            return False
        run = self._runs.get(key)
        if run is None or run.ledger.header.lease != run.ledger.lease:
            return True
        return run.ledger.header.crashes >= SUSPECT_AFTER
