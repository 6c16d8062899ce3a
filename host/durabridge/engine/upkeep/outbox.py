"""Keeps the progress of webhooks in the store, for the courier (`gateway/courier.py`).

Each subscription has a row of its own that holds a cursor into the journal, and the commit that adds an event makes
that row due. It is an errand (`errands.py`), so one process delivers at a time.
"""

from collections.abc import Mapping
from functools import partial

from durabridge.contract import Task
from durabridge.engine.task.events import read_batch
from durabridge.engine.task.header import Subscribed, delivery_key, read_header
from durabridge.engine.task.queues import DeliveryQueue
from durabridge.engine.upkeep.errands import ErrandHandler, Handled
from durabridge.engine.values.digests import digest
from durabridge.gateway.courier import AT_ONCE_TO_A_DESTINATION, Courier, Deliver, Progress, lease_seconds
from durabridge.settings import Settings
from durabridge.stores import Queue, Row, Store


def progress_of(row: Row | None, task: Task, subscribed: Subscribed) -> Progress:
    stored = Progress.model_validate_json(row.header) if row else Progress()
    return stored.caught_up(task, subscribed.since, digest(subscribed))


class Outbox(ErrandHandler):
    """Delivers webhooks. Each destination has its own queue."""

    at_once_in_a_queue = AT_ONCE_TO_A_DESTINATION

    def __init__(self, store: Store, settings: Settings) -> None:
        super().__init__(store, settings)
        self.sinks: Mapping[str, Deliver] = {}
        self.lease_seconds = lease_seconds(settings)

    def takes(self, queue: Queue) -> bool:
        return DeliveryQueue.of(queue).sink in self.sinks

    async def handle(self, row: Row) -> Handled:
        assert row.parent is not None
        header = await read_header(self.store, row.parent)
        subscribed = header.subscribed if header else ()
        found = next((it for it in subscribed if delivery_key(row.parent, it.subscription) == row.key), None)
        if header is None or found is None:
            return Handled(row.header)
        courier = Courier(self.sinks, partial(read_batch, self.store), self.settings, self.store.now)
        progress = progress_of(row, header.task, found)
        progress, due_at = await courier.deliver_some(header.task, found.subscription, progress)
        return Handled(progress.as_json().encode(), due_at)
