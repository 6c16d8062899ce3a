"""Delivers a task's events to one subscription: in order, at least once, with backoff.

The journal is the queue, and a subscription's `Progress` is a cursor into it. Whoever calls the courier stores that,
and holds a lease meanwhile: `engine/upkeep/outbox.py` for an `App`, and `server/webhooks.py` for a `HostApp`.

An event that fails holds back those after it, unless its sink says that it is refused for good. A receiver can
also fail on one event without saying so, and so the newest event gets one try before a subscription is given up.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Final, TypeAlias

from pydantic import BaseModel

from durabridge import telemetry
from durabridge.contract import Delivery, Event, EventRefused, ReceiverGone, Subscription, Task, TaskKey
from durabridge.logs import logger
from durabridge.retry_after import asked_pause
from durabridge.settings import Settings

Deliver: TypeAlias = Callable[[Delivery], Awaitable[bool | None]]
ReadEvents: TypeAlias = Callable[[TaskKey, int, int], Awaitable[Sequence[Event]]]
"""Takes a task's key, the event to start after, and how many to give at most."""

AT_ONCE_TO_A_DESTINATION: Final = 16
BATCH: Final = 32
MAX_PAUSE: Final = 600
SHORTEST_SECRET: Final = 4


def lease_seconds(settings: Settings) -> float:
    """Long enough for a batch that stops starting deliveries after one timeout, and then for one more."""
    return 3 * settings.delivery_seconds


class Progress(BaseModel, frozen=True):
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

    def as_json(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def caught_up(self, task: Task, since: int, config: str) -> "Progress":
        """With what has happened to the task since: old events dropped, or the subscription set again."""
        cursor = max(self.cursor, since)
        dropped = max(0, task.first_event - 1 - cursor)
        update: dict[str, Any] = {"cursor": cursor + dropped, "dropped": self.dropped + dropped}
        if self.config != config:
            update |= {"config": config, "failures": 0, "given_up": False}
        return self.model_copy(update=update)

    def after_delivery(self, event_id: int, now: float) -> "Progress":
        counts = {"failures": 0, "tries": self.tries + 1, "delivered": self.delivered + 1}
        return self.model_copy(update={"cursor": event_id, "delivered_at": now, **counts})

    def after_skip(self, event_id: int) -> "Progress":
        counts = {"failures": 0, "tries": self.tries + 1, "skipped": self.skipped + 1}
        return self.model_copy(update={"cursor": event_id, **counts})


class Courier:
    def __init__(
        self, sinks: Mapping[str, Deliver], read: ReadEvents, settings: Settings, now: Callable[[], float]
    ) -> None:
        self._sinks = sinks
        self._read = read
        self._settings = settings
        self._now = now

    async def deliver_some(
        self, task: Task, subscription: Subscription, progress: Progress
    ) -> tuple[Progress, float | None]:
        """Returns the new progress and when to go on, which is None if it has caught up or has given up."""
        if progress.given_up:
            return progress, None
        began = self._now()
        events = await self._read(task.key, progress.cursor, BATCH)
        # One that is newer than `task` waits for the next batch, since only `task` tells whether it is the ending.
        for event in (it for it in events if it.id <= task.revision):
            try:
                progress = await self._deliver(Delivery(subscription, task, event), progress)
            except Exception as error:
                return await self._after_failure(task, subscription, progress, error)
            if self._now() - began > self._settings.delivery_seconds:
                break
        return progress, self._now() if progress.cursor < task.revision else None

    async def _deliver(self, delivery: Delivery, progress: Progress) -> Progress:
        """Returns the progress past this event, or raises if the event is still to be delivered."""
        task, event = delivery.task, delivery.event
        try:
            async with asyncio.timeout(self._settings.delivery_seconds):
                sent = await self._sinks[delivery.subscription.sink](delivery)
        except EventRefused as refusal:
            reason = _reason(refusal, delivery.subscription)
            if refusal.shortened:
                progress = _noting_refusal(task, progress, f"Event {event.id} was shortened. {reason}")
                progress = progress.model_copy(update={"shortened": progress.shortened + 1})
                return progress.after_delivery(event.id, self._now())
            if task.status.state.is_terminal and event.id == task.revision:
                raise
            return _noting_refusal(task, progress, f"Event {event.id} was skipped. {reason}").after_skip(event.id)
        if sent is False:
            return progress.model_copy(update={"cursor": event.id})
        return progress.after_delivery(event.id, self._now())

    async def _after_failure(
        self, task: Task, subscription: Subscription, progress: Progress, error: Exception
    ) -> tuple[Progress, float | None]:
        now, reason = self._now(), _reason(error, subscription)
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
            [newest] = await self._read(task.key, last, 1)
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
    reason = f"{type(error).__name__}: {text}".removesuffix(": ")
    return reason.encode(errors="backslashreplace").decode()[:1000]  # it is stored, and may hold lone surrogates


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
