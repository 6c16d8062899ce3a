"""Connects calls with their records: finds an earlier run's by name, or stages a new one with its turn."""

import math
from collections.abc import Callable
from typing import Final

from durabridge.contract import EventBody
from durabridge.engine.errors import OverLimit
from durabridge.engine.runs.draft import BATCH_SECONDS, Draft
from durabridge.engine.runs.ledger import Ledger, StagedCall
from durabridge.engine.runs.replay import Replay
from durabridge.engine.task.records import CallRecord
from durabridge.settings import Settings
from durabridge.stores import Clock

TIMERS_PER_STEP: Final = 10
"""`max_steps` also bounds the timers and threads outside steps. Their records are small, so there may be more."""


class Recorder:
    def __init__(self, ledger: Ledger, draft: Draft, settings: Settings, now: Clock, poke: Callable[[], None]) -> None:
        self.replay = Replay(ledger.calls, draft.reply.end_replay)
        self.now = now
        self.names: set[str] = set()
        self.timers = 0
        self._ledger = ledger
        self._draft = draft
        self._settings = settings
        self._poke = poke

    @property
    def size(self) -> int:
        """How many records a replay would have to go through."""
        return len(self.names) + self.timers

    @property
    def has_too_many_timers(self) -> bool:
        return self.timers > self._settings.max_steps * TIMERS_PER_STEP

    def take_name(self, name: str, *, is_cleanup: bool = False) -> None:
        if name in self.names:
            raise ValueError(
                f"The name {name!r} is used twice in this task. In a loop, add the index: f'{name}-{{i}}'."
            )
        if len(self.names) >= self._settings.max_steps and not is_cleanup:
            raise OverLimit(self._settings.over("max_steps", "The number of steps"))
        self.names.add(name)

    def recall(self, name: str) -> CallRecord | None:
        """Take an earlier run's record out of the ledger. A name is used only once, and the value may be large."""
        record = self._ledger.calls.pop(name, None)
        if record:
            self.replay.reach(name)
        return record

    def recall_own(self, name: str) -> CallRecord | None:
        record = self.recall(name)
        self.timers += bool(record and record.turn)
        return record

    def count_timer(self) -> None:
        self.timers += 1

    def expect(self, name: str, record: CallRecord, give: Callable[[], None]) -> None:
        self.replay.expect(name, record.turn, give)
        self._poke()

    def note(self, name: str, record: CallRecord, *, is_urgent: bool = True) -> None:
        """Stage a record that takes no turn."""
        self._draft.stage(StagedCall(name, self.marked(record)), BATCH_SECONDS if is_urgent else math.inf)

    def conclude(
        self,
        name: str,
        record: CallRecord,
        give: Callable[[CallRecord | None], None],
        output: tuple[EventBody, ...] = (),
        unless: Callable[[], bool] = bool,
    ) -> CallRecord:
        """Stage an outcome. `give` is called with it at its turn, or with None if `unless` had it dropped."""

        saved: CallRecord | None = None

        def on_commit(is_saved: bool) -> None:
            nonlocal saved
            saved = concluded if is_saved else None
            turn.is_saved = True

        turn = self.replay.add(name, lambda: give(saved))
        concluded = record.model_copy(update={"turn": turn.number, "is_added": not self.replay.is_over})
        self._draft.stage(StagedCall(name, concluded, output, unless, on_commit), seconds=0)
        return concluded

    def marked(self, record: CallRecord) -> CallRecord:
        is_added = not self.replay.is_over
        return record if record.is_added == is_added else record.model_copy(update={"is_added": is_added})
