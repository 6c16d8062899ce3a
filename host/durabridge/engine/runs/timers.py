"""The timers and threads of a task's function, outside its steps. Each takes a turn when it fires or ends.

A timer has no name of its own, so it is known by its branch, by its place in the code, and by how many that branch
had set there before. Its deadline is recorded if it is a sleep, or if what it limits is the engine's to end. A timeout
around I/O is not: that I/O starts again in a replay, and needs all of its time again.
"""

import asyncio
from collections.abc import Callable, Container
from contextvars import Context as Variables
from typing import Any, Final

import anyio

from durabridge.engine.runs.loop import Callback, Thread
from durabridge.engine.runs.recorder import Recorder
from durabridge.engine.runs.resting import Rest, rest_of
from durabridge.engine.runs.sites import Site
from durabridge.engine.runs.waits import Kind, Wait, Waits
from durabridge.engine.task.records import CallRecord, own_name

SHORT_SLEEP: Final = 1
LONG_SLEEP: Final = 60
"""An `asyncio.sleep` under the first keeps a task from parking, and one under the second if the function awaits it."""


class Timers:
    """All of one function's. `ours` holds the futures that only the engine resolves, and `run` runs a callback."""

    def __init__(
        self,
        recorder: Recorder,
        waits: Waits,
        variables: Variables,
        ours: Container[asyncio.Future[Any]],
        run: Callable[[Callback], asyncio.Handle],
    ) -> None:
        self.recorder = recorder
        self.waits = waits
        self.variables = variables
        self.run = run
        self.sleeps: dict[asyncio.Future[Any], Timer] = {}  # by the future that each resolves
        self.threads: dict[asyncio.Future[Any], ThreadCall] = {}
        self._ours = ours
        self._pending: dict[Timer, None] = {}
        self._new: dict[Timer, None] = {}

    def set(self, id: str, site: Site, seconds: float, callback: Callback) -> "Timer":
        timer = Timer(self, id, site, seconds, callback)
        self._pending[timer] = self._new[timer] = None
        if timer.sleeper:
            self.sleeps[timer.sleeper] = timer
        return timer

    def forget(self, timer: "Timer") -> None:
        self._pending.pop(timer, None)
        self._new.pop(timer, None)
        if timer.sleeper:
            self.sleeps.pop(timer.sleeper, None)

    def note_call_within(self, timer: "Timer") -> None:
        if timer.is_pending and not timer.is_around_ctx:
            timer.is_around_ctx = True
            self._new[timer] = None

    def keep_new(self) -> None:
        """Record the deadlines that hold across parking and restarts. Call it while the function is still."""
        if not self._new:
            return
        new, self._new = self._new, {}
        for timer in new:
            if timer.sleeper or timer.is_around_ctx or self._limits_no_io(timer):
                timer.keep()

    def keep_all(self) -> None:
        self._new = {timer: None for timer in self._pending if not timer.is_kept}
        self.keep_new()

    def release(self) -> None:
        for timer in list(self._pending):
            timer.release()
        for thread in list(self.threads.values()):
            thread.release()

    def _limits_no_io(self, timer: "Timer") -> bool:
        """A wait for a lock or a queue may be one for a connection. `as_completed` has a queue of its own."""
        needed = Rest.ON_LOCKS if timer.site.called == "as_completed" else Rest.ON_CTX
        return timer.task is not None and rest_of([timer.task], self._ours) >= needed


