"""The threads that sync steps run in, shared fairly among owners."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Final

from durabridge.contract import Task
from durabridge.engine.runs.shares import Shares
from durabridge.engine.task.header import owner_of
from durabridge.stores import Owner

MOST_SPARE: Final = 4096


class StepThreads:
    def __init__(self, pool: Executor, size: int) -> None:
        self.spare = ThreadPoolExecutor(MOST_SPARE, "durabridge-inner")  # for steps that another thread waits for
        self._pool = pool
        self._shares = Shares(size)
        self._waiting: dict[Owner, deque[tuple[asyncio.Future[None], float]]] = {}  # each with its task's weight

    @property
    def is_crowded(self) -> bool:
        return self._shares.has_line

    @asynccontextmanager
    async def lent_to(self, task: Task) -> AsyncIterator[Executor]:
        """Waits for the owner's turn. The pool then has a thread free for one call."""
        owner, turn = owner_of(task.owner), asyncio.get_running_loop().create_future()
        self._waiting.setdefault(owner, deque()).append((turn, task.weight))
        self._shares.join(owner)
        self._give_turns()
        try:
            await turn
            yield self._pool
        finally:
            self._shares.release(turn)
            self._give_turns()

    def _give_turns(self) -> None:
        while owner := self._shares.call_next():
            turn, weight = self._waiting[owner].popleft()
            if not self._waiting[owner]:
                del self._waiting[owner]
                self._shares.leave(owner)
            if not turn.cancelled():
                self._shares.hold(turn, owner, weight)
                turn.set_result(None)
