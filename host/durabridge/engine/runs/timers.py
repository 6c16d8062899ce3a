"""The timers and threads of a task's function, outside its steps. Each takes a turn when it fires or ends.

A timer has no name of its own, so it is known by its branch, by the call that set it, and by how many that branch
had set in the same way. Its deadline is recorded if it is a sleep or is around a `ctx` call. A timeout around
I/O is not: that I/O starts again in a replay, and needs all of its time again.
"""

import asyncio
import sys
from collections.abc import Callable
from contextvars import Context as Variables
from types import CodeType, FrameType
from typing import Any, Final

import anyio

from durabridge.engine.records import Call, own_name
from durabridge.engine.runs.loop import Callback, Thread
from durabridge.engine.runs.recorder import Recorder
from durabridge.engine.runs.waits import Kind, Wait, Waits

_PLUMBING: Final = ("asyncio", "anyio", "contextlib", "uvloop")


def call_site(task_code: CodeType | None) -> tuple[str, str]:
    """The asyncio or anyio function that was called, and its caller. No line number, which every edit would shift."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    called = ""
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _PLUMBING:
        called, frame = frame.f_code.co_name, frame.f_back
    # A task's function is renamed when a new version takes its place.
    is_nameless = frame is None or frame.f_code is task_code or frame.f_globals.get("__package__") == __package__
    return called, "" if frame is None or is_nameless else frame.f_code.co_name


class Timer:
    """Stands in for `asyncio.TimerHandle`. `run` hands its callback to the function, and `on_end` is told of it."""

    def __init__(
        self,
        id: str,
        seconds: float,
        callback: Callback,
        *,
        recorder: Recorder,
        waits: Waits,
        variables: Variables,
        run: Callable[[Callback], object],
        on_end: Callable[["Timer"], None],
    ) -> None:
        self.seconds = seconds
        self.is_pending = True
        self.is_around_ctx = False
        self._name = own_name("timer", id)
        self._loop = asyncio.get_running_loop()
        self._when = self._loop.time() + seconds
        self._callback = callback
        self._recorder = recorder
        self._waits = waits
        self._variables = variables
        self._run = run
        self._on_end = on_end
        self._is_cancelled = False
        self._alarm: asyncio.TimerHandle | None = None
        record = recorder.recall_own(self._name)
        until = record.until if record and record.until is not None else recorder.now() + seconds
        self._wait = Wait(Kind.OUTCOME if record else Kind.INNER, self._conclude, until, outlives_run=bool(record))
        if record and record.turn:
            recorder.expect(self._name, record, self._fire)
        else:
            waits.add(self._wait)
            self._set_alarm(until - recorder.now() if record else seconds, self._ring)

    def when(self) -> float:
        return self._when

    def cancelled(self) -> bool:
        return self._is_cancelled

    def cancel(self) -> None:
        self._is_cancelled = True
        self._end()

    @property
    def is_kept(self) -> bool:
        return self._wait.outlives_run

    def keep(self, *, is_urgent: bool) -> None:
        """Record the deadline, so that it holds across parking and restarts. If not urgent, with the next commit."""
        if self.is_pending and not self.is_kept and self._wait in self._waits:
            self._wait.outlives_run = True
            self._recorder.note(self._name, Call(kind="timer", until=self._wait.until), is_urgent=is_urgent)

    def release(self) -> None:
        """The run is over. Code that outlives it, such as a shared client's, gets an ordinary timer."""
        self._end()
        self.is_pending = True
        self._set_alarm(self._when - self._loop.time(), self._fire)

    def _set_alarm(self, seconds: float, callback: Callable[[], None]) -> None:
        self._alarm = self._loop.call_later(seconds, callback, context=self._variables)

    def _ring(self) -> None:
        self._wait.has_rung = True
        self._waits.add(self._wait)

    def _conclude(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._recorder.count_timer()
        self._recorder.conclude(self._name, Call(kind="timer"), lambda _: self._fire())

    def _fire(self) -> None:
        if not self.is_pending:
            return
        self._end()
        callback = self._callback
        scope = getattr(callback.fn, "__self__", None)
        if isinstance(scope, anyio.CancelScope):  # it looks at the loop's clock, by which a replay is early
            callback = Callback(_expire, (scope,), callback.variables)
        self._run(callback)

    def _end(self) -> None:
        self.is_pending = False
        self._waits.discard(self._wait)
        if self._alarm:
            self._alarm.cancel()
        self._on_end(self)


def _expire(scope: anyio.CancelScope) -> None:
    scope.deadline = min(scope.deadline, asyncio.get_running_loop().time())


class ThreadCall:
    """A thread that the function awaits. It runs again in a replay, and only the turn at which it ended is recorded."""

    def __init__(
        self,
        id: str,
        thread: Thread,
        recorder: Recorder,
        waits: Waits,
        variables: Variables,
        on_end: Callable[["ThreadCall"], None],
    ) -> None:
        self.future = asyncio.get_running_loop().create_future()
        self._name = own_name("thread", id)
        self.is_running = True
        self._recorder = recorder
        self._waits = waits
        self._on_end = on_end
        self._is_released = False
        self._record = recorder.recall_own(self._name)
        recorder.replay.expect_later(self._name)
        self._inner = variables.copy().run(asyncio.wrap_future, thread)
        self._inner.add_done_callback(self._has_ended, context=variables)
        self.future.add_done_callback(lambda _: self._inner.cancel(), context=variables)

    def release(self) -> None:
        """The run is over, so the result no longer waits for a turn."""
        self._is_released = True
        if not self.is_running:
            self._give()

    def _has_ended(self, _: object) -> None:
        self.is_running = False
        if self._is_released or (self.future.done() and not self._record):
            self._give()
        elif self._record:
            self._recorder.expect(self._name, self._record, self._give)
        else:
            self._waits.add(Wait(Kind.INNER, self._conclude, until=self._recorder.now()))

    def _conclude(self) -> None:
        self._recorder.count_timer()
        self._recorder.conclude(self._name, Call(kind="thread"), lambda _: self._give())

    def _give(self) -> None:
        self._on_end(self)
        pass_on(self._inner, self.future)


def pass_on(source: asyncio.Future[Any], target: asyncio.Future[Any]) -> None:
    if source.cancelled():
        target.cancel()
        return
    error = source.exception()
    if target.done():
        return
    if error:
        target.set_exception(error)
    else:
        target.set_result(source.result())
