"""A task's function while it runs: its branches, timers and open calls, and how it is wound up.

When the function is stopped, or ends and leaves branches behind, those branches are cancelled as `asyncio.run`
would cancel them. From then on the only `ctx` calls that begin are cleanup: those made while an exception is being
handled, as in `finally:` or the exit of an `async with`. All of this happens while the function is still, so a
replay does it at the same points.
"""

import asyncio
import inspect
import sys
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import copy_context
from dataclasses import dataclass
from types import CodeType
from typing import Any, Final, TypeVar

from durabridge.contract import Part, State, Status
from durabridge.engine.digests import digest
from durabridge.engine.errors import Unwinding
from durabridge.engine.lifecycle import Finish
from durabridge.engine.origins import package_of
from durabridge.engine.runs.branches import Branch, BranchTask, Rest, frames_of, has_cleanup, holds_a_lock, rest_of
from durabridge.engine.runs.loop import Callback, MakeTask, Thread, Watcher, current_watcher
from durabridge.engine.runs.outcomes import Outcome, completion, failure
from durabridge.engine.runs.pump import Pump
from durabridge.engine.runs.recorder import Recorder
from durabridge.engine.runs.sites import Site, asyncio_caller, call_site, calls_ahead
from durabridge.engine.runs.timers import LONG_SLEEP, SHORT_SLEEP, ThreadCall, Timer, Timers, pass_on
from durabridge.engine.runs.waits import Waits
from durabridge.logs import logger

T = TypeVar("T")

MAX_REFUSALS: Final = 10
"""A branch that swallows this many cancellations will never stop by itself."""

_PAUSE: Final = Site("sleep", "pause", is_users=False, is_connecting=False)


@dataclass(slots=True)
class OpenCall:
    """A `ctx` call that a branch is waiting for."""

    name: str
    kind: str
    task: asyncio.Task[Any] | None
    position: float  # the last turn before it was made
    is_cleanup: bool


class _Ours:
    """The futures that only the engine resolves. A sleep counts if it is of `seconds` or more."""

    def __init__(self, function: "Function", seconds: float, *, or_recorded: bool = False) -> None:
        self._function = function
        self._seconds = seconds
        self._or_recorded = or_recorded

    def __contains__(self, future: Any) -> bool:
        timers = self._function.timers
        if future in timers.sleeps:
            timer = timers.sleeps[future]
            return timer.seconds >= self._seconds or (self._or_recorded and timer.is_kept)
        return future in self._function.open_calls or (
            future in timers.threads and not timers.threads[future].is_running
        )


