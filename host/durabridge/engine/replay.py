"""Gives recorded outcomes back in the order in which they first came.

With branches side by side, that order decides which error a `gather` raises and which siblings a
`TaskGroup` cancels. So each outcome is recorded with its `turn`, a replayed call waits for its turn, and
nothing new happens until the replay is over.
"""

import asyncio
import itertools
from collections.abc import Callable, Mapping

from durabridge.engine.records import Call


class Replay:
    """`stir` tells the run that something moved. `on_end` is called when the last record has been given back."""

    def __init__(self, calls: Mapping[str, Call], stir: Callable[[], None], on_end: Callable[[], None]) -> None:
        self.position = 0  # the turn of the latest outcome that the function has been given
        self.is_over = False
        self._to_come = sorted((call.turn for call in calls.values() if call.turn), reverse=True)
        self._waiting: dict[int, asyncio.Event] = {}
        self._over = asyncio.Event()
        self._newcomers = 0
        self._error_in_flight = False
        self._numbers = itertools.count(max((max(it.turn, it.order) for it in calls.values()), default=0) + 1)
        self._stir = stir
        self._on_end = on_end
        self._advance()

    @property
    def is_holding_calls(self) -> bool:
        return not self.is_over and bool(self._waiting or self._newcomers)

    def next_number(self) -> int:
        """Greater than any recorded before, in this run or another."""
        return next(self._numbers)

    async def take_turn(self, call: Call, *, raises: bool) -> None:
        """Wait until this outcome is the next one."""
        turn = call.turn
        if self._to_come and turn <= self._to_come[0] and turn >= self._to_come[-1]:
            if turn != self._to_come[-1] or self._error_in_flight:
                self._waiting[turn] = asyncio.Event()
                self._stir()
                try:
                    await self._waiting[turn].wait()
                finally:
                    del self._waiting[turn]
            if self._to_come and self._to_come[-1] == turn:
                self._to_come.pop()
            # An error must have time to cancel what it cancelled before.
            self._error_in_flight = raises
        self.position = max(self.position, turn)
        self._advance()

    async def end(self) -> None:
        """Wait until something new may happen."""
        if not self.is_over:
            self._newcomers += 1
            self._stir()
            try:
                await self._over.wait()
            finally:
                self._newcomers -= 1

    def move_on(self) -> None:
        """The function has come to rest. Records that it has not asked for by now are passed over."""
        self._error_in_flight = False
        while self._to_come and self._to_come[-1] not in self._waiting:
            self._to_come.pop()
        self._advance()
        self._stir()

    def abandon(self) -> None:
        """The function is over, so the order no longer matters. The reply stays as it was if it was not rebuilt."""
        self.is_over = True
        self._to_come.clear()
        for event in (self._over, *self._waiting.values()):
            event.set()

    def _advance(self) -> None:
        if self._error_in_flight or self.is_over:
            return
        if not self._to_come:
            self.is_over = True
            self._over.set()
            self._on_end()
        elif waiting := self._waiting.get(self._to_come[-1]):
            waiting.set()