class Timer:
    """Stands in for `asyncio.TimerHandle`."""

    def __init__(self, timers: Timers, id: str, site: Site, seconds: float, callback: Callback) -> None:
        self.site = site
        self.seconds = seconds
        self.task = asyncio.current_task()
        self.sleeper: asyncio.Future[Any] | None = (
            callback.args[0] if site.called == "sleep" and callback.args else None
        )
        self.is_pending = True
        self.is_around_ctx = False
        self._timers = timers
        self._name = own_name("timer", id)
        self._loop = asyncio.get_running_loop()
        self._when = self._loop.time() + seconds
        self._callback = callback
        self._is_cancelled = False
        self._queued: asyncio.Handle | None = None  # it has fired, and its callback has yet to run
        self._alarm: asyncio.TimerHandle | None = None
        recorder = timers.recorder
        record = recorder.recall_own(self._name)
        until = record.until if record and record.until is not None else recorder.now() + seconds
        is_kept = bool(record and (record.turn or record.until))  # a retry's record has no time yet
        self._wait = Wait(Kind.OUTCOME if record else Kind.INNER, self._conclude, until, outlives_run=is_kept)
        if record and record.turn:
            recorder.expect(self._name, record, self._fire)
        else:
            timers.waits.add(self._wait)
            self._set_alarm(until - recorder.now() if record else seconds, self._ring)

    def when(self) -> float:
        return self._when

    def cancelled(self) -> bool:
        return self._is_cancelled

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._queued:
            self._queued.cancel()
        self._end()

    @property
    def is_kept(self) -> bool:
        return self._wait.outlives_run

    def keep(self) -> None:
        if not self.is_kept and self._wait in self._timers.waits:
            self._wait.outlives_run = True
            is_brief = self.sleeper is not None and self.seconds < SHORT_SLEEP  # not worth a commit of its own
            self._timers.recorder.note(self._name, self._record(self._wait.until), is_urgent=not is_brief)

    def _record(self, until: float | None) -> CallRecord:
        """A replay must set a "timeout" again. It may do without any other timer."""
        is_timeout = self.is_around_ctx and self.site.is_users
        return CallRecord(kind="timeout" if is_timeout else "timer", until=until)

    def release(self) -> None:
        """The run is over. Code that outlives it, such as a shared client's, gets an ordinary timer."""
        self._end()
        self.is_pending = True
        self._set_alarm(self._when - self._loop.time(), self._fire)

    def _set_alarm(self, seconds: float, callback: Callable[[], None]) -> None:
        self._alarm = self._loop.call_later(seconds, callback, context=self._timers.variables)

    def _ring(self) -> None:
        self._wait.has_rung = True
        self._timers.waits.add(self._wait)

    def _conclude(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._timers.recorder.count_timer()
        self._timers.recorder.conclude(self._name, self._record(None), lambda _: self._fire())

    def _fire(self) -> None:
        if not self.is_pending:
            return
        self._end()
        callback = self._callback
        scope = getattr(callback.fn, "__self__", None)
        if isinstance(scope, anyio.CancelScope):  # it looks at the loop's clock, by which a replay is early
            callback = Callback(_expire, (scope,), callback.variables)
        self._queued = self._timers.run(callback)

    def _end(self) -> None:
        self.is_pending = False
        self._timers.waits.discard(self._wait)
        if self._alarm:
            self._alarm.cancel()
        self._timers.forget(self)


def _expire(scope: anyio.CancelScope) -> None:
    scope.deadline = min(scope.deadline, asyncio.get_running_loop().time())


class ThreadCall:
    """A thread that the function awaits. It runs again in a replay, and only the turn at which it ended is recorded."""

    def __init__(self, timers: Timers, id: str, thread: Thread) -> None:
        recorder, variables = timers.recorder, timers.variables
        self.future = asyncio.get_running_loop().create_future()
        self._name = own_name("thread", id)
        self.is_running = True
        self._recorder = recorder
        self._timers = timers
        timers.threads[self.future] = self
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
            self._timers.waits.add(Wait(Kind.INNER, self._conclude, until=self._recorder.now()))

    def _conclude(self) -> None:
        self._recorder.count_timer()
        self._recorder.conclude(self._name, CallRecord(kind="thread"), lambda _: self._give())

    def _give(self) -> None:
        self._timers.threads.pop(self.future, None)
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
