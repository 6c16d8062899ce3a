"""Errands: background work that is stored as a row of its own, such as the effects of commits.

An errand is leased like a task, so one process handles it at a time. Each kind of row has an `ErrandHandler`.
Handling must be safe to repeat, since it is done again after a crash or an expired lease. If a commit makes the row
due while it is being handled, it is handled once more.
"""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context as Variables
from dataclasses import replace
from typing import Final, NamedTuple, TypeAlias

from durabridge.contract import TaskKey, Unavailable
from durabridge.engine.task.header import new_lease
from durabridge.engine.upkeep.clock_watch import ClockWatch
from durabridge.logs import logger
from durabridge.settings import Settings
from durabridge.stores import Commit, Kind, Queue, Row, Store

AT_ONCE: Final = 512
"""The most errands of one kind that run at once."""

Wake: TypeAlias = Callable[[TaskKey], Awaitable[object]]
"""Tells a worker that a task has become due."""


async def try_to_wake(wake: Wake, key: TaskKey) -> None:
    """A wake may fail harmlessly, because the change is stored and workers also read the due index."""
    with suppress(Unavailable):
        await wake(key)


class Handled(NamedTuple):
    """The row's new header, and when to handle it again, if at all."""

    header: bytes
    due_at: float | None = None


class ErrandHandler(ABC):
    """Handles the rows of one kind."""

    at_once_in_a_queue = 128

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        self.settings = settings
        self.lease_seconds = settings.lease_seconds

    def takes(self, queue: Queue) -> bool:
        """Whether this process can handle the rows in this queue."""
        return True

    @abstractmethod
    async def handle(self, row: Row) -> Handled: ...


class Errands:
    def __init__(
        self, store: Store, settings: Settings, clock: ClockWatch, handlers: dict[Kind, ErrandHandler]
    ) -> None:
        self.handlers = handlers
        self.running: dict[str, asyncio.Task[None]] = {}
        self._store = store
        self._settings = settings
        self._clock = clock
        self._busy: Counter[Queue | Kind] = Counter()

    def takes(self, queue: Queue) -> bool:
        return queue.kind in self.handlers and self.handlers[queue.kind].takes(queue)

    async def start_due(self, queue: Queue, on_done: Callable[[], None]) -> None:
        if not self.takes(queue):
            return
        handler = self.handlers[queue.kind]

        def has_room() -> bool:
            return self._busy[queue.kind] < AT_ONCE and self._busy[queue] < handler.at_once_in_a_queue

        if not has_room():
            return
        for _, key, _ in await self._store.due(queue, handler.at_once_in_a_queue):
            if key not in self.running and has_room():
                self._busy.update([queue, queue.kind])
                self.running[key] = asyncio.create_task(self._run(key, queue, on_done), context=Variables())

    async def handle_due(self, queue: Queue) -> bool:
        """Handle the due rows and wait, for the test kit, which has no worker. Return False if there were none."""
        done: list[None] = []
        await self.start_due(queue, lambda: done.append(None))
        await asyncio.gather(*self.running.values())
        return bool(done)

    async def close(self) -> None:
        """Give running errands time to finish, then cancel them. They are done again when their leases end."""
        if running := list(self.running.values()):
            await asyncio.wait(running, timeout=self._settings.shutdown_seconds)
            for task in running:
                task.cancel()
            await asyncio.wait(running)

    async def _run(self, key: str, queue: Queue, on_done: Callable[[], None]) -> None:
        try:
            with suppress(Unavailable):
                if await self._claim_and_handle(key, queue):
                    on_done()
        except Exception:
            logger.exception("The engine failed while handling the %s %s.", queue.kind, key)
        finally:
            del self.running[key]
            self._busy -= Counter([queue, queue.kind])

    async def _claim_and_handle(self, key: str, queue: Queue) -> bool:
        store, handler = self._store, self.handlers[queue.kind]
        row = await store.get(key)
        if row is None or row.due_at is None or row.due_at > store.now():
            return False
        if row.lease and not self._clock.has_run_out(row.due_at, handler.lease_seconds):
            return False
        lease = new_lease()
        leased = Handled(row.header, store.now() + handler.lease_seconds)
        if not await self._write(queue, row, leased, lease):
            return False
        row = row._replace(version=row.version + 1, lease=lease)
        handled = await handler.handle(row)
        while not await self._write(queue, row, handled, None):
            newer = await store.get(key)
            if newer is None or newer.lease != lease:
                break
            row = newer  # a commit has made it due again meanwhile
            handled = handled._replace(due_at=handled.due_at or store.now())
        return True

    async def _write(self, queue: Queue, row: Row, handled: Handled, lease: str | None) -> bool:
        commit = Commit(row.key, row.version + 1, handled.header, self._store.now(), queue=queue.name)
        return await self._store.commit(replace(commit, due_at=handled.due_at, lease=lease, expected_lease=row.lease))
