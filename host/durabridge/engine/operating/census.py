"""Gauges of the work that waits, across all owners.

They come from the due index and the count of blocked tasks, so no task is read and finished ones cost nothing.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

from durabridge import telemetry
from durabridge.contract import State, Unavailable
from durabridge.engine.catalogue.registry import Registry
from durabridge.engine.task.queues import TaskQueue, queues_of_work
from durabridge.settings import Settings
from durabridge.stores import Queue, Store

MOST_COUNTED: Final = 1000
GAUGE_SECONDS: Final = 5


@dataclass(frozen=True, slots=True)
class DueWork:
    """Work that is due and that no worker has taken. The count stops at `MOST_COUNTED`."""

    due: int = 0
    oldest_seconds: float = 0

    def __add__(self, other: "DueWork") -> "DueWork":
        return DueWork(min(self.due + other.due, MOST_COUNTED), max(self.oldest_seconds, other.oldest_seconds))


@dataclass(frozen=True, slots=True)
class Census:
    """`backlogs` is by task name, and lacks the names that have nothing due."""

    backlogs: Mapping[str, DueWork]
    blocked: int


async def take_census(store: Store) -> Census:
    """Raises `Unavailable`."""
    by_name: dict[str, DueWork] = {}
    for queue, backlog in (await backlogs(store)).items():
        if isinstance(queue, TaskQueue):
            by_name[queue.name] = by_name.get(queue.name, DueWork()) + backlog
    return Census(by_name, await store.admin.count(State.BLOCKED))


async def backlogs(store: Store) -> dict[TaskQueue | Queue, DueWork]:
    found = {}
    for queue, due_at in queues_of_work(await store.queues()):
        age = store.now() - due_at
        stored = queue.stored if isinstance(queue, TaskQueue) else queue
        due = await store.due(stored, MOST_COUNTED) if age >= 0 else ()
        if due:
            found[queue] = DueWork(len(due), age)
    return found


async def keep_gauges(store: Store, registry: Registry, settings: Settings) -> None:
    """Update the gauges for ever. Servers do this too, since the backlog matters most when no worker is alive."""
    names = set(registry.latest)
    while True:
        with suppress(Unavailable):
            if telemetry.has_meter():
                census = await take_census(store)
                names |= census.backlogs.keys()
                for name in names:
                    backlog = census.backlogs.get(name, DueWork())
                    telemetry.queue_depth.set(backlog.due, {telemetry.TASK_NAME: name})
                    telemetry.queue_age.set(backlog.oldest_seconds, {telemetry.TASK_NAME: name})
                telemetry.blocked_tasks.set(census.blocked)
        await asyncio.sleep(settings.poll_seconds or GAUGE_SECONDS)
