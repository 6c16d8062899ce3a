"""Tells whether every branch of a function waits on `ctx`, so that parking it loses nothing.

A branch that waits for a semaphore, a rate limiter or a socket would never get further if its run were parked.
asyncio has no public way to ask what a task waits for, so this reads the attributes that anyio and debuggers
read. Whatever it does not recognise counts as still at work, which costs a lease and never a result.
"""

import asyncio
from collections.abc import Container, Iterable
from typing import Any


def only_waits_for(task: asyncio.Task[Any], futures: Container[asyncio.Future[Any]]) -> bool:
    pending: list[asyncio.Future[Any]] = [task]
    seen = set()
    while pending:
        future = pending.pop()
        if future.done() or future in futures or future in seen:
            continue
        seen.add(future)
        if not (awaited := list(_awaited_by(future))):
            return False
        pending += awaited
    return True


def _awaited_by(future: asyncio.Future[Any]) -> Iterable[asyncio.Future[Any]]:
    if not isinstance(future, asyncio.Task):
        return getattr(future, "_children", ())  # gather
    waiter = getattr(future, "_fut_waiter", None)
    coroutine: Any = future.get_coro()
    while hasattr(getattr(coroutine, "cr_await", None), "cr_frame"):
        coroutine = coroutine.cr_await
    frame = getattr(coroutine, "cr_frame", None)
    if waiter is None or frame is None:
        return ()
    name, variables = frame.f_code.co_qualname, frame.f_locals
    if name in ("TaskGroup.__aexit__", "TaskGroup._aexit"):
        return getattr(variables["self"], "_tasks", ())
    if name == "_wait" and variables.get("timeout") is None:  # asyncio.wait
        return tuple(variables.get("fs", ()))
    return (waiter,)
