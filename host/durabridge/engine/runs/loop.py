"""Lets the engine see what a task's code asks of the event loop.

Tasks run on the process's real event loop, because their code shares pools, clients and locks with everything
else there. To learn of their callbacks, tasks, timers and threads, five public methods of that loop are wrapped.
Each wrapper asks a context variable whose code is calling. For all other code it only passes the call on.
"""

import asyncio
import concurrent.futures
from collections.abc import Callable
from contextvars import Context as Variables
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

Thread: TypeAlias = concurrent.futures.Future[Any]
Fn: TypeAlias = Callable[..., object]
Args: TypeAlias = tuple[Any, ...]
MakeTask: TypeAlias = Callable[..., asyncio.Task[Any]]


@dataclass(slots=True)
class Callback:
    fn: Fn
    args: Args
    variables: Variables


class Watcher:
    """Observes what some code schedules. If a method returns None, the event loop schedules the work as usual."""

    pool: concurrent.futures.Executor | None = None  # in place of the loop's default executor

    def callback_is_ready(self, fn: Fn, args: Args, variables: Variables | None) -> asyncio.Handle | None:
        return None

    def timer_is_set(self, seconds: float, fn: Fn, args: Args, variables: Variables | None) -> Any:
        return None

    def make_task(self, coro: Any, options: dict[str, Any], usual: MakeTask) -> asyncio.Task[Any]:
        return usual(coro, **options)

    def thread_is_started(self, thread: Thread) -> asyncio.Future[Any]:
        return asyncio.wrap_future(thread)


current_watcher: Final[ContextVar[Watcher | None]] = ContextVar("watcher", default=None)


def watch_running_loop() -> None:
    loop = asyncio.get_running_loop()
    if isinstance(getattr(loop.call_soon, "__self__", None), _WatchedLoop):
        return
    watched = _WatchedLoop(loop)
    for name in ("call_soon", "call_later", "call_at", "create_task", "run_in_executor"):
        setattr(loop, name, getattr(watched, name))


def without_exiting(fn: Fn, *args: Any) -> None:
    """Call `fn` without letting an exit stop the event loop. Whoever awaits the asyncio task still gets the error."""
    try:
        fn(*args)
    except (SystemExit, KeyboardInterrupt):
        return


class _WatchedLoop:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._time = loop.time
        self._call_soon: Any = loop.call_soon
        self._call_later: Any = loop.call_later
        self._call_at: Any = loop.call_at
        self._create_task: Any = loop.create_task
        self._run_in_executor: Any = loop.run_in_executor

    def call_soon(self, callback: Fn, *args: Any, context: Variables | None = None) -> Any:
        watcher = current_watcher.get() if context is None else context.get(current_watcher)  # the busiest of them
        if watcher is None:
            return self._call_soon(callback, *args, context=context)
        handle = watcher.callback_is_ready(callback, args, context)
        return handle or self._call_soon(without_exiting, callback, *args, context=context)

    def call_later(self, delay: float, callback: Fn, *args: Any, context: Variables | None = None) -> Any:
        watcher = _watcher_in(context)
        timer = watcher and watcher.timer_is_set(delay, callback, args, context)
        return timer or self._call_later(delay, callback, *args, context=context)

    def call_at(self, when: float, callback: Fn, *args: Any, context: Variables | None = None) -> Any:
        watcher = _watcher_in(context)
        timer = watcher and watcher.timer_is_set(when - self._time(), callback, args, context)
        return timer or self._call_at(when, callback, *args, context=context)

    def create_task(self, coro: Any, **options: Any) -> Any:
        watcher = _watcher_in(options.get("context"))
        return watcher.make_task(coro, options, self._create_task) if watcher else self._create_task(coro, **options)

    def run_in_executor(self, executor: concurrent.futures.Executor | None, func: Any, *args: Any) -> Any:
        watcher = current_watcher.get()
        if watcher is None:
            return self._run_in_executor(executor, func, *args)
        executor = executor or watcher.pool
        if executor:
            return watcher.thread_is_started(executor.submit(func, *args))
        # The loop keeps its default executor to itself, and the future that it gives cannot tell when a thread ends.
        thread = Thread()
        self._run_in_executor(None, _fulfil, thread, func, args)
        return watcher.thread_is_started(thread)


def _watcher_in(variables: Variables | None) -> Watcher | None:
    return current_watcher.get() if variables is None else variables.get(current_watcher)


def _fulfil(thread: Thread, fn: Callable[..., Any], args: Args) -> None:
    if thread.set_running_or_notify_cancel():
        try:
            thread.set_result(fn(*args))
        except BaseException as error:
            thread.set_exception(error)
