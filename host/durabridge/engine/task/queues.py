"""The parts of the due index. Workers choose by a queue's name, without reading the rows in it."""

from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from durabridge.stores import Queue

ENDED_TASKS: Final = Queue("task", "ended")
UPLOADS: Final = Queue("upload", "ended")
"""Both wait there for retention, from the time when they ended or were sent."""

BLOBS_IN_DOUBT: Final = Queue("blob", "in doubt")
"""Files that a crash may have left without a holder. See `blobs.py`."""

WAITERS: Final = Queue("waiter", "lines")
"""Tasks that wait for a limit. Their due times are only an order. See `limits/line.py`."""


class TaskQueue(NamedTuple):
    """Unfinished tasks that need the same code. `crashes` is 0 unless they are suspects."""

    name: str
    version: str
    crashes: int = 0

    @property
    def stored(self) -> Queue:
        return Queue("task", f"{self.name} {self.version} {self.crashes}")


class DeliveryQueue(NamedTuple):
    """Webhooks that go through one bridge to one destination, of which this has a hash."""

    sink: str
    destination: str

    @property
    def stored(self) -> Queue:
        return Queue("delivery", f"{self.sink} {self.destination}")

    @classmethod
    def of(cls, queue: Queue) -> "DeliveryQueue":
        return cls(*queue.name.rsplit(" ", 1))


def queues_of_work(earliest: Mapping[Queue, float]) -> Iterator[tuple[TaskQueue | Queue, float]]:
    """Pick the queues of tasks and errands out of `Store.queues()`, with their due times, earliest first."""
    for queue, due_at in sorted(earliest.items(), key=lambda item: item[1]):
        if queue in (ENDED_TASKS, UPLOADS, BLOBS_IN_DOUBT, WAITERS):
            continue
        if queue.kind == "task":
            name, version, crashes = queue.name.split(" ")
            yield TaskQueue(name, version, int(crashes)), due_at
        else:
            yield queue, due_at
