"""After the store's clock has gone back, brings forward the work that would wait for it to catch up.

What was due, or leased, at the old time now lies in the future. So each task or errand that was due by then is made
due now, and each lease is cut to its usual length. This is safe to do at any time: a live holder goes on renewing, and
a task that is woken before its timer goes back to sleep.
Timers and deadlines are times of day, and stay as they are.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Final

from durabridge.contract import State, Unavailable
from durabridge.engine.task.header import UNFINISHED, Change, to_commit, to_header
from durabridge.engine.upkeep.clock_watch import SPREAD_SECONDS, ClockWatch
from durabridge.engine.upkeep.errands import Errands
from durabridge.logs import logger
from durabridge.settings import Settings
from durabridge.stores import Row, Selection, Store

LOOK_SECONDS: Final = 1
LONGEST_PAUSE: Final = 600  # between two tries at an errand
REST_FOR_EACH_SECOND: Final = 20  # so that searching a large store takes a twentieth of the time at most


class CatchUp:
    def __init__(self, store: Store, settings: Settings, clock: ClockWatch, errands: Errands) -> None:
        self._errands = errands
        self._store = store
        self._settings = settings
        self._clock = clock
        self._newest_at_start: float | None = None
        self._done_for = -math.inf

    async def run(self) -> None:
        while self._clock.is_real:
            began = time.monotonic()
            try:
                await self._free()
            except Unavailable:  # the worker reports an outage
                began = time.monotonic()
            except Exception:
                logger.exception("The engine failed while catching up with the clock.")
            await asyncio.sleep(max(LOOK_SECONDS, REST_FOR_EACH_SECOND * (time.monotonic() - began)))

    async def _free(self) -> None:
        if self._newest_at_start is None:
            self._newest_at_start = await self._newest_ahead_of_the_clock()
        old_time = max(self._clock.went_back_from, self._newest_at_start)
        # The last process to see the step makes long leases for one more spread.
        if self._clock.spreads_since_disturbance() < 2 or old_time < self._store.now():
            return
        if self._done_for != old_time:
            await self._free_tasks(old_time + SPREAD_SECONDS)
            await self._free_errands(old_time + SPREAD_SECONDS)
            self._done_for = old_time

    async def _newest_ahead_of_the_clock(self) -> float:
        """The sign of a step back while no worker was running."""
        newest = -math.inf
        async for batch in self._store.admin.scan(Selection("task", [State.QUEUED, State.RUNNING])):
            newest = max([newest, *(it.updated_at for it in batch)])
            await asyncio.sleep(0)
        return newest if newest > self._store.now() + SPREAD_SECONDS else -math.inf

    async def _free_tasks(self, due_by: float) -> None:
        async for row, due_at in self._not_yet_due(Selection("task", UNFINISHED - {State.BLOCKED})):
            header = to_header(row)
            if row.lease:
                await self._shorten(row.key, row.lease, due_at, self._settings.lease_seconds)
            elif due_at <= due_by or header.task.status.state in (State.QUEUED, State.RUNNING):
                woken = replace(header, version=header.version + 1, due_at=self._store.now())
                await self._store.commit(to_commit(Change(woken), before=header))

    async def _free_errands(self, due_by: float) -> None:
        for kind, handler in self._errands.handlers.items():
            async for row, due_at in self._not_yet_due(Selection(kind)):
                if row.lease:
                    await self._shorten(row.key, row.lease, due_at, handler.lease_seconds)
                elif due_at <= due_by + LONGEST_PAUSE:
                    stored, _ = await self._store.admin.dump(row.key)  # for the name of its queue
                    if stored.version == row.version:
                        await self._store.commit(replace(stored, version=row.version + 1, due_at=self._store.now()))

    async def _not_yet_due(self, selection: Selection) -> AsyncIterator[tuple[Row, float]]:
        async for batch in self._store.admin.scan(selection):
            for listed in batch:
                row = await self._store.get(listed.key)
                if row and row.due_at is not None and row.due_at > self._store.now():
                    yield row, row.due_at
            await asyncio.sleep(0)

    async def _shorten(self, key: str, lease: str, ends_at: float, seconds: float) -> None:
        if ends_at > self._store.now() + seconds + SPREAD_SECONDS:
            await asyncio.to_thread(self._store.renew, [(key, lease)], seconds)
