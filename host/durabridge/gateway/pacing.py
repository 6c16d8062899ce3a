"""Keeps a flood of new tasks from starving every other request."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Final, TypeVar

from durabridge.contract import TooMany
from durabridge.logs import logger
from durabridge.settings import Settings

T = TypeVar("T")

EACH_TURN: Final = 16
"""Admissions that begin in one turn of the event loop. A read waits for a few turns, however many are queued."""


class Pacer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._turn = asyncio.Semaphore(EACH_TURN)
        self._admitting = 0
        self._reported_at = -math.inf

    async def admit(self, admit: Callable[[], Awaitable[T]]) -> T:
        if self._admitting >= self._settings.max_admissions:
            refusal = self._settings.over("max_admissions", "The number of tasks that are being started")
            if time.monotonic() > self._reported_at + 60:
                self._reported_at = time.monotonic()
                logger.warning("%s More are refused.", refusal)
            raise TooMany(refusal)
        self._admitting += 1
        try:
            await self._turn.acquire()
            asyncio.get_running_loop().call_soon(self._turn.release)
            return await admit()
        finally:
            self._admitting -= 1
