"""A database server's clock, kept as an offset from the local one so that reading it needs no query."""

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
        # A slow reply is imprecise, so it is used only if it proves that the current offset is wrong.
        could_be_right = before + self._offset <= server_time <= after + self._offset
        if after - before < SLOW_REPLY_SECONDS or not could_be_right:
            self._offset = server_time - (before + after) / 2


def runs_by_itself(now: Callable[[], float]) -> bool:
    """False for a clock that a test moves. This blocks for a moment, so that nothing can move it meanwhile."""
    pause = max(0.0005, 2 * time.get_clock_info("time").resolution)
    before = now()
    time.sleep(pause)
    return now() - before > pause / 4
