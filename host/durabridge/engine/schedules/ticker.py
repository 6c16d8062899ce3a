"""Handles a schedule's row: chooses the tick to start, and then has the host admit it."""

import asyncio
from collections.abc import Mapping
from itertools import takewhile
from typing import Final

from durabridge import telemetry
from durabridge.contract import Admission, DurableProtocolHost, RequestError, TaskKey, Tick, Unavailable
from durabridge.engine.errors import headline
from durabridge.engine.schedules.declaration import Schedule
from durabridge.engine.schedules.rows import ScheduleState, TickResult
from durabridge.engine.task.header import read_header
from durabridge.engine.upkeep.errands import ErrandHandler, Handled
from durabridge.engine.values import printable
from durabridge.gateway import wake
from durabridge.logs import logger
from durabridge.settings import Settings
from durabridge.stores import Queue, Row, Store

ADMIT_SECONDS: Final = 30
LONGEST_PAUSE: Final = 60


class Ticker(ErrandHandler):
    """Takes only the rows that are `in_force`, which are those whose declaration is this worker's."""

    at_once_in_a_queue = 1

    def __init__(
        self, store: Store, schedules: Mapping[str, Schedule], host: DurableProtocolHost, settings: Settings
    ) -> None:
        super().__init__(store, settings)
        self.schedules = schedules
        self.in_force: set[str] = set()
        self._host = host

    def takes(self, queue: Queue) -> bool:
        return queue.name in self.in_force

    async def handle(self, row: Row) -> Handled:
        schedule, state = self.schedules[row.key], ScheduleState.of(row)
        if state.digest != schedule.digest:  # another declaration has replaced ours
            self.in_force.discard(row.key)
            return Handled(row.header, self.store.now())
        if state.chosen is None:
            state = await self._choose(schedule, state)
        else:
            state = await self._start(schedule, state, state.chosen)
        if state.chosen is None or state.error is None:
            return Handled(state.encode(), state.due_at)
        now = self.store.now()
        pause = min(max(1, (now - state.chosen) / 4), LONGEST_PAUSE)
        return Handled(state.encode(), now + pause)

    async def _choose(self, schedule: Schedule, state: ScheduleState) -> ScheduleState:
        """Choose the oldest due tick if tasks may overlap, and otherwise the latest. Note any that are skipped."""
        now, first = self.store.now(), state.next_tick
        if first is None or first > now:
            return state
        oldest = max(first, now - schedule.catch_up)
        due = takewhile(lambda it: it <= now, schedule.ticks(oldest))
        tick = next(due, None) if schedule.overlap else max(due, default=None)
        if tick != first:
            state = _noted(state, TickResult(tick=first, outcome="missed", reason="No worker came to it in time."))
        since = now if tick is None else tick + 1
        state = state.but(since=since, next_tick=schedule.first_tick(since), as_of=now)
        busy = None if tick is None or schedule.overlap else await self._unfinished(state)
        if tick is not None and busy:
            return _noted(state, TickResult(tick=tick, outcome="overlapped", reason=f"Task {busy} had not ended."))
        return state.but(chosen=tick)

    async def _unfinished(self, state: ScheduleState) -> TaskKey | None:
        key = state.last_started.task if state.last_started else None
        while key and (header := await read_header(self.store, key)):
            if not header.task.status.state.is_terminal:
                return key
            key = header.retried_as
        return None

    async def _start(self, schedule: Schedule, state: ScheduleState, tick: float) -> ScheduleState:
        if self.store.now() - tick > schedule.catch_up + self.lease_seconds:
            reason = state.error or "Its worker stopped while admitting it."
            return _noted(state, TickResult(tick=tick, outcome="missed", reason=reason))
        try:
            key = await self._admit(schedule, tick)
        except Exception as error:
            if isinstance(error, RequestError) and not isinstance(error, Unavailable):
                return _noted(state, TickResult(tick=tick, outcome="refused", reason=printable(str(error))))
            failure = f"Its admission failed: {headline(error)}"
            logger.warning("The schedule %r will try its tick again. %s", schedule.name, failure)
            return state.but(error=failure)
        await wake(self._host, key)
        return _noted(state, TickResult(tick=tick, outcome="started", task=key))

    async def _admit(self, schedule: Schedule, tick: float) -> TaskKey:
        # The fingerprint leaves the arguments out, so that a changed schedule finds the task of the one before it.
        id = f"schedule {schedule.name} {tick:.0f}"
        request = Admission(
            schedule.task,
            schedule.arguments,
            idempotency_key=id,
            fingerprint=id,
            tick=Tick(schedule.name, tick, schedule.zone),
        )
        with telemetry.span(f"admit {schedule.task}", {telemetry.TASK_NAME: schedule.task}, parent=""):
            async with asyncio.timeout(ADMIT_SECONDS):
                return await self._host.admit(schedule.owner, request)


def _noted(state: ScheduleState, result: TickResult) -> ScheduleState:
    telemetry.ticks.add(1, {telemetry.TASK_NAME: state.task, "durabridge.tick.outcome": result.outcome})
    state = state.but(last=result, chosen=None, error=None)
    if result.task:
        return state.but(last_started=result)
    at = Tick(state.name, result.tick).time
    logger.warning("The schedule %r skips its tick of %s (%s). %s", state.name, at, result.outcome, result.reason)
    return state.but(last_skipped=result)
