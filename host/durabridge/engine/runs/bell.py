"""Wakes a run that has nothing to do.

The parts of a run hold its bell, and not the run. With no reference cycle among them, a finished run is freed at once,
along with its task's values, and leaves nothing for the garbage collector to find.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Final

TICK_SECONDS: Final = 0.001
"""uvloop rounds a delay to this, so it may wake a run early. The rest of the wait would then be a busy loop."""


class Bell:
    def __init__(self) -> None:
        self.has_new_work = False  # since the run parked
        self.on_work: Callable[[], None] | None = None  # for a parked run that is kept in memory
        self._loop = asyncio.get_running_loop()
        self._waiting: asyncio.Future[None] | None = None

    def poke(self) -> None:
        """Have the run look at its situation again."""
        if self._waiting and not self._waiting.done():
            self._waiting.set_result(None)

    def note_work(self) -> None:
        """Poke the run about something that it must act on even if it has parked."""
        self.has_new_work = True
        self.poke()
        if self.on_work:
            self.on_work()

    async def wait(self, seconds: float) -> None:
        self._waiting = self._loop.create_future()
        alarm = None if seconds == math.inf else self._loop.call_later(max(seconds, TICK_SECONDS), self.poke)
        await self._waiting
        if alarm:
            alarm.cancel()
