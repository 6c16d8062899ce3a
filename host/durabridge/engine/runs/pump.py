"""Runs the ready callbacks of a task's function, in the order in which the event loop would.

The run may give the function its next turn only when it is *still*, with nothing ready to run. The event loop cannot
tell that, because it mixes the callbacks of all tasks. So each function's callbacks go into a queue of their own, and
the function is still exactly when that queue is empty.

The pump works through the queue in rounds, as the event loop does. After each round, and every 10 ms within one, it
lets other tasks run. That never changes the order of the function's own callbacks.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextvars import Context as Variables
from functools import partial
from typing import Final

from durabridge.engine.runs.loop import Callback, without_exiting

SLICE_SECONDS: Final = 0.01
MAX_ROUNDS: Final = 256
"""A function that is never still, such as one that loops on `sleep(0)`, is paused after this many rounds."""


class Pump:
    """`variables` are the engine's own. `pause` is given what resumes a paused function, and must call it soon."""

    def __init__(self, variables: Variables, on_still: Callable[[], None]) -> None:
        self.pause: Callable[[Callable[[], None]], object] | None = None
        self.is_still = True
        self.callbacks_run = 0
        self._loop = asyncio.get_running_loop()
        self._variables = variables
        self._on_still = on_still
        self._ready: deque[tuple[asyncio.Handle, Callback]] = deque()
        self._unordered: dict[str, list[tuple[asyncio.Handle, Callback]]] = {}
        self._left_in_round = 0  # a round is what one iteration of the event loop would run
        self._rounds = 0

    def add(self, callback: Callback) -> asyncio.Handle:
        handle = asyncio.Handle(callback.fn, callback.args, self._loop, callback.variables)
        self._ready.append((handle, callback))
        self._start()
        return handle

    def order_latest_by(self, key: str) -> None:
        """Hold back the newest callback until the running one returns, and then queue those held in order of `key`."""
        if self._ready:
            self._unordered.setdefault(key, []).append(self._ready.pop())

    def _start(self) -> None:
        if self.is_still:
            self.is_still = False
            self._loop.call_soon(self._run_round, context=self._variables)

    def _run_round(self) -> None:
        if not self._left_in_round:
            self._left_in_round = len(self._ready)
            self._rounds += 1
        stop_at = time.monotonic() + SLICE_SECONDS
        while self._left_in_round:
            self._left_in_round -= 1
            self._run(*self._ready.popleft())
            if self._unordered:
                self._ready += (it for key in sorted(self._unordered) for it in self._unordered.pop(key))
            if self._left_in_round and time.monotonic() > stop_at:
                break
        if self._ready and self.pause and not self._left_in_round and self._rounds >= MAX_ROUNDS:
            paused, self._ready = self._ready, deque()
            self.pause(partial(self._resume, paused))
        if self._ready:
            self._loop.call_soon(self._run_round, context=self._variables)
        else:
            self.is_still, self._rounds = True, 0
            self._on_still()

    def _resume(self, paused: deque[tuple[asyncio.Handle, Callback]]) -> None:
        self._ready += paused
        self._start()

    def _run(self, handle: asyncio.Handle, callback: Callback) -> None:
        if handle.cancelled():
            return
        self.callbacks_run += 1
        try:
            callback.variables.run(without_exiting, callback.fn, *callback.args)
        except BaseException as error:
            self._loop.call_exception_handler({"message": f"Exception in callback {handle!r}", "exception": error})
