"""Runs a task's function, and keeps track of what it is doing.

The function is ordinary asyncio code. `loop.py` reports each callback, asyncio task, timer and thread that it starts,
and `Function` passes them on: callbacks to the pump (`pump.py`), asyncio tasks to `branches.py`, and timers and threads
to `timers.py`. From these the run learns whether the function is *still*, with nothing ready to run, and whether it
waits only for the engine, so that the task may park.

Once the function has ended or been told to stop, it is *winding up*. The only `ctx` calls that may then begin are
cleanup: those made while an exception is being handled, as in `finally:` or the exit of an `async with`.
"""

import asyncio
import inspect
import sys
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context as Variables
from contextvars import copy_context
from types import CodeType
from typing import Any, Final, TypeVar

from durabridge.contract import Part, State, Status
from durabridge.engine.errors import StepFailed, Unwinding
from durabridge.engine.inheritance.causes import Cause, cause_of
from durabridge.engine.runs.branches import Branch, Branches
from durabridge.engine.runs.finals import is_in_finally
from durabridge.engine.runs.leftovers import OpenCall, calls_to_finish, lost_action, next_to_cancel
from durabridge.engine.runs.loop import Args, Callback, Fn, MakeTask, Thread, Watcher, current_watcher
from durabridge.engine.runs.origins import package_of
from durabridge.engine.runs.outcomes import Outcome, completion, failure
from durabridge.engine.runs.pump import Pump
from durabridge.engine.runs.recorder import Recorder
from durabridge.engine.runs.resting import AnyOf, Rest, has_cleanup, holds_a_lock, rest_of
from durabridge.engine.runs.sites import Site, call_site
from durabridge.engine.runs.timers import LONG_SLEEP, SHORT_SLEEP, ThreadCall, Timer, Timers, pass_on
from durabridge.engine.runs.waits import Waits
from durabridge.engine.task.commands import Finish
from durabridge.logs import logger

T = TypeVar("T")

MAX_REFUSALS: Final = 10
"""A branch that swallows this many cancellations will never stop by itself."""

_PAUSE: Final = Site("sleep", "pause", is_users=False, is_connecting=False)


