"""A task's function while it runs: its branches, timers and open calls, and how it is wound up.

When the function is stopped, or ends and leaves branches behind, those branches are cancelled as `asyncio.run`
would cancel them. From then on the only `ctx` calls that begin are cleanup: those made while an exception is being
handled, as in `finally:` or the exit of an `async with`. All of this happens while the function is still, so a
replay does it at the same points.
"""

import asyncio
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import copy_context
from dataclasses import dataclass
from types import CodeType
from typing import Any, Final, TypeVar

from durabridge.contract import Part, State, Status
from durabridge.engine.errors import Unwinding
from durabridge.engine.lifecycle import Finish
from durabridge.engine.runs.branches import Branch, BranchTask, Rest, has_cleanup, rest_of, started_with
from durabridge.engine.runs.loop import Callback, MakeTask, Thread, Watcher, current_watcher
from durabridge.engine.runs.outcomes import Outcome, completion, failure
from durabridge.engine.runs.pump import Pump
from durabridge.engine.runs.recorder import Recorder
from durabridge.engine.runs.timers import ThreadCall, Timer, call_site, pass_on
from durabridge.engine.runs.waits import Waits
from durabridge.logs import logger

T = TypeVar("T")

MAX_REFUSALS: Final = 10
"""A branch that swallows this many cancellations will never stop by itself."""

SHORT_SLEEP: Final = 1
LONG_SLEEP: Final = 60
"""An `asyncio.sleep` under the first keeps a task from parking, and one under the second if the function awaits it."""


@dataclass(slots=True)
class OpenCall:
    """A `ctx` call that a branch is waiting for."""

    name: str
    kind: str
    task: asyncio.Task[Any] | None
    position: float  # the last turn before it was made
    is_cleanup: bool


