"""A database server's clock, as a process reads it without asking each time."""

import time
from collections.abc import Awaitable, Callable
from typing import Final

SYNC_SECONDS: Final = 5
"""A store calls `sync` at least this often."""

SLOW_REPLY_SECONDS: Final = 0.25


class ServerClock:
    def __init__(self) -> None:
        self._offset = 0.0

    def __call__(self) -> float:
        return time.monotonic() + self._offset

    async def sync(self, ask: Callable[[], Awaitable[float]]) -> None:
        """`ask` gives the server's Unix time."""
        before = time.monotonic()
        server_time = await ask()
        after = time.monotonic()
        if after - before < SLOW_REPLY_SECONDS or not self._offset:  # a slow reply says little of the time
            self._offset = server_time - (before + after) / 2
