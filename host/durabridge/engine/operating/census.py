"""Gauges of the work that waits, across all owners.

They come from the due index and the count of blocked tasks, so no task is read and finished ones cost nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

from durabridge.contract import State
from durabridge.engine.task.queues import TaskQueue, queues_of_work
from durabridge.stores import Queue, Store

MOST_COUNTED: Final = 1000


@dataclass(frozen=True, slots=True)
class DueWork:
    """What is due and not taken. `due` stops at `MOST_COUNTED`; the oldest has been due for `oldest_seconds`."""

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
        if age >= 0 and (due := await store.due(stored, MOST_COUNTED)):
            found[queue] = DueWork(len(due), age)
    return found