class Function(Watcher):
    """`call` calls `fn`, the user's function. `poke` wakes the run when the function becomes still."""

    def __init__(
        self,
        call: Callable[[], Awaitable[Part | None]],
        fn: Callable[..., Any],
        recorder: Recorder,
        waits: Waits,
        poke: Callable[[], None],
    ) -> None:
        self.open_calls: dict[asyncio.Future[Any], OpenCall] = {}
        self.is_winding_up = False
        self.is_gone = False
        self.will_not_stop = False
        self.has_failed_in_cleanup = False
        self.has_budget = False
        self.call_count = 0
        self.parkable = 0  # blocks in which the function vouches that it waits for nothing but `ctx`
        self._code: CodeType | None = getattr(inspect.unwrap(fn), "__code__", None)
        self._package = package_of(fn)
        self._replay = recorder.replay
        self._poke = poke
        self._engine = copy_context()
        self._pump = Pump(self._engine, poke)
        self._pump.pause = self._pause
        self.timers = Timers(recorder, waits, self._engine, self.open_calls, self._pump.add)
        self.branches = Branches(self._pump, self._engine, self._package)
        self._any_has_cleanup, self._any_holds_a_lock = AnyOf(has_cleanup), AnyOf(holds_a_lock)
        self._reads: deque[tuple[asyncio.Task[Any], asyncio.Future[Any]]] = deque()
        self._unawaited: dict[int, str] = {}
        self._expected: weakref.ref[Any] | None = None
        self._forgotten: str | None = None
        self._left_running: dict[str, asyncio.Task[Any]] = {}  # actions by name, with the branch that awaits each
        self._outcome: Outcome | None = None
        self._ended_at = 0.0
        self._errors: deque[tuple[BaseException, float]] = deque(maxlen=16)  # the latest, each with its first turn
        variables = copy_context()
        variables.run(current_watcher.set, self)
        main = asyncio.create_task(self._call(call), context=variables)
        self.branches.by_task[main] = Branch("main", main, has_used_ctx=True)
        # Its variables lead back here. `branches` holds it for as long as it runs.
        self._main = weakref.ref(main)

    # What the event loop tells us.

    def callback_is_ready(self, fn: Fn, args: Args, variables: Variables | None) -> asyncio.Handle | None:
        return None if self.is_gone else self._pump.add(Callback(fn, args, variables or copy_context()))

    def make_task(self, coro: Any, options: dict[str, Any], usual: MakeTask) -> asyncio.Task[Any]:
        if self.is_gone:
            return usual(coro, **options)
        self._unawaited.pop(id(coro), None)
        task = self.branches.start(coro, options, usual, turn=self._replay.position, is_cleanup=self.is_cleaning_up())
        # `exception()` would silence asyncio's warning about an error that nobody retrieves.
        task.add_done_callback(lambda it: self._note_error(getattr(it, "_exception", None)), context=self._engine)
        branch = self.branches.by_task[task]
        if branch.task is task:  # a new branch, and not the helper task of a `wait_for`
            branch.is_in_handler = self.is_in_handler()
            branch.is_in_finally = self.has_budget and self.is_in_finally()
        return task

    def timer_is_set(self, seconds: float, fn: Fn, args: Args, variables: Variables | None) -> Timer | None:
        site = None if self.is_gone else call_site(self._code, self._package)
        if site is None or site.is_connecting:  # a replay may find the connection open
            return None
        branch = self.branch()
        callback = Callback(fn, args, variables or copy_context())
        timer = self.timers.set(branch.name_next(site.place), site, seconds, callback)
        if not timer.sleeper:
            branch.timers = [*branch.pending_timers(), timer]
        return timer

    def thread_is_started(self, thread: Thread) -> asyncio.Future[Any]:
        site = None if self.is_gone else call_site(self._code, self._package)
        if site is None or site.is_connecting:
            return super().thread_is_started(thread)
        return ThreadCall(self.timers, self.branch().name_next(site.place), thread).future

    # For `ctx` calls.

    def branch(self) -> Branch:
        return self.branches.current()

    def is_cleaning_up(self) -> bool:
        error = sys.exception()
        self._note_error(error)
        is_handling = error is not None if self.is_winding_up else isinstance(error, asyncio.CancelledError)
        return is_handling or self.branch().is_cleanup

    def is_in_handler(self) -> bool:
        return sys.exception() is not None or self.branch().is_in_handler

    def is_in_finally(self) -> bool:
        return self.branch().is_in_finally or is_in_finally()

    async def enter(self) -> Branch:
        """Begin a `ctx` call that is made outside any step, and return the branch that makes it."""
        self.note_await()
        self.call_count += 1
        if self.is_gone or self.call_count % 256 == 0:  # a loop of writes never waits, so let other tasks run
            await asyncio.sleep(0)
        if self.is_gone:
            raise Unwinding
        branch = self.branches.current()
        branch.has_used_ctx = True
        if self._forgotten and not self.is_winding_up:
            raise RuntimeError(self._forgotten)
        return branch

    async def admit(self) -> None:
        """Begin a `ctx` call that makes a record. While the function winds up, refuse it unless it is cleanup."""
        branch = await self.enter()
        if self.is_winding_up and not self.is_cleaning_up():
            # A coroutine that was resumed by an exception cannot see what its callers are handling until it next waits.
            await asyncio.sleep(0)
            if not self.is_cleaning_up():
                branch.refusals += 1
                self.will_not_stop |= branch.refusals >= MAX_REFUSALS
                raise Unwinding
        for timer in branch.timers:
            self.timers.note_call_within(timer)
        branch.timers = []

    def expect_await(self, call: Awaitable[Any], name: str) -> None:
        """Fail the task if it drops this call at once. One that it keeps may be unneeded later, as after a timeout."""
        moves = self.moves
        self._expected = weakref.ref(call, lambda _: self._forget(name) if self.moves == moves else None)

    def note_await(self) -> None:
        self._expected = None

    def must_be_awaited(self, call: Coroutine[Any, Any, T], name: str) -> Coroutine[Any, Any, T]:
        """Fail the task if it ever drops this call. A sync `@step` looks like a plain call, whose value is kept."""

        async def awaited() -> T:
            self._unawaited.pop(key, None)
            return await call

        def dropped() -> None:
            call.close()
            if self._unawaited.pop(key, None):
                self._forget(name)

        awaited.__name__ = awaited.__qualname__ = name
        coro = awaited()
        key = id(coro)
        self._unawaited[key] = name
        weakref.finalize(coro, dropped)
        return coro

    async def read(self, reading: Coroutine[Any, Any, T]) -> T:
        """Await a read that gives the same in every run. No turn is given meanwhile, so its speed changes nothing."""
        task = asyncio.create_task(reading, context=self._engine.copy())
        task.add_done_callback(lambda _: self._poke(), context=self._engine)
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._reads.append((task, future))
        return await future

    # For the run.

    @property
    def is_still(self) -> bool:
        return self._pump.is_still and not self._reads

    @property
    def moves(self) -> int:
        """A count that grows whenever any of the function's code runs."""
        return self._pump.callbacks_run

    @property
    def main(self) -> asyncio.Task[None] | None:
        """The asyncio task of the function itself, until it has ended."""
        main = self._main()
        return None if main is None or main.done() else main

    @property
    def is_over(self) -> bool:
        return self.will_not_stop or (not self.main and self.is_winding_up and not self.branches.own())

    @property
    def outcome(self) -> Outcome | None:
        """How the function ended. An uncaught error of an action that it left running counts as its own."""
        for name, task in self._left_running.items():
            error = task.exception() if task.done() and not task.cancelled() else None
            if isinstance(error, StepFailed) and error.step == name:
                return failure(error)
        return self._outcome

    def cause(self) -> Cause:
        """Say where the function failed, or how far it had come when it was stopped. A retry starts from this."""
        outcome = self.outcome
        last_turn = self._ended_at if outcome else self._replay.position
        return cause_of(outcome.error if outcome else None, self._errors, last_turn)

    def advance(self) -> None:
        """Before the next turn, deliver finished reads. If the function is winding up, cancel its leftover branches."""
        if not self._pump.is_still:
            return
        if self._reads:
            while self._reads and self._reads[0][0].done() and self._pump.is_still:
                pass_on(*self._reads.popleft())
            return
        if not (self.main or self.is_winding_up):
            self.is_winding_up = not self._has_calls_to_finish()
        if self.is_winding_up:
            for task in next_to_cancel(self.open_calls.values(), self.branches):
                task.cancel()

    def stop(self) -> None:
        self.is_winding_up = True
        if self.main:
            self.main.cancel()

    def rest_in_replay(self) -> Rest:
        return rest_of(self.branches.living(), self.timers.ours(LONG_SLEEP, or_recorded=True))

    def may_park(self) -> bool:
        """Whether the function waits only for the engine. Branches that it does not await may wait on a queue."""
        if any(timer.seconds < SHORT_SLEEP for timer in self.timers.sleeps.values()):
            return False
        awaited = [self.main] if self.main else self.branches.own()
        if rest_of(awaited, self.timers.ours(LONG_SLEEP)) is not Rest.ON_CTX:
            return False
        return rest_of(self.branches.own(), self.timers.ours(0)) is not Rest.AT_WORK

    def has_cleanup(self) -> bool:
        return self._any_has_cleanup(self.branches.living())

    def holds_a_lock(self) -> bool:
        return self._any_holds_a_lock(self.branches.living())

    def abandon(self) -> list[asyncio.Task[Any]]:
        """Make every further `ctx` call raise, as the run is over. Return the asyncio tasks to cancel."""
        self.is_gone = True
        self._pump.pause = None
        self.timers.release()
        for future in (*self.open_calls, *(future for _, future in self._reads)):
            future.cancel()
        return [*self.branches.own(), *(task for task, _ in self._reads)]

    async def _call(self, call: Callable[[], Awaitable[Part | None]]) -> None:
        try:
            outcome = completion(await call())
        except BaseException as error:
            if self.is_gone:
                return
            outcome = failure(error)
            self.has_failed_in_cleanup = self.is_winding_up and isinstance(error, Exception)
        if not self.is_gone:
            self._outcome, self._ended_at = outcome, self._replay.position

    def _forget(self, name: str) -> None:
        self._forgotten = f"{name}() was called and never awaited. In a task, put `await` before the call."

    def _note_error(self, error: BaseException | None) -> None:
        if error is not None and not any(error is it for it, _ in self._errors):
            self._errors.append((error, self._replay.position))

    def _has_calls_to_finish(self) -> bool:
        if self._outcome is None or not self._outcome.is_success:
            return False
        calls = self.open_calls.values()
        problem = self._forgotten or lost_action(calls, self.branches, self._ended_at)
        if problem:
            self._outcome = Outcome(Finish(Status(State.FAILED, internal=True)), problem)
            return False
        unfinished = calls_to_finish(calls, self._ended_at)
        self._left_running |= {it.name: it.task for it in unfinished if it.task and it.kind == "action"}
        if unfinished:
            return True
        for call in calls:
            if call.kind == "step" and not call.is_cleanup:
                logger.warning("A task returned without awaiting its step %r, which is cancelled.", call.name)
        return False

    def _pause(self, resume: Callable[[], None]) -> None:
        """Pause a function that is never still. The pause is a recorded timer, so a replay pauses at the same turn."""
        asleep = asyncio.get_running_loop().create_future()
        callback = Callback(lambda _: resume(), (asleep,), self._engine.copy())
        self.timers.set(self.branches.outside.name_next(_PAUSE.place), _PAUSE, 0.001, callback)
