"""Delivers tasks' events to their subscriptions: in order, at least once, with backoff.

The journal is the queue. Each subscription has a row of its own that holds a cursor into it, and the commit
that adds an event makes that row due. It is an errand (`errands.py`), so one process delivers at a time.

An event that fails holds back those after it, unless its sink says that it is refused for good. A receiver can
also fail on one event without saying so, and so the newest event gets one try before a subscription is given up.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Final, TypeAlias

from durabridge import telemetry
from durabridge.contract import Delivery, EventRefused, ReceiverGone, Subscription, Task
from durabridge.engine.ctx.retries import asked_pause
from durabridge.engine.digests import digest
from durabridge.engine.errands import Attended
from durabridge.engine.events import read_batch
from durabridge.engine.header import Subscribed, delivery_key, read_header
from durabridge.engine.queues import DeliveryQueue
from durabridge.engine.records import Record
from durabridge.engine.values import printable
from durabridge.logs import logger
from durabridge.settings import Settings
from durabridge.stores import Queue, Row, Store

Deliver: TypeAlias = Callable[[Delivery], Awaitable[bool | None]]

BATCH: Final = 32
MAX_PAUSE: Final = 600
SHORTEST_SECRET: Final = 4


class Progress(Record, frozen=True):
    """`failures` are those in a row, and `config` is the digest of the subscription that they were with.

    The last `error` stays after a success. `dropped` counts events that were no longer kept when their turn came.
    The receiver would not take the `skipped` events at all, and took the `shortened` ones only in a shorter form.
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
    skipped: int = 0
    shortened: int = 0
    refusal: str = ""

    @classmethod
    def of(cls, row: Row | None) -> "Progress":
        return cls.model_validate_json(row.header) if row else cls()

    def caught_up(self, task: Task, subscribed: Subscribed) -> "Progress":
        """With what has happened to the task since: old events dropped, or the subscription set again."""
        cursor = max(self.cursor, subscribed.since)
        dropped = max(0, task.first_event - 1 - cursor)
        update: dict[str, Any] = {"cursor": cursor + dropped, "dropped": self.dropped + dropped}
        if self.config != (config := digest(subscribed)):
            update |= {"config": config, "failures": 0, "given_up": False}
        return self.model_copy(update=update)

    def after_delivery(self, event_id: int, now: float) -> "Progress":
        counts = {"failures": 0, "tries": self.tries + 1, "delivered": self.delivered + 1}
        return self.model_copy(update={"cursor": event_id, "delivered_at": now, **counts})

    def after_skip(self, event_id: int) -> "Progress":
        counts = {"failures": 0, "tries": self.tries + 1, "skipped": self.skipped + 1}
        return self.model_copy(update={"cursor": event_id, **counts})


class Outbox:
    """The `Attendant` of deliveries. A queue is those to one destination."""

    at_once_in_a_queue = 16

    def __init__(self, store: Store, settings: Settings) -> None:
        self.sinks: Mapping[str, Deliver] = {}
        # Long enough for a batch that stops starting deliveries after one timeout, and then for one more.
        self.lease_seconds = 3 * settings.delivery_seconds
        self._store = store
        self._settings = settings

    def takes(self, queue: Queue) -> bool:
        return DeliveryQueue.of(queue).sink in self.sinks

    async def attend(self, row: Row) -> Attended:
        progress, due_at = await self._deliver_some(row, Progress.of(row))
        return Attended(progress.encode(), due_at)

    async def _deliver_some(self, row: Row, progress: Progress) -> tuple[Progress, float | None]:
        """Returns the new progress, and when to go on."""
        assert row.parent is not None
        header = await read_header(self._store, row.parent)
        subscribed = header.subscribed if header else ()
        found = next((it for it in subscribed if delivery_key(row.parent, it.subscription) == row.key), None)
        if header is None or found is None:
            return progress, None
        task, subscription = header.task, found.subscription
        progress = progress.caught_up(task, found)
        if progress.given_up:
            return progress, None
        began = self._store.now()
        for event in await read_batch(self._store, task.key, progress.cursor, BATCH):
            try:
                progress = await self._deliver(Delivery(subscription, task, event), progress)
            except Exception as error:
                return await self._after_failure(task, subscription, progress, error)
            if self._store.now() - began > self._settings.delivery_seconds:
                break
        return progress, self._store.now() if progress.cursor < task.revision else None

    async def _deliver(self, delivery: Delivery, progress: Progress) -> Progress:
        """Returns the progress past this event, or raises if the event is still to be delivered."""
        task, event = delivery.task, delivery.event
        try:
            async with asyncio.timeout(self._settings.delivery_seconds):
                sent = await self.sinks[delivery.subscription.sink](delivery)
        except EventRefused as refusal:
            reason = _reason(refusal, delivery.subscription)
            if refusal.shortened:
                progress = _noting_refusal(task, progress, f"Event {event.id} was shortened. {reason}")
                progress = progress.model_copy(update={"shortened": progress.shortened + 1})
                return progress.after_delivery(event.id, self._store.now())
            if task.status.state.is_terminal and event.id == task.revision:
                raise
            return _noting_refusal(task, progress, f"Event {event.id} was skipped. {reason}").after_skip(event.id)
        if sent is False:
            return progress.model_copy(update={"cursor": event.id})
        return progress.after_delivery(event.id, self._store.now())

    async def _after_failure(
        self, task: Task, subscription: Subscription, progress: Progress, error: Exception
    ) -> tuple[Progress, float | None]:
        now, reason = self._store.now(), _reason(error, subscription)
        is_first, is_gone = not progress.failures, isinstance(error, ReceiverGone)
        since = now if is_first else progress.failing_since
        pause = max(min(2**progress.failures, MAX_PAUSE), asked_pause(error, now))
        update = {"failures": progress.failures + 1, "failing_since": since, "error": reason, "failed_at": now}
        progress = progress.model_copy(update=update | {"tries": progress.tries + 1})

        given_up = is_gone or now - since >= self._settings.delivery_life_seconds
        rescued = await self._try_newest(task, subscription, progress) if given_up and not is_gone else None
        telemetry.webhook_failures.add(1, {"durabridge.webhook.given_up": given_up and not rescued})
        if rescued:
            return rescued, None
        if given_up or is_first:
            outlook = "and is given up" if given_up else "and will be tried again"
            logger.warning("A webhook of task %s failed, %s. %s", task.key, outlook, reason)
        return progress.model_copy(update={"given_up": given_up}), None if given_up else now + pause

    async def _try_newest(self, task: Task, subscription: Subscription, progress: Progress) -> Progress | None:
        """The progress past the task's newest event, if the receiver takes that one after failing on an earlier."""
        first, last = progress.cursor + 1, task.revision - 1
        if last < first:
            return None
        with suppress(Exception):
            [newest] = await read_batch(self._store, task.key, last, 1)
            after = await self._deliver(Delivery(subscription, task, newest), progress)
            if after.delivered > progress.delivered:
                after = after.model_copy(update={"skipped": after.skipped + last - first + 1})
                return _noting_refusal(task, after, f"Events {first} to {last} were skipped. {progress.error}")
        return None


def _noting_refusal(task: Task, progress: Progress, refusal: str) -> Progress:
    logger.warning("A webhook of task %s did not take all that it was sent. %s", task.key, refusal)
    return progress.model_copy(update={"refusal": refusal})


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