class Function(Watcher):
    """`call` calls `fn`, the user's function. `poke` tells the run that the function has become still."""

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
        self.call_count = 0
        self.parkable = 0  # blocks in which the function vouches that it waits for nothing but `ctx`
        self._code: CodeType | None = getattr(inspect.unwrap(fn), "__code__", None)
        self._package = package_of(fn)
        self._replay = recorder.replay
        self._poke = poke
        self._engine = copy_context()
        self._pump = Pump(self._engine, poke, self._pause)
        self.timers = Timers(recorder, waits, self._engine, _Ours(self, 0), self._pump.add)
        self._outside = Branch("outside")  # for callbacks, which run in no task
        self._branches: dict[asyncio.Task[Any], Branch] = {}
        self._reads: deque[tuple[asyncio.Task[Any], asyncio.Future[Any]]] = deque()
        self._unawaited: dict[int, str] = {}
        self._forgotten: str | None = None
        self._left_running: dict[asyncio.Task[Any], None] = {}
        self._outcome: Outcome | None = None
        self._ended_at = 0.0
        variables = copy_context()
        variables.run(current_watcher.set, self)
        self.main = asyncio.create_task(self._call(call), context=variables)
        self._branches[self.main] = Branch("main")

    # What the event loop tells us.

    def callback_is_ready(self, callback: Callback) -> asyncio.Handle | None:
        return None if self.is_gone else self._pump.add(callback)

    def make_task(self, coro: Any, options: dict[str, Any], usual: MakeTask) -> asyncio.Task[Any]:
        if self.is_gone:
            return usual(coro, **options)
        self._unawaited.pop(id(coro), None)
        parent, loop, maker = self.branch(), asyncio.get_running_loop(), asyncio_caller("wait_for", "as_completed")
        is_unordered = maker is not None and maker.f_code.co_name == "as_completed"
        place = _place_among(maker.f_locals["fs"], coro) if maker and is_unordered else ""
        if maker and not is_unordered:  # from Python 3.12 on, `wait_for` makes no task
            branch = parent
        else:
            around = [it for it in parent.timers if it.is_pending]
            name = parent.name_next(f"{getattr(coro, '__name__', '')} {place}")
            branch = Branch(name, around, self.is_cleaning_up(), self._replay.position)
        # With a factory, tasks are somebody else's to make.
        task = usual(coro, **options) if loop.get_task_factory() else BranchTask(branch.id, coro, loop=loop, **options)
        if is_unordered and asyncio.current_task() in self._branches:
            self._pump.order_latest_by(place)
        self._branches[task] = branch
        task.add_done_callback(self._branches.pop, context=self._engine)
        return task

    def timer_is_set(self, seconds: float, callback: Callback) -> Timer | None:
        site = None if self.is_gone else call_site(self._code, self._package)
        if site is None or site.is_connecting:  # a replay may find the connection open
            return None
        branch = self.branch()
        timer = self.timers.set(branch.name_next(site.place), site, seconds, callback)
        if not timer.sleeper:
            branch.timers = [*(it for it in branch.timers if it.is_pending), timer]
        return timer

    def thread_is_started(self, thread: Thread) -> asyncio.Future[Any]:
        site = None if self.is_gone else call_site(self._code, self._package)
        if site is None or site.is_connecting:
            return super().thread_is_started(thread)
        return ThreadCall(self.timers, self.branch().name_next(site.place), thread).future

    # For `ctx` calls.

    def branch(self) -> Branch:
        task = asyncio.current_task()
        return self._branches.get(task, self._outside) if task else self._outside

    def is_cleaning_up(self) -> bool:
        error = sys.exception()
        is_handling = error is not None if self.is_winding_up else isinstance(error, asyncio.CancelledError)
        return is_handling or self.branch().is_cleanup

    async def enter(self) -> None:
        """The start of every call outside a step."""
        self.call_count += 1
        if self.is_gone or self.call_count % 256 == 0:  # a loop of writes never waits, so let other tasks run
            await asyncio.sleep(0)
        if self.is_gone:
            raise Unwinding
        self.branch().has_used_ctx = True
        if self._forgotten and not self.is_winding_up:
            raise RuntimeError(self._forgotten)

    async def admit(self) -> None:
        """The start of every call that makes a record."""
        await self.enter()
        branch = self.branch()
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

    def must_be_awaited(self, call: Coroutine[Any, Any, T], name: str) -> Coroutine[Any, Any, T]:
        """A sync function that is a step looks like a plain call, and its coroutine would pass for a true result."""

        async def awaited() -> T:
            self._unawaited.pop(key, None)
            return await call

        def dropped() -> None:
            call.close()
            if self._unawaited.pop(key, None):
                self._forgotten = f"{name}() was called and never awaited. In a task, write `await {name}(...)`."

        awaited.__name__ = awaited.__qualname__ = name
        coro = awaited()
        key = id(coro)
        self._unawaited[key] = name
        weakref.finalize(coro, dropped)
        return coro

    async def read(self, reading: Coroutine[Any, Any, T]) -> T:
        """For what is the same in every run. No turn is given meanwhile, so how long it takes changes nothing."""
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
        """Changes whenever any of its code runs."""
        return self._pump.callbacks_run

    @property
    def is_over(self) -> bool:
        return self.will_not_stop or (self.main.done() and self.is_winding_up and not self._own_tasks())

    @property
    def outcome(self) -> Outcome | None:
        """How it ended. An error in an action that it left running counts as its own."""
        errors = [it.exception() for it in self._left_running if it.done() and not it.cancelled()]
        return next((failure(error) for error in errors if error), self._outcome)

    def advance(self) -> None:
        """Do what is owed to the function before its next turn."""
        if not self._pump.is_still:
            return
        if self._reads:
            while self._reads and self._reads[0][0].done() and self._pump.is_still:
                pass_on(*self._reads.popleft())
            return
        if self.main.done() and not self.is_winding_up:
            self.is_winding_up = not self._has_calls_to_finish()
        if self.is_winding_up:
            self._cancel_leftovers()

    def stop(self) -> None:
        self.is_winding_up = True
        self.main.cancel()

    def rest_in_replay(self) -> Rest:
        return rest_of(self._branches, _Ours(self, LONG_SLEEP, or_recorded=True))

    def may_park(self) -> bool:
        """A branch that the function does not await may wait on a queue for ever, but must not be at work."""
        if any(timer.seconds < SHORT_SLEEP for timer in self.timers.sleeps.values()):
            return False
        awaited = self._own_tasks() if self.main.done() else [self.main]
        if rest_of(awaited, _Ours(self, LONG_SLEEP)) is not Rest.ON_CTX:
            return False
        return rest_of(self._own_tasks(), _Ours(self, 0)) is not Rest.AT_WORK

    def has_cleanup(self) -> bool:
        return any(has_cleanup(task) for task in self._branches if not task.done())

    def holds_a_lock(self) -> bool:
        return any(holds_a_lock(task) for task in self._branches if not task.done())

    def abandon(self) -> list[asyncio.Task[Any]]:
        """The run is over. From here every `ctx` call raises. Returns the tasks that must be cancelled."""
        self.is_gone = True
        self.timers.release()
        for future in (*self.open_calls, *(future for _, future in self._reads)):
            future.cancel()
        return [*self._own_tasks(), *(task for task, _ in self._reads)]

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

    def _has_calls_to_finish(self) -> bool:
        """After it returns, its actions still run, and so do the steps that it had only just started."""
        if self._outcome is None or not self._outcome.is_success:
            return False
        problem = self._forgotten or self._action_that_would_be_lost()
        if problem:
            self._outcome = Outcome(Finish(Status(State.FAILED, internal=True)), problem)
            return False
        calls = self.open_calls.values()
        unfinished = [it for it in calls if it.kind == "action" or (it.kind, it.position) == ("step", self._ended_at)]
        self._left_running |= dict.fromkeys(it.task for it in unfinished if it.task and it.kind == "action")
        for call in (it for it in calls if it.kind == "step" and not (unfinished or it.is_cleanup)):
            logger.warning("A task returned without awaiting its step %r, which is cancelled.", call.name)
        return bool(unfinished)

    def _action_that_would_be_lost(self) -> str | None:
        for call in self.open_calls.values():
            if call.kind == "approval of an action":
                return (
                    f"The function returned while action {call.name!r} waited for its approval. Await it, or cancel it."
                )
        for task in self._own_tasks():
            branch = self._branches[task]
            if branch.born_at == self._ended_at and not branch.has_used_ctx and "action" in (branch.calls_ahead or ()):
                name = getattr(task.get_coro(), "__name__", "")
                return f"The function returned before its branch {name!r} came to its action. Await it, or cancel it."
        return None

    def _cancel_leftovers(self) -> None:
        tasks = [it.task for it in self.open_calls.values() if it.task and not it.is_cleanup]
        if self.main.done() and not tasks:
            cleaning = {self._branches.get(it.task) for it in self.open_calls.values() if it.task}
            idle = [it for it in self._own_tasks() if not (self._branches[it] in cleaning or it.cancelling())]
            tasks = sorted(
                (it for it in idle if not self._branches[it].is_cleanup), key=lambda it: self._branches[it].id
            )
        for task in tasks:
            task.cancel()

    def _own_tasks(self) -> list[asyncio.Task[Any]]:
        """Those that make `ctx` calls, or have the means to. The others may be a shared client's, and go on."""
        own = []
        for task, branch in self._branches.items():
            if task.done():
                continue
            if branch.calls_ahead is None and not branch.has_used_ctx:
                branch.calls_ahead = calls_ahead(frames_of(task), self._package)
            if task is self.main or branch.has_used_ctx or branch.calls_ahead:
                own.append(task)
        return own

    def _pause(self, resume: Callable[[], None]) -> None:
        """As a short sleep of the whole function, so that the turns which come meanwhile keep their place."""
        if self.is_gone:
            resume()
            return
        asleep = asyncio.get_running_loop().create_future()
        callback = Callback(lambda _: resume(), (asleep,), self._engine.copy())
        self.timers.set(self._outside.name_next(_PAUSE.place), _PAUSE, 0.001, callback)


def _place_among(given: Any, coro: Any) -> str:
    """`as_completed` starts its coroutines in the order of their addresses. This is the same in every run."""
    if isinstance(given, list | tuple):
        return f"{given.index(coro):09}"
    frame = getattr(coro, "cr_frame", None)
    return digest(dict(frame.f_locals)) if frame else ""
