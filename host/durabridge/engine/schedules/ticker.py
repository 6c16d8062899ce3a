"""Attends to a schedule's row: chooses the tick to start, and then has the host admit it."""

import asyncio
from collections import deque
from collections.abc import Mapping
from itertools import takewhile
from typing import Final

from durabridge import telemetry
from durabridge.contract import Admission, DurableProtocolHost, RequestError, TaskKey, Tick, Unavailable
from durabridge.engine.errors import headline
from durabridge.engine.schedules.declaration import Schedule
from durabridge.engine.schedules.rows import Fate, Standing
from durabridge.engine.task.header import read_header
from durabridge.engine.upkeep.errands import Attended
from durabridge.engine.values import printable
from durabridge.gateway import wake
from durabridge.logs import logger
from durabridge.settings import Settings
from durabridge.stores import Queue, Row, Store

ADMIT_SECONDS: Final = 30
LONGEST_PAUSE: Final = 60


class Ticker:
    """An `Attendant`. It takes the rows that are `in_force`: those that name the very declaration that it has."""

    at_once_in_a_queue = 1

    def __init__(
        self, store: Store, schedules: Mapping[str, Schedule], host: DurableProtocolHost, settings: Settings
    ) -> None:
        self.lease_seconds = settings.lease_seconds
        self.schedules = schedules
        self.in_force: set[str] = set()
        self._store = store
        self._host = host

    def takes(self, queue: Queue) -> bool:
        return queue.name in self.in_force

    async def attend(self, row: Row) -> Attended:
        schedule, standing = self.schedules[row.key], Standing.of(row)
        if standing.digest != schedule.digest:  # another has taken over since this worker last looked
            self.in_force.discard(row.key)
            return Attended(row.header, self._store.now())
        if standing.chosen is None:
            standing = await self._choose(schedule, standing)
        else:
            standing = await self._start(schedule, standing, standing.chosen)
        if standing.chosen is None or standing.error is None:
            return Attended(standing.encode(), standing.due_at)
        now = self._store.now()
        return Attended(standing.encode(), now + min(max(1, (now - standing.chosen) / 4), LONGEST_PAUSE))

    async def _choose(self, schedule: Schedule, standing: Standing) -> Standing:
        now, first = self._store.now(), standing.next_tick
        if first is None or first > now:
            return standing
        oldest = max(first, now - schedule.catch_up)
        due = takewhile(lambda it: it <= now, schedule.ticks(oldest))
        tick = next(due if schedule.overlap else iter(deque(due, maxlen=1)), None)
        if tick != first:
            standing = _noted(standing, Fate(tick=first, outcome="missed", reason="No worker came to it in time."))
        since = now if tick is None else tick + 1
        standing = standing.but(since=since, next_tick=schedule.first_tick(since), as_of=now)
        busy = None if tick is None or schedule.overlap else await self._unfinished(standing)
        if tick is not None and busy:
            return _noted(standing, Fate(tick=tick, outcome="overlapped", reason=f"Task {busy} had not ended."))
        return standing.but(chosen=tick)

    async def _unfinished(self, standing: Standing) -> TaskKey | None:
        key = standing.last_started.task if standing.last_started else None
        while key and (header := await read_header(self._store, key)):
            if not header.task.status.state.is_terminal:
                return key
            key = header.retried_as
        return None

    async def _start(self, schedule: Schedule, standing: Standing, tick: float) -> Standing:
        if self._store.now() - tick > schedule.catch_up + self.lease_seconds:
            reason = standing.error or "Its worker stopped while admitting it."
            return _noted(standing, Fate(tick=tick, outcome="missed", reason=reason))
        try:
            key = await self._admit(schedule, tick)
        except Exception as error:
            if isinstance(error, RequestError) and not isinstance(error, Unavailable):
                return _noted(standing, Fate(tick=tick, outcome="refused", reason=printable(str(error))))
            failure = f"Its admission failed: {headline(error)}"
            logger.warning("The schedule %r will try its tick again. %s", schedule.name, failure)
            return standing.but(error=failure)
        await wake(self._host, key)
        return _noted(standing, Fate(tick=tick, outcome="started", task=key))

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


def _noted(standing: Standing, fate: Fate) -> Standing:
    telemetry.ticks.add(1, {telemetry.TASK_NAME: standing.task, "durabridge.tick.outcome": fate.outcome})
    standing = standing.but(last=fate, chosen=None, error=None)
    if fate.task:
        return standing.but(last_started=fate)
    at = Tick(standing.name, fate.tick).time
    logger.warning("The schedule %r skips its tick of %s (%s). %s", standing.name, at, fate.outcome, fate.reason)
    return standing.but(last_skipped=fate)
