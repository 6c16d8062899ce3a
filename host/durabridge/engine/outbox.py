"""Delivers tasks' events to their subscriptions: in order, at least once, with backoff.

The journal is the queue. Each subscription has a row of its own that holds a cursor into it, and the commit
that adds an event makes that row due. A row is leased like a task, so one process delivers at a time.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Final, TypeAlias

from durabridge import telemetry
from durabridge.contract import Delivery, Subscription, Task, Unavailable
from durabridge.engine.digests import digest
from durabridge.engine.events import read_batch
from durabridge.engine.header import Queue, Subscribed, new_lease, outbox_key, read_header
from durabridge.engine.records import Record
from durabridge.engine.values import printable
from durabridge.logs import logger
from durabridge.settings import Settings
from durabridge.stores import Commit, Row, Store

Deliver: TypeAlias = Callable[[Delivery], Awaitable[bool | None]]

AT_ONCE: Final = 512
AT_ONCE_FOR_A_DESTINATION: Final = 16
BATCH: Final = 32
MAX_PAUSE: Final = 600
SHORTEST_SECRET: Final = 4


class Progress(Record, frozen=True):
    """`failures` are those in a row, and `config` is the digest of the subscription that they were with.

    The last `error` stays after a success. `dropped` counts events that were no longer kept when their turn came.
    """

    cursor: int = 0
    config: str = ""
    failures: int = 0
    failing_since: float = 0
    error: str = ""
    given_up: bool = False
    failed_at: float | None = None
    tries: int = 0
    delivered: int = 0
    delivered_at: float | None = None
    dropped: int = 0

    @classmethod
    def of(cls, row: Row | None) -> "Progress":
        return cls.model_validate_json((row and row.header) or b"{}")

    def caught_up(self, task: Task, subscribed: Subscribed) -> "Progress":
        """With what has happened to the task since: old events dropped, or the subscription set again."""
        cursor = max(self.cursor, subscribed.since)
        dropped = max(0, task.first_event - 1 - cursor)
        update: dict[str, Any] = {"cursor": cursor + dropped, "dropped": self.dropped + dropped}
        if self.config != (config := digest(subscribed)):
            update |= {"config": config, "failures": 0, "given_up": False}
        return self.model_copy(update=update)

    def after_delivery(self, now: float) -> "Progress":
        counts = {"failures": 0, "tries": self.tries + 1, "delivered": self.delivered + 1}
        return self.model_copy(update={"delivered_at": now, **counts})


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
        progress = Progress.of(row)
        lease = new_lease()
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
        task_key = key.partition(".")[0]
        header = await read_header(self._store, task_key)
        subscribed = header.subscribed if header else ()
        found = next((it for it in subscribed if outbox_key(task_key, it.subscription) == key), None)
        if header is None or found is None:
            return progress, None
        task, subscription = header.task, found.subscription
        progress = progress.caught_up(task, found)
        if progress.given_up:
            return progress, None
        began = self._store.now()
        for event in await read_batch(self._store, task.key, progress.cursor, BATCH):
            try:
                async with asyncio.timeout(self._settings.delivery_seconds):
                    sent = await self.sinks[subscription.sink](Delivery(subscription, task, event))
            except Exception as error:
                return self._after_failure(task.key, progress, _reason(error, subscription))
            progress = progress.model_copy(update={"cursor": event.id})
            if sent is not False:
                progress = progress.after_delivery(self._store.now())
            if self._store.now() - began > self._settings.delivery_seconds:
                break
        return progress, self._store.now() if progress.cursor < task.revision else None

    def _after_failure(self, key: str, progress: Progress, reason: str) -> tuple[Progress, float | None]:
        now = self._store.now()
        since = progress.failing_since if progress.failures else now
        given_up = now - since >= self._settings.delivery_life_seconds
        telemetry.webhook_failures.add(1, {"durabridge.webhook.given_up": given_up})
        if given_up or not progress.failures:
            outlook = "and is given up" if given_up else "and will be tried again"
            logger.warning("A webhook of task %s failed, %s. %s", key, outlook, reason)
        update = {"failures": progress.failures + 1, "failing_since": since, "error": reason, "given_up": given_up}
        update |= {"failed_at": now, "tries": progress.tries + 1}
        return progress.model_copy(update=update), None if given_up else now + min(2**progress.failures, MAX_PAUSE)

    async def _write(
        self, key: str, queue: Queue, row: Row, progress: Progress, due_at: float | None, lease: str | None
    ) -> bool:
        now = self._store.now()
        commit = Commit(key, row.version + 1, progress.encode(), "outbox", now, str(queue), due_at, lease, row.lease)
        return await self._store.commit(commit)


def _reason(error: Exception, subscription: Subscription) -> str:
    """For the log and the operator. Any text of the config may be a credential, even the URL."""
    text = str(error)
    for secret in sorted(_texts(subscription.config), key=len, reverse=True):
        text = text.replace(secret, "***") if len(secret) >= SHORTEST_SECRET else text
    return printable(f"{type(error).__name__}: {text}".removesuffix(": "))[:1000]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