class Function(Watcher):
    """`poke` tells the run that the function has become still. `code` is that of the user's function."""

    def __init__(
        self,
        call: Callable[[], Awaitable[Part | None]],
        code: CodeType | None,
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
        self._code = code
        self._recorder = recorder
        self._waits = waits
        self._poke = poke
        self._engine = copy_context()
        self._pump = Pump(self._engine, poke, self._pause)
        self._outside = Branch("outside")  # for callbacks, which run in no task
        self._branches: dict[asyncio.Task[Any], Branch] = {}
        self._made_ahead: dict[int, asyncio.Task[Any]] = {}
        self._timers: dict[Timer, None] = {}
        self._unkept: dict[Timer, asyncio.Task[Any] | None] = {}
        self._sleeps: dict[Timer, asyncio.Future[Any]] = {}
        self._threads: set[ThreadCall] = set()
        self._reads: deque[tuple[asyncio.Task[Any], asyncio.Future[Any]]] = deque()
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
        if id(coro) not in self._made_ahead:
            for it in started_with(coro):
                self._made_ahead[id(it)] = self._make_branch(it, options, usual)
        return self._made_ahead.pop(id(coro))

    def timer_is_set(self, seconds: float, callback: Callback) -> Timer | None:
        if self.is_gone:
            return None
        called, caller = call_site(self._code)
        is_sleep = called == "sleep" and bool(callback.args)
        branch = self.branch()
        timer = self._set_timer(branch, f"{called} {caller} {seconds if is_sleep else ''}", seconds, callback)
        if is_sleep:
            self._sleeps[timer] = callback.args[0]
        else:
            branch.timers = [*(it for it in branch.timers if it.is_pending), timer]
        self._unkept[timer] = asyncio.current_task()
        return timer

    def thread_is_started(self, thread: Thread) -> asyncio.Future[Any]:
        if self.is_gone:
            return super().thread_is_started(thread)
        id = self.branch().name_next(" ".join(call_site(self._code)))
        call = ThreadCall(id, thread, self._recorder, self._waits, self._engine, self._threads.discard)
        self._threads.add(call)
        return call.future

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
        self.branch().uses_ctx = True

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
            timer.is_around_ctx = True
        branch.timers = []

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
        return self.will_not_stop or (self.main.done() and self.is_winding_up and not self._users_of_ctx())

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

    def keep_timers(self) -> None:
        """Record the deadlines of the timers whose branches wait for nothing but the engine."""
        if not self._unkept:
            return
        ours = self._futures_with_sleeps(0)
        for timer, task in list(self._unkept.items()):
            if timer.is_around_ctx or timer in self._sleeps or (task and rest_of([task], ours) is Rest.ON_CTX):
                timer.keep(is_urgent=timer.seconds >= SHORT_SLEEP or timer not in self._sleeps)
                del self._unkept[timer]

    def rest(self, *, of_all_branches: bool) -> Rest:
        """Branches that the function does not await may be a library's, and go on for ever."""
        if of_all_branches:
            return rest_of(self._branches, self._futures_with_sleeps(LONG_SLEEP, or_recorded=True))
        if any(timer.seconds < SHORT_SLEEP for timer in self._sleeps):
            return Rest.AT_WORK
        return rest_of(self._users_of_ctx() if self.main.done() else [self.main], self._futures_with_sleeps(LONG_SLEEP))

    def has_cleanup(self) -> bool:
        return any(has_cleanup(task) for task in self._branches if not task.done())

    def abandon(self) -> list[asyncio.Task[Any]]:
        """The run is over. From here every `ctx` call raises. Returns the tasks that must be cancelled."""
        self.is_gone = True
        for timer in list(self._timers):
            timer.release()
        for thread in list(self._threads):
            thread.release()
        for future in (*self.open_calls, *(future for _, future in self._reads)):
            future.cancel()
        return [self.main, *self._users_of_ctx(), *(task for task, _ in self._reads)]

    async def _call(self, call: Callable[[], Awaitable[Part | None]]) -> None:
        try:
            outcome = completion(await call())
        except BaseException as error:
            if self.is_gone:
                return
            outcome = failure(error)
            self.has_failed_in_cleanup = self.is_winding_up and isinstance(error, Exception)
        if not self.is_gone:
            self._outcome, self._ended_at = outcome, self._recorder.replay.position

    def _make_branch(self, coro: Any, options: dict[str, Any], usual: MakeTask) -> asyncio.Task[Any]:
        parent, loop = self.branch(), asyncio.get_running_loop()
        id = parent.name_next(getattr(coro, "__name__", ""))
        # With a factory, tasks are somebody else's to make.
        task = usual(coro, **options) if loop.get_task_factory() else BranchTask(id, coro, loop=loop, **options)
        self._branches[task] = Branch(id, [it for it in parent.timers if it.is_pending], self.is_cleaning_up())
        task.add_done_callback(self._branches.pop, context=self._engine)
        return task

    def _has_calls_to_finish(self) -> bool:
        """After it returns, its actions still run, and so do the steps that it had only just started."""
        if self._outcome is None or not self._outcome.is_success:
            return False
        calls = self.open_calls.values()
        for call in (it for it in calls if it.kind == "approval of an action"):
            problem = (
                f"The function returned while action {call.name!r} waited for its approval. Await it, or cancel it."
            )
            self._outcome = Outcome(Finish(Status(State.FAILED, internal=True)), problem)
            return False
        unfinished = [it for it in calls if it.kind == "action" or (it.kind, it.position) == ("step", self._ended_at)]
        self._left_running |= dict.fromkeys(it.task for it in unfinished if it.task and it.kind == "action")
        for call in (it for it in calls if it.kind == "step" and not (unfinished or it.is_cleanup)):
            logger.warning("A task returned without awaiting its step %r, which is cancelled.", call.name)
        return bool(unfinished)

    def _cancel_leftovers(self) -> None:
        tasks = [it.task for it in self.open_calls.values() if it.task and not it.is_cleanup]
        if self.main.done() and not tasks:
            cleaning = {it.task for it in self.open_calls.values()}
            idle = [it for it in self._users_of_ctx() if it not in cleaning and not self._branches[it].is_cleanup]
            tasks = [task for task in idle if not task.cancelling()]
        for task in tasks:
            task.cancel()

    def _users_of_ctx(self) -> list[asyncio.Task[Any]]:
        return [task for task, branch in self._branches.items() if branch.uses_ctx and not task.done()]

    def _futures_with_sleeps(self, seconds: float, *, or_recorded: bool = False) -> set[asyncio.Future[Any]]:
        sleeps = [
            it for timer, it in self._sleeps.items() if timer.seconds >= seconds or (or_recorded and timer.is_kept)
        ]
        threads = [it.future for it in self._threads if not it.is_running]
        return {*self.open_calls, *sleeps, *threads}

    def _set_timer(self, branch: Branch, site: str, seconds: float, callback: Callback) -> Timer:
        timer = Timer(
            branch.name_next(site),
            seconds,
            callback,
            recorder=self._recorder,
            waits=self._waits,
            variables=self._engine,
            run=self._pump.add,
            on_end=self._forget_timer,
        )
        self._timers[timer] = None
        return timer

    def _forget_timer(self, timer: Timer) -> None:
        self._timers.pop(timer, None)
        self._unkept.pop(timer, None)
        self._sleeps.pop(timer, None)

    def _pause(self, resume: Callable[[], None]) -> None:
        """As a short sleep of the whole function, so that the turns which come meanwhile keep their place."""
        if self.is_gone:
            resume()
            return
        timer = self._set_timer(self._outside, "pause", 0.001, Callback(resume, (), self._engine.copy()))
        self._sleeps[timer] = asyncio.get_running_loop().create_future()
        self._unkept[timer] = None
