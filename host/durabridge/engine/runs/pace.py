"""How long streamed text waits for more of it before it is committed.

A commit and its event cost as much as dozens of writes, whatever their size. So the streams of a process take turns,
a fixed gap apart. A few streams each get a commit every 25 ms. Many get fewer and larger ones, and the process spends
about the same on all of them together. No text waits longer than a reader would notice as a stall.
"""

import time
from typing import Final

from durabridge.engine.runs.draft import BATCH_SECONDS

GAP_SECONDS: Final = 0.0015
LONGEST_SECONDS: Final = 0.175


class Pace:
    def __init__(self) -> None:
        self._last_turn = 0.0

    def next_turn(self) -> float:
        """Takes a turn, and returns the seconds until it comes."""
        now = time.monotonic()
        self._last_turn = min(max(self._last_turn, now) + GAP_SECONDS, now + LONGEST_SECONDS)
        # Turns that are near each other fall together, so that their commits share one sync to disk.
        batch = max(self._last_turn, now + BATCH_SECONDS) // BATCH_SECONDS
        return batch * BATCH_SECONDS - now
