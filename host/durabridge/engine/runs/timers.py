"""Makes the timers and threads of a task's function replay in their original order. This does not apply inside steps.

`asyncio.sleep`, `asyncio.timeout` and `asyncio.to_thread` can decide a race, just as a step can. So a timer that fires
and a thread that ends each take a turn (`replay.py`). In a replay, a timer that has fired does so again at its turn,
without waiting. A thread runs again, and its result is held back until its turn.

A timer has no name, so its record is identified by its branch, its place in the code (`sites.py`), and the number of
timers that the branch had set there before.

To *keep* a timer is to record its deadline, so that it holds across parking and restarts. Sleeps are kept, and so are
timeouts around what only the engine can end, such as a `ctx` call. A timeout around I/O is not kept, because that I/O
starts again in a replay and needs all of its time again.
"""

import asyncio
from collections.abc import Callable, Container
from contextvars import Context as Variables
from dataclasses import dataclass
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
"""A task does not park during a sleep shorter than SHORT_SLEEP, or while it awaits one shorter than LONG_SLEEP."""


@dataclass(slots=True)
class Ours:
    """The set of futures that only the engine can resolve. It includes sleeps of `seconds` or more."""

    timers: "Timers"
    seconds: float
    or_recorded: bool

    def __contains__(self, future: Any) -> bool:
        timers = self.timers
        if future in timers.sleeps:
            timer = timers.sleeps[future]
            return timer.seconds >= self.seconds or (self.or_recorded and timer.is_kept)
        if future in timers.threads:
            return not timers.threads[future].is_running
        return future in timers.open_calls


class Timers:
    """One function's timers and threads. `open_calls` holds the futures of its `ctx` calls."""

    def __init__(
        self,
        recorder: Recorder,
        waits: Waits,
        variables: Variables,
        open_calls: Container[asyncio.Future[Any]],
        run: Callable[[Callback], asyncio.Handle],
    ) -> None:
        self.recorder = recorder
        self.waits = waits
        self.variables = variables
        self.run = run
        self.sleeps: dict[asyncio.Future[Any], Timer] = {}  # by the future that each resolves
        self.threads: dict[asyncio.Future[Any], ThreadCall] = {}
        self.open_calls = open_calls
        self._pending: dict[Timer, None] = {}
        self._new: dict[Timer, None] = {}

    def ours(self, seconds: float, *, or_recorded: bool = False) -> Ours:
        return Ours(self, seconds, or_recorded)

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
        """Whether the timer is around no I/O. A lock or queue may hide a connection pool, except in `as_completed`."""
        needed = Rest.ON_LOCKS if timer.site.called == "as_completed" else Rest.ON_CTX
        return timer.task is not None and rest_of([timer.task], self.ours(0)) >= needed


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
        """Make the timer's record. A replay must set a "timeout" again, but may skip a plain "timer"."""
        is_timeout = self.is_around_ctx and self.site.is_users
        return CallRecord(kind="timeout" if is_timeout else "timer", until=until)

    def release(self) -> None:
        """Become an ordinary timer as the run ends, for code that outlives it, such as a shared client's."""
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
        if isinstance(scope, anyio.CancelScope):  # it checks the loop's clock, and a replay fires early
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
        """Deliver the result without waiting for a turn, as the run is over."""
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
