"""What a function's branches are waiting for, and what they hold meanwhile.

asyncio has no public way to ask what a task waits for, so this reads the attributes that anyio and debuggers
read. Whatever it does not recognise counts as still at work, which costs time and never a result.
"""

import asyncio
import dis
import gc
import inspect
import itertools
from collections.abc import Callable, Container, Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, Final

_PRIMITIVES: Final = ("asyncio.locks", "asyncio.queues")


class Rest(IntEnum):
    AT_WORK = 0  # or waiting for what the engine cannot see, such as a socket
    ON_LOCKS = 1  # on `ctx`, and on locks and queues that other tasks may share
    ON_CTX = 2


def rest_of(tasks: Iterable[asyncio.Future[Any]], ours: Container[asyncio.Future[Any]]) -> Rest:
    """What these tasks, and those that they await, are waiting for. Only the engine resolves the futures in `ours`."""
    rest, pending, seen = Rest.ON_CTX, list(tasks), set()
    while pending:
        future = pending.pop()
        if future.done() or future in ours or future in seen:
            continue
        if getattr(future, "_fut_waiter", None) in ours:  # the usual case, and a function may have thousands
            continue
        seen.add(future)
        if isinstance(future, asyncio.Task):
            frames = frames_of(future)
            innermost = frames[-1] if frames else None
            if innermost and innermost.f_globals.get("__name__") in _PRIMITIVES:
                rest = Rest.ON_LOCKS
                continue
            awaited = _awaited_by(future, innermost)
        else:
            awaited = getattr(future, "_children", ())  # gather
        if not awaited:
            return Rest.AT_WORK
        pending += awaited
    return rest


class AnyOf:
    """Tells whether a `question` holds for any asyncio task. It asks again only about tasks that have run since."""

    def __init__(self, question: Callable[[asyncio.Task[Any]], bool]) -> None:
        self._question = question
        self._noes: dict[asyncio.Task[Any], object] = {}  # with what each was waiting for

    def __call__(self, tasks: Iterable[asyncio.Task[Any]]) -> bool:
        earlier, self._noes = self._noes, {}
        for task in tasks:
            waiter = getattr(task, "_fut_waiter", None)
            if (waiter is None or earlier.get(task) is not waiter) and self._question(task):
                return True
            self._noes[task] = waiter
        return False


def has_cleanup(task: asyncio.Task[Any]) -> bool:
    """False only if cancelling the task can run none of the user's code, since none of it has a `try` or a `with`."""
    for awaitable in _chain(task):
        frame = getattr(awaitable, "cr_frame", None)
        if frame is None:
            return not type(awaitable).__name__.startswith("Future")
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(("asyncio.", "durabridge.")) and _handles_exceptions(frame.f_code):
            return True
    return False


def holds_a_lock(task: asyncio.Task[Any]) -> bool:
    """Whether the task is inside the `async with` of a lock or semaphore, whose exit is then on a frame's stack."""
    held = [it for awaitable in _chain(task) for it in gc.get_referents(awaitable)]
    for exit, following in itertools.pairwise([*held, None]):
        # From Python 3.14 on, the stack has the function and then its object, in place of a bound method.
        is_exit = (inspect.ismethod(exit) or inspect.isfunction(exit)) and exit.__name__ == "__aexit__"
        if is_exit and hasattr(getattr(exit, "__self__", following), "acquire"):
            return True
    return False


def frames_of(task: asyncio.Task[Any]) -> list[FrameType]:
    return [it.cr_frame for it in _chain(task) if getattr(it, "cr_frame", None)]


@lru_cache(1024)
def _handles_exceptions(code: CodeType) -> bool:
    return dis.opmap["PUSH_EXC_INFO"] in code.co_code[::2]


def _chain(task: asyncio.Task[Any]) -> Iterator[Any]:
    awaitable: Any = task.get_coro()
    while awaitable is not None:
        yield awaitable
        awaitable = getattr(awaitable, "cr_await", None)


def _awaited_by(task: asyncio.Task[Any], frame: FrameType | None) -> Iterable[asyncio.Future[Any]]:
    waiter = getattr(task, "_fut_waiter", None)
    if waiter is None or frame is None:
        return ()
    name = frame.f_code.co_qualname
    if name in ("TaskGroup.__aexit__", "TaskGroup._aexit"):
        return getattr(frame.f_locals["self"], "_tasks", ())
    if frame.f_globals.get("__name__") == "asyncio.tasks":
        if name == "_wait":
            return tuple(frame.f_locals["fs"])
        if name in ("wait_for", "_cancel_and_wait") and asyncio.isfuture(frame.f_locals["fut"]):
            return (frame.f_locals["fut"],)
    return (waiter,)
