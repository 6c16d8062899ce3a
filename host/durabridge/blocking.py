"""For code that has no event loop, such as a Django view."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, ExitStack
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from anyio.from_thread import start_blocking_portal

T = TypeVar("T")
Reply = TypeVar("Reply")


def run_with_callback(
    loop: asyncio.AbstractEventLoop,
    work: Callable[[Callable[..., Awaitable[Reply]]], Coroutine[Any, Any, T]],
    callback: Callable[..., Reply],
) -> T:
    """Run `work` on another thread's loop, and wait. It is given an async `callback`, which runs on this thread."""
    calls: SimpleQueue[tuple[Future[Reply], tuple[Any, ...]] | None] = SimpleQueue()

    async def call_back(*arguments: Any) -> Reply:
        reply: Future[Reply] = Future()
        calls.put((reply, arguments))
        return await asyncio.wrap_future(reply)

    outcome = asyncio.run_coroutine_threadsafe(work(call_back), loop)
    outcome.add_done_callback(lambda _: calls.put(None))
    try:
        for reply, arguments in iter(calls.get, None):
            if reply.set_running_or_notify_cancel():
                try:
                    reply.set_result(callback(*arguments))
                except Exception as error:
                    reply.set_exception(error)
        return outcome.result()
    finally:
        outcome.cancel()


class Background(Generic[T]):
    """Enters an async context manager in a thread when it is first needed.

    It is never left, since asyncio can no longer use its threads by the time that `atexit` handlers run.
    """

    def __init__(self, make: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._by_process: dict[int, T] = {}  # a forked process has none of its parent's threads
        self._entered: list[ExitStack] = []

    def get(self) -> T:
        with self._lock:
            if os.getpid() not in self._by_process:
                self._by_process[os.getpid()] = self._enter()
            return self._by_process[os.getpid()]

    def _enter(self) -> T:
        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal())
            value = stack.enter_context(portal.wrap_async_context_manager(self._make()))
            self._entered.append(stack.pop_all())
        return value
