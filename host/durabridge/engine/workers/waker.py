"""For a host that runs tasks from a queue of its own: wakes what has come due, in place of running it.

Nobody calls `wake` for a timer, a retry or a dead worker's task, and a queue can lose a wake. This covers them all.
"""

import math
from collections.abc import Awaitable, Callable, Collection

from durabridge.contract import TaskKey
from durabridge.engine.task.queues import TaskQueue
from durabridge.settings import Settings
from durabridge.stores import Store


class Waker:
    def __init__(self, store: Store, settings: Settings, wake: Callable[[TaskKey], Awaitable[object]]) -> None:
        self._store = store
        self._settings = settings
        self._wake = wake
        self._woken: dict[TaskKey, tuple[int, float]] = {}  # at which version, and when to do it again

    async def start_due(self, queues: Collection[TaskQueue]) -> float:
        """In place of the scheduler's. The host's queue decides what runs first."""
        for queue in queues:
            await self._wake_due(queue)
        return math.inf

    async def _wake_due(self, queue: TaskQueue) -> None:
        now = self._store.now()
        self._woken = {key: it for key, it in self._woken.items() if it[1] > now}
        for _, key, _ in await self._store.due(queue.stored, self._settings.concurrency):
            row = await self._store.get(key)
            if row and self._woken.get(key, (None,))[0] != row.version:
                self._woken[key] = (row.version, now + 3 * self._settings.lease_seconds)
                await self._wake(key)
