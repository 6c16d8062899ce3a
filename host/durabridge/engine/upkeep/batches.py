"""Group commit for a row that many coroutines change at once. Their separate commits would keep conflicting."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


@dataclass
class _Pending(Generic[T]):
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    changes: dict[object, T] = field(default_factory=dict)


class Batches(Generic[T]):
    def __init__(self) -> None:
        self._by_row = WeakValueDictionary[Hashable, _Pending[T]]()

    async def submit(self, row: Hashable, change: T, commit: Callable[[list[T]], Awaitable[bool]]) -> None:
        """Wait until this change has been committed, by this caller or by another.

        One caller at a time passes all of the row's waiting changes to `commit`, which returns False after a
        conflict. If it raises, only that caller fails, and the next one commits the other changes.
        """
        pending = self._by_row.setdefault(row, _Pending())
        ticket = object()
        pending.changes[ticket] = change
        try:
            async with pending.lock:
                while ticket in pending.changes:
                    batch = dict(pending.changes)
                    if await commit(list(batch.values())):
                        pending.changes = {key: it for key, it in pending.changes.items() if key not in batch}
        finally:
            pending.changes.pop(ticket, None)
