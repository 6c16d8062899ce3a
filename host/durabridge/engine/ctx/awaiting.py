"""Notices a durable call that is made without `await`.

Python only warns of that, and the task would go on without the question or the action. An `async def` runs no code
when it is called, so each one is wrapped in a plain function that tells the task's `Function` of the new coroutine.
"""

import inspect
import sys
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, TypeVar, cast

from durabridge.engine.runs.function import Function
from durabridge.engine.runs.loop import current_watcher

Async = TypeVar("Async", bound=Callable[..., Awaitable[Any]])


def needs_await(fn: Async) -> Async:
    def call(*args: Any, **keywords: Any) -> Any:
        coroutine, watcher = fn(*args, **keywords), current_watcher.get()
        if isinstance(watcher, Function):
            watcher.expect_await(coroutine, fn.__name__)
        return coroutine

    # Frameworks ask `inspect.iscoroutinefunction` how to call a tool.
    if sys.version_info >= (3, 12):
        inspect.markcoroutinefunction(call)
    else:
        call.__code__ = call.__code__.replace(co_flags=call.__code__.co_flags | inspect.CO_COROUTINE)
    return cast(Async, wraps(fn)(call))
