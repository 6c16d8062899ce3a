"""Moves the slow stretches of a request off the event loop.

The SDK's dispatchers turn a request into protobuf, await our handler, and turn its reply into JSON, all in one
coroutine. Protobuf's converters are Python, and take seconds over a few megabytes. But those two stretches wait for
nothing, so any thread can run them. `movable` drives such a coroutine. After `await step_aside()` the coroutine goes
on in a thread, until `await step_back()` or its end. In between it must not touch the loop.

A small request never steps aside, and so never meets a thread.
"""

import asyncio
import threading
import types
from collections.abc import Callable, Coroutine, Generator, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any, Final, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_ASIDE: Final = object()
_BACK: Final = object()
_THREAD_NAME: Final = "durabridge-a2a-aside"

# Few, since each busy thread makes the loop wait longer for the interpreter.
_threads: Final = ThreadPoolExecutor(2, _THREAD_NAME)
_turns: Final = WeakValueDictionary[Hashable, asyncio.Lock]()


@types.coroutine
def step_aside() -> Generator[object, None, None]:
    if not _is_aside():
        yield _ASIDE


@types.coroutine
def step_back() -> Generator[object, None, None]:
    if _is_aside():
        yield _BACK


@types.coroutine
def movable(coroutine: Coroutine[Any, Any, T], owner: Hashable) -> Generator[Any, Any, T]:
    """Await a coroutine that may step aside. An owner has one thread at a time, so none can take them all."""
    context = copy_context()  # one for both threads, since a span must end in the context in which it began
    resume: Callable[[], Any] = partial(coroutine.send, None)
    while True:
        try:
            awaited = context.run(resume)
        except StopIteration as end:
            result: T = end.value
            return result
        if awaited is _ASIDE:
            awaited = yield from _in_thread(coroutine, context, owner).__await__()
            if isinstance(awaited, StopIteration):
                result = awaited.value
                return result
        resume = partial(coroutine.send, None)
        if awaited is not _BACK:
            try:
                yield awaited
            except BaseException as error:  # such as a cancel, which is meant for the coroutine
                resume = partial(coroutine.throw, error)


async def _in_thread(coroutine: Coroutine[Any, Any, Any], context: Context, owner: Hashable) -> object:
    """Returns `_BACK`, or the `StopIteration` that holds the coroutine's result."""

    def resume() -> object:
        try:
            return coroutine.send(None)
        except StopIteration as end:
            return end

    def end_turn(done: asyncio.Future[object]) -> None:
        turn.release()
        done.exception()  # nobody else asks for it, if the request was cancelled

    def cancel(_: object = None) -> None:
        """So that it lets go of what it holds. Its clean-up waits for nothing."""
        with suppress(asyncio.CancelledError, Exception):
            context.run(coroutine.throw, asyncio.CancelledError())

    loop = asyncio.get_running_loop()
    turn = _turns.setdefault((loop, owner), asyncio.Lock())
    running = None
    try:
        await turn.acquire()
        running = loop.run_in_executor(_threads, context.run, resume)
        running.add_done_callback(end_turn)
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        if running:  # a thread cannot be stopped, so a caller who hangs up keeps the turn until it is done
            running.add_done_callback(cancel)
        else:
            cancel()
        raise


def _is_aside() -> bool:
    return threading.current_thread().name.startswith(_THREAD_NAME)
