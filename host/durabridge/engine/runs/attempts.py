"""One try at a user's function: a step, a poll, an action, or an action's reconcile, undo or notify.

Every try goes through the same ordered list of wrappers, and then `_invoke`. Telemetry is one wrapper, the test
kit's stubs are another, and the timeout is the last. A wrapper that would have nothing to do is left out.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final, TypeAlias

from durabridge import telemetry
from durabridge.contract import Chunk, Task
from durabridge.engine.budgets.amounts import Amounts
from durabridge.engine.errors import Unwinding
from durabridge.engine.runs.jobs import Job
from durabridge.engine.runs.loop import Thread, Watcher, current_watcher
from durabridge.engine.runs.reply import Passage
from durabridge.engine.runs.threads import StepThreads


@dataclass(eq=False)
class Attempt(Watcher):
    """A wrapper may replace `fn`. The `passage` and what is `attached` count only if the try succeeds."""

    task: Task
    name: str
    kind: str
    number: int
    fn: partial[Any]
    job: Job
    timeout: float | None = None
    on_outwait: Callable[[], None] = lambda: None  # it was cancelled, and only a thread keeps it from returning
    on_spend: Callable[[Amounts], None] = lambda _: None  # from any thread
    on_start: Callable[[], None] | None = None
    passage: Passage = field(default_factory=Passage)
    attached: dict[str, Chunk] = field(default_factory=dict)
    threads: list[Thread] = field(default_factory=list)
    calls: int = 0
    timer: asyncio.Timeout | None = None
    is_cut_off: bool = False  # it was cancelled, but its thread is still running
    nest: Any = None  # itself, if it is a `ctx.nesting.Nest` and so may make calls of its own
    pool: Executor | None = None  # for all of its threads, in place of the shared pools
    _awaited: set[asyncio.Future[Any]] = field(default_factory=set)
    _permits: int = 0
    _time_left: float | None = None

    @property
    def is_cancelled(self) -> bool:
        """Whether the engine or the attempt's timeout has cancelled it."""
        return self.job.is_cancelled or (self.timer is not None and self.timer.expired())

    def begin(self) -> None:
        """Start the timeout, just as the user's function is called. A wait for a free thread does not count."""
        if self.on_start:
            self.on_start()
        if self.timer and self.timeout is not None and not self.timer.expired():
            self.timer.reschedule(asyncio.get_running_loop().time() + self.timeout)

    @contextmanager
    def waiting_for(self, future: asyncio.Future[Any]) -> Iterator[None]:
        """Mark a wait for a permit or an answer, which pauses the timeout. `cut_off` cancels the future."""
        self._awaited.add(future)
        self._stop_or_start_timer()
        try:
            yield
        finally:
            self._awaited.discard(future)
            self._stop_or_start_timer()

    def count_permits(self, change: int) -> None:
        """Adjust the count of permits that the steps inside this one are using."""
        self._permits += change
        self._stop_or_start_timer()

    def cut_off(self) -> None:
        self.is_cut_off = True
        for future in self._awaited:
            future.cancel()
        self.on_outwait()

    def _stop_or_start_timer(self) -> None:
        """Pause the timeout during such a wait, unless an inner step holds a permit: that step may be hanging."""
        if self.timer is None or self.timer.expired():
            return
        ends_at, now = self.timer.when(), asyncio.get_running_loop().time()
        only_waits = bool(self._awaited) and not self._permits
        if only_waits and ends_at is not None:
            self._time_left = ends_at - now
            self.timer.reschedule(None)
        elif not only_waits and self._time_left is not None:
            self.timer.reschedule(now + self._time_left)
            self._time_left = None

    def thread_is_started(self, thread: Thread) -> asyncio.Future[Any]:
        self.threads = [*(it for it in self.threads if not it.done()), thread]
        return super().thread_is_started(thread)


Wrapper: TypeAlias = Callable[[Attempt, Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""A wrapper takes the attempt and a function that proceeds with it, and returns the attempt's value."""

current_attempt: Final[ContextVar[Attempt | None]] = ContextVar("attempt", default=None)


def perform(attempt: Attempt, wrappers: Sequence[Wrapper], threads: StepThreads) -> Awaitable[Any]:
    """Run an attempt through its wrappers. Even if cancelled, it ends only once the user's function has returned."""
    current_attempt.set(attempt)
    current_watcher.set(attempt)
    proceed: Callable[[], Awaitable[Any]] = partial(_invoke, attempt, threads)
    for wrapper in reversed(wrappers if attempt.timeout is None else (*wrappers, _timed)):
        proceed = partial(wrapper, attempt, proceed)
    return proceed()


async def traced(attempt: Attempt, proceed: Callable[[], Awaitable[Any]]) -> Any:
    began = time.monotonic()
    labels = {telemetry.TASK_NAME: attempt.task.manifest.name, "durabridge.step.kind": attempt.kind}
    attributes: dict[str, str | int] = {telemetry.TASK_ID: attempt.task.key, "durabridge.step.try": attempt.number}
    try:
        with telemetry.span(f"{attempt.kind} {attempt.name}", attributes | labels):
            return await proceed()
    except BaseException as error:
        labels["error.type"] = type(error).__name__
        raise
    finally:
        telemetry.step_duration.record(time.monotonic() - began, labels)


async def _timed(attempt: Attempt, proceed: Callable[[], Awaitable[Any]]) -> Any:
    timer = attempt.timer = asyncio.timeout(None)  # which `Attempt.begin` starts
    try:
        async with timer:
            value = await proceed()
    except (TimeoutError, Unwinding):
        if not timer.expired():
            raise
    finally:
        attempt.timer = None
    if timer.expired():
        raise TimeoutError(f"It took longer than its timeout of {attempt.timeout:g} s.")
    return value


async def _invoke(attempt: Attempt, threads: StepThreads) -> Any:
    if inspect.iscoroutinefunction(attempt.fn):
        attempt.begin()
        value = attempt.fn()
    else:
        value = await _in_thread(attempt, threads)
        if not inspect.isawaitable(value):
            return value
    try:
        if not attempt.is_cancelled:
            value = await value
        elif inspect.iscoroutine(value):
            value.close()
    except BaseException:
        if not attempt.is_cancelled:
            raise
    if attempt.is_cancelled:  # what a cancelled function returns or raises is not its result
        for thread in attempt.threads:
            await _outwait(attempt, thread)
        raise Unwinding
    return value


async def _in_thread(attempt: Attempt, threads: StepThreads) -> Any:
    """Call a sync function in a thread, once its owner's share of the pool has one free."""
    loop = asyncio.get_running_loop()

    def run() -> Any:
        if attempt.timeout is not None or attempt.on_start:
            loop.call_soon_threadsafe(attempt.begin)
        return attempt.fn()

    async with nullcontext(attempt.pool) if attempt.pool else threads.lent_to(attempt.task) as pool:
        thread = pool.submit(copy_context().run, run)
        attempt.threads.append(thread)
        await _outwait(attempt, thread)
    if thread.cancelled():
        raise Unwinding
    return thread.result()


async def _outwait(attempt: Attempt, thread: Thread) -> None:
    """Wait for a thread to return, even after a cancel, because a thread that has started cannot be stopped."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    thread.add_done_callback(lambda _: loop.call_soon_threadsafe(done.set))
    while not done.is_set():
        if attempt.is_cancelled and not thread.cancel():
            attempt.cut_off()
        with suppress(asyncio.CancelledError):
            await done.wait()
