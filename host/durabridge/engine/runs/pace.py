"""When streamed text is committed.

A commit and its event cost as much as dozens of writes, whatever their size. So the streams of a process wait in one
line, and a few of them commit together every 25 ms, sharing a sync to disk. While streams are few, that is all of them.
When they are many, each gets fewer and larger commits, and together they cost about the same.

Once text has waited so long that a reader would notice, the line moves at every turn of the event loop instead. It
still moves by only a few streams, so that an overloaded process keeps its turns short for new tasks and other requests.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from contextvars import Context as Variables
from itertools import islice
from typing import Final

from durabridge.engine.runs.draft import BATCH_SECONDS

TOGETHER: Final = 16
PATIENCE_SECONDS: Final = 0.15


class Pace:
    def __init__(self) -> None:
        self._line: OrderedDict[Callable[[float], None], float] = OrderedDict()  # with when each joined

    def join(self, commit_soon: Callable[[float], None]) -> None:
        """Queue a stream for a commit. One that is already in the line keeps its place."""
        if commit_soon not in self._line:
            if not self._line:
                self._move_in(BATCH_SECONDS)
            self._line[commit_soon] = time.monotonic()

    def _move(self) -> None:
        for commit_soon in list(islice(self._line, TOGETHER)):
            del self._line[commit_soon]
            commit_soon(0)
        if self._line:
            waited = time.monotonic() - next(iter(self._line.values()))
            self._move_in(min(BATCH_SECONDS, PATIENCE_SECONDS - waited))

    def _move_in(self, seconds: float) -> None:
        # Fresh context variables, or the timer would count as that of the task that is writing.
        asyncio.get_running_loop().call_later(max(0, seconds), self._move, context=Variables())
