"""Gives recorded outcomes back in the order in which they first came.

With branches side by side, that order decides which error a `gather` raises and which siblings a
`TaskGroup` cancels. So each outcome is recorded with its `turn`, a replayed call waits for its turn, and
nothing new happens until the replay is over.
"""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from typing import Final

from durabridge.engine.records import Call

_END: Final = -1


class Replay:
    """`stir` tells the run that something moved. `on_end` is called when the last record has been given back."""

    def __init__(self, calls: Mapping[str, Call], stir: Callable[[], None], on_end: Callable[[], None]) -> None:
        self.position = 0  # the turn of the latest outcome that the function has been given
        self.unreached = {name for name, call in calls.items() if call.order}  # actions that it has not come to
        self.held: set[asyncio.Future[None]] = set()
        self._to_come = sorted((call.turn for call in calls.values() if call.turn), reverse=True)
        self._waiting: dict[int, asyncio.Future[None]] = {}
        self._is_over = False
        self._until_rest = False  # an error is spreading, or is about to
        self._numbers = itertools.count(max((max(it.turn, it.order) for it in calls.values()), default=0) + 1)
        self._stir = stir
        self._on_end = on_end
        self._advance()

    def next_number(self) -> int:
        """Greater than any recorded before, in this run or another."""
        return next(self._numbers)

    async def take_turn(self, call: Call, *, raises: bool) -> None:
        """Wait until this outcome is the next one."""
        turn = call.turn
        if self._to_come and self._to_come[-1] <= turn <= self._to_come[0]:
            if turn != self._to_come[-1] or self._until_rest:
                await self._hold(turn)
            if raises and self.unreached and not self._is_over:
                # First let other branches get to their actions, which the error would cancel on their way.
                self._until_rest = True
                await self._hold(turn)
            if self._to_come and self._to_come[-1] == turn:
                self._to_come.pop()
            self._until_rest = raises  # and then give it time to cancel what it cancelled before
        self.position = max(self.position, turn)
        self._advance()

    async def end(self) -> None:
        """Wait until something new may happen."""
        if not self._is_over:
            await self._hold(_END)

    def move_on(self) -> None:
        """The function has come to rest. Records that it has not asked for by now are passed over."""
        self._until_rest = False
        while self._to_come and self._to_come[-1] not in self._waiting:
            self._to_come.pop()
        self._advance()
        self._stir()

    def abandon(self) -> None:
        """The function is over, so the order no longer matters. The reply stays as it was if it was not rebuilt."""
        self._is_over = True
        self._to_come.clear()
        for held in self.held:
            _release(held)

    async def _hold(self, turn: int) -> None:
        held = self._waiting[turn] = asyncio.get_running_loop().create_future()
        self.held.add(held)
        self._stir()
        try:
            await held
        finally:
            self.held.remove(held)
            self._waiting.pop(turn, None)

    def _advance(self) -> None:
        if self._until_rest or self._is_over:
            return
        if not self._to_come:
            self.abandon()
            self._on_end()
        elif held := self._waiting.get(self._to_come[-1]):
            _release(held)


def _release(held: asyncio.Future[None]) -> None:
    if not held.done():
        held.set_result(None)
