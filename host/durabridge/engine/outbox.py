"""Delivers tasks' events to their subscriptions: in order, at least once, with backoff.

The journal is the queue. Each subscription has a row of its own that holds a cursor into it, and the commit
that adds an event makes that row due. A row is leased like a task, so one process delivers at a time.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Final, TypeAlias

from durabridge.contract import Delivery, Unavailable
from durabridge.engine.header import Queue, outbox_key, read_header, to_event
from durabridge.engine.records import Record
from durabridge.engine.values import digest
from durabridge.logs import logger
from durabridge.settings import Settings
from durabridge.stores import Commit, Row, Store

Deliver: TypeAlias = Callable[[Delivery], Awaitable[None]]

AT_ONCE: Final = 512
AT_ONCE_FOR_A_DESTINATION: Final = 16
BATCH: Final = 32
MAX_PAUSE: Final = 600


class Progress(Record, frozen=True):
    """`config` is the digest of the subscription that the failures were with."""

    cursor: int = 0
    config: str = ""
    failures: int = 0
    failing_since: float = 0
    error: str = ""
    given_up: bool = False


class Outbox:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.sinks: Mapping[str, Deliver] = {}
        self._store = store
        self._settings = settings
        self._running: dict[str, asyncio.Task[None]] = {}
        self._busy: Counter[Queue] = Counter()

    async def start_due(self, queue: Queue, on_done: Callable[[], None]) -> None:
        def has_room() -> bool:
            return len(self._running) < AT_ONCE and self._busy[queue] < AT_ONCE_FOR_A_DESTINATION

        if queue.sink in self.sinks and has_room():
            for key in await self._store.due(str(queue), AT_ONCE_FOR_A_DESTINATION):
                if key not in self._running and has_room():
                    self._busy[queue] += 1
                    self._running[key] = asyncio.create_task(self._attend(key, queue, on_done))

    async def close(self) -> None:
        """A delivery that is cut off is made again when its lease ends."""
        if running := list(self._running.values()):
            await asyncio.wait(running, timeout=self._settings.shutdown_seconds)
            for task in running:
                task.cancel()
            await asyncio.wait(running)

    async def _attend(self, key: str, queue: Queue, on_done: Callable[[], None]) -> None:
        try:
            with suppress(Unavailable):
                if await self._claim_and_deliver(key, queue):
                    on_done()
        except Exception:
            logger.exception("The engine failed while delivering the events of %s.", key)
        finally:
            del self._running[key]
            self._busy -= Counter([queue])

    async def _claim_and_deliver(self, key: str, queue: Queue) -> bool:
        row = await self._store.get(key)
        if row is None or row.due_at is None or row.due_at > self._store.now():
            return False
        progress = Progress.model_validate_json(row.header or b"{}")
        lease = secrets.token_hex(12)
        # Long enough for a batch that stops starting deliveries after one timeout, and then for one more.
        if not await self._write(
            key, queue, row, progress, self._store.now() + 3 * self._settings.delivery_seconds, lease
        ):
            return False
        row = row._replace(version=row.version + 1, lease=lease)
        progress, due_at = await self._deliver_some(key, progress)
        while not await self._write(key, queue, row, progress, due_at, None):
            newer = await self._store.get(key)
            if newer is None or newer.lease != lease:
                break
            row, due_at = newer, due_at or self._store.now()  # more events came meanwhile
        return True

    async def _deliver_some(self, key: str, progress: Progress) -> tuple[Progress, float | None]:
        """Returns the new progress, and when to go on."""
        header = await read_header(self._store, key.partition(".")[0])
        subscribed = header.subscribed if header else ()
        found = next((it for it in subscribed if outbox_key(key.partition(".")[0], it.subscription) == key), None)
        if header is None or found is None:
            return progress, None
        task, subscription = header.task, found.subscription
        cursor = max(progress.cursor, found.since, task.first_event - 1)
        if progress.config != (config := digest(found)):
            progress = Progress(cursor=cursor, config=config)
        if progress.given_up:
            return progress, None
        began = self._store.now()
        for event in map(to_event, await self._store.events(task.key, cursor, BATCH)):
            try:
                async with asyncio.timeout(self._settings.delivery_seconds):
                    await self.sinks[subscription.sink](Delivery(subscription, task, event))
            except Exception as error:
                return self._after_failure(task.key, progress, error)
            cursor = event.id
            progress = Progress(cursor=cursor, config=config)
            if self._store.now() - began > self._settings.delivery_seconds:
                break
        return progress, self._store.now() if cursor < task.revision else None

    def _after_failure(self, key: str, progress: Progress, error: Exception) -> tuple[Progress, float | None]:
        now = self._store.now()
        since = progress.failing_since if progress.failures else now
        given_up = now - since >= self._settings.delivery_life_seconds
        reason = f"{type(error).__name__}: {error}"
        if given_up or not progress.failures:
            outlook = "and is given up" if given_up else "and will be tried again"
            logger.warning("A webhook of task %s failed, %s. %s", key, outlook, reason)
        update = {"failures": progress.failures + 1, "failing_since": since, "error": reason, "given_up": given_up}
        return progress.model_copy(update=update), None if given_up else now + min(2**progress.failures, MAX_PAUSE)

    async def _write(
        self, key: str, queue: Queue, row: Row, progress: Progress, due_at: float | None, lease: str | None
    ) -> bool:
        now = self._store.now()
        commit = Commit(key, row.version + 1, progress.encode(), "outbox", now, str(queue), due_at, lease, row.lease)
        return await self._store.commit(commit)
