"""Makes the schedules' rows match this worker's code, though other workers may have other code."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Final

from durabridge.contract import Unavailable
from durabridge.engine.schedules.declaration import Schedule
from durabridge.engine.schedules.rows import KIND, ScheduleState
from durabridge.engine.schedules.ticker import Ticker
from durabridge.engine.task.header import owner_of
from durabridge.logs import logger
from durabridge.stores import Commit, Damaged, Origin, Row, Store

LOOK_SECONDS: Final = 10
HANDOVER_SECONDS: Final = 15
"""If a row stays due for this long, no worker is taken to have its declaration any more."""

CORRECTION_SECONDS: Final = 3 * 3600
"""If the clock goes back by more than this, it was wrong before, and ticks resume from the new time."""

MOST_REMEMBERED: Final = 32


class Reconciler:
    def __init__(self, store: Store, ticker: Ticker) -> None:
        self._store = store
        self._ticker = ticker
        self._unattended: dict[str, tuple[int, float]] = {}  # the version that was found due, and when

    async def keep_looking(self) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            try:
                await self.look()
            except Exception:
                logger.exception("The engine failed while looking at the schedules.")

    async def look(self) -> None:
        """Check every schedule once. An outage is ignored: the worker reports it, and the next check catches up."""
        with suppress(Unavailable):
            stored = {queue.name for queue in await self._store.queues() if queue.kind == KIND}
            for key in stored | self._ticker.schedules.keys():
                with suppress(Damaged):
                    await self._look_at(key)
                await asyncio.sleep(0)  # a store's read may not yield to the event loop

    async def _look_at(self, key: str) -> None:
        schedule = self._ticker.schedules.get(key)
        row = await self._store.get(key)
        if schedule and (await self._create(schedule) if row is None else await self._claim(schedule, row)):
            self._ticker.in_force.add(key)
            return
        self._ticker.in_force.discard(key)
        if row and not schedule and await self._is_unattended(row, ScheduleState.of(row).catch_up):
            logger.info("The schedule %r is no longer in any worker's code.", ScheduleState.of(row).name)
            await self._store.remove(key, row.version)
            del self._unattended[key]

    async def _create(self, schedule: Schedule) -> bool:
        state = self._new_state(schedule, since=self._store.now())
        await self._store.create(self._commit(schedule.key, 1, state), Origin(KIND, owner_of(schedule.owner)))
        return True  # if another worker's came first, the ticker will notice

    async def _claim(self, schedule: Schedule, row: Row) -> bool:
        """Put this declaration in force if that is allowed, and return whether it is in force."""
        old, now = ScheduleState.of(row), self._store.now()
        was_ahead = old.as_of > now + CORRECTION_SECONDS
        if old.digest == schedule.digest and not was_ahead:
            return True
        # A replaced declaration is either on a worker that is about to stop, or has been rolled back to.
        # It counts as a rollback only once no worker handles the newer one.
        if schedule.digest in old.replaced and not await self._is_unattended(row, HANDOVER_SECONDS):
            return False
        # The old declaration covers the time until it was next due, and the new one covers the rest.
        handover = min(at for at in (now, old.next_tick, row.due_at) if at is not None)
        replaced = [it for it in (*old.replaced, old.digest) if it != schedule.digest]
        new = self._new_state(schedule, since=now if was_ahead else max(old.since, handover)).but(
            replaced=tuple(replaced[-MOST_REMEMBERED:]),
            chosen=None if was_ahead else old.chosen,
            last=old.last,
            last_started=old.last_started,
            last_skipped=old.last_skipped,
        )
        commit = replace(self._commit(row.key, row.version + 1, new), expected_lease=row.lease)
        if await self._store.commit(commit):
            return True
        newer = await self._store.get(row.key)
        return newer is not None and await self._claim(schedule, newer)

    async def _is_unattended(self, row: Row, seconds: float) -> bool:
        """Whether this worker has seen the row stay due for this long. Time when all workers were down does not count.

        A row that is not due is made due, to test whether any worker handles it.
        """
        now = self._store.now()
        if row.due_at is not None and row.due_at <= now:
            if self._unattended.get(row.key, (0, 0))[0] != row.version:
                self._unattended[row.key] = row.version, now
            return now - self._unattended[row.key][1] >= seconds
        asking = Commit(row.key, row.version + 1, row.header, now, queue=row.key, due_at=now)
        if row.lease is None and await self._store.commit(asking):
            self._unattended[row.key] = asking.version, now
        return False

    def _new_state(self, schedule: Schedule, since: float) -> ScheduleState:
        return ScheduleState(
            tenant=schedule.owner.tenant_id,
            actor=schedule.owner.actor_id,
            name=schedule.name,
            task=schedule.task,
            cron=schedule.cron,
            zone=schedule.zone,
            catch_up=schedule.catch_up,
            digest=schedule.digest,
            since=since,
            as_of=self._store.now(),
            next_tick=schedule.first_tick(since),
        )

    def _commit(self, key: str, version: int, state: ScheduleState) -> Commit:
        return Commit(key, version, state.encode(), self._store.now(), queue=key, due_at=state.due_at)
