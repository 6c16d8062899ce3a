"""How far a task's webhooks have got. A subscription's config is never shown, only its id and its host."""

from dataclasses import dataclass

from durabridge.engine.task.header import Header, Subscribed, delivery_key
from durabridge.engine.upkeep.outbox import progress_of
from durabridge.stores import Store


@dataclass(frozen=True, slots=True)
class WebhookReport:
    """Most counts are of events. `tries` counts requests, and `failures` those that have failed in a row."""

    id: str
    sink: str
    destination: str
    delivered: int
    pending: int
    given_up: int
    dropped: int
    skipped: int
    shortened: int
    next_event: int | None
    tries: int
    failures: int
    delivered_at: float | None
    failed_at: float | None
    last_error: str | None
    last_refusal: str | None
    due_at: float | None
    in_flight: bool


async def read_webhook(store: Store, header: Header, subscribed: Subscribed) -> WebhookReport:
    task, subscription = header.task, subscribed.subscription
    row = await store.get(delivery_key(task.key, subscription))
    progress = progress_of(row, task, subscribed)
    left = max(0, task.revision - progress.cursor)  # the row was read later, and may be ahead
    due_at = row.due_at if row and left and not progress.given_up else None
    return WebhookReport(
        id=subscription.id,
        sink=subscription.sink,
        destination=subscription.destination,
        delivered=progress.delivered,
        pending=0 if progress.given_up else left,
        given_up=left if progress.given_up else 0,
        dropped=progress.dropped,
        skipped=progress.skipped,
        shortened=progress.shortened,
        next_event=progress.cursor + 1 if left else None,
        tries=progress.tries,
        failures=progress.failures,
        delivered_at=progress.delivered_at,
        failed_at=progress.failed_at,
        last_error=progress.error or None,
        last_refusal=progress.refusal or None,
        due_at=due_at,
        in_flight=bool(row and row.lease and due_at and due_at > store.now()),
    )
