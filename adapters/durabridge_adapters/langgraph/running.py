"""Where in a graph some code is running, and the way from its sync code to the turn and back."""

import asyncio
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final, TypeVar

from langchain_core.runnables.config import run_in_executor

from durabridge import Identity, TaskError
from durabridge_adapters.agents import Turn, fingerprint
from durabridge_adapters.agents.wrapping import setting
from durabridge_adapters.langgraph.copies import copier_of

T = TypeVar("T")

_THREADS: Final = ThreadPoolExecutor(4096, "durabridge-graph")
"""A large pool: sync code blocks one thread on calls that need another, which would deadlock the loop's small one."""

_LOOP_PATIENCE: Final = 60


@dataclass(frozen=True, slots=True)
class Frame:
    turn: Turn
    loop: asyncio.AbstractEventLoop
    hears_graphs: bool  # a graph that starts here is the top one, or one of its nodes
    hears_models: bool = False
    is_in_code: bool = False  # a graph that starts here was called by a node or a tool
    needs_approval: bool = False  # the graph has `interrupt_before` on this node of tools
    is_blocking: bool = False  # the event loop waits for this code, so it cannot record anything
    last_resort: Any = None  # the model to which the others fall back
    twin_at_work: str | None = None  # the model or tool whose callbacks are about to be called
    approved: dict[tuple[str, str], Any] = field(default_factory=dict)  # arguments, by tool and call id
    results: dict[str, Any] = field(default_factory=dict)
    numbers: Counter[str] = field(default_factory=Counter)

    async def once(self, about: Any, call: Callable[[], Awaitable[T]]) -> T:
        """A node starts over when its `interrupt()` has an answer. The calls that it had made are not made again."""
        name = fingerprint(about)
        self.numbers[name] += 1
        name = f"{name}-{self.numbers[name]}"
        if name not in self.results:
            try:
                self.results[name] = await call(), None
            except Exception as error:
                self.results[name] = None, error
        result: T
        result, failure = self.results[name]
        if failure is not None:
            raise failure
        return result

    def wait_for(self, call: Coroutine[Any, Any, T]) -> T:
        """Makes a call from a thread. It gives up if an async node is blocking the event loop, which would be a
        deadlock.
        """
        is_alive = threading.Event()
        self.loop.call_soon_threadsafe(is_alive.set)
        if not is_alive.wait(_LOOP_PATIENCE):
            call.close()
            raise TaskError("One of the agent's async functions blocks the event loop. It should await its calls.")
        return self.turn.wait_for(call)


_frame: Final[ContextVar[Frame | None]] = ContextVar("frame", default=None)


def current_frame() -> Frame | None:
    return _frame.get()


def recording_frame(*, is_sync: bool) -> Frame | None:
    """None where a call cannot be recorded: outside a turn, or if the event loop is waiting for it."""
    frame = _frame.get()
    if frame is None or frame.is_blocking or (is_sync and asyncio._get_running_loop() is frame.loop):
        return None
    return frame


@dataclass(slots=True)
class TwinOwner:
    """Whose turn some twins were made for. The user's code may keep one for longer."""

    identity: Identity
    is_running: bool = True


def frame_of_twin(twin: Any, *, is_sync: bool) -> Frame | None:
    """The frame for a twin's call. Raises in a thread with no context, where the call would escape budgets and
    approvals.
    """
    owner: TwinOwner | None = getattr(copier_of(twin), "owner", None)
    if _frame.get() is None and owner and owner.is_running:
        raise TaskError(
            "The agent called a model or a tool in a thread that lacks its context variables. "
            "It should use batch(), or LangChain's ContextThreadPoolExecutor."
        )
    return recording_frame(is_sync=is_sync)


def within(frame: Frame, **changes: Any) -> AbstractContextManager[None]:
    return setting(_frame, replace(frame, **changes))


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    return await run_in_executor(_THREADS, partial(copy_context().run, function, *args, **kwargs))


class Blocking:
    """Marks a sync call that blocks the event loop, so that any threads it starts do not wait for that loop."""

    __slots__ = ()

    def invoke(self, *args: Any, **kwargs: Any) -> Any:
        return _noting_the_loop(partial(super().invoke, *args, **kwargs))  # type: ignore[misc]

    def batch(self, *args: Any, **kwargs: Any) -> Any:
        return _noting_the_loop(partial(super().batch, *args, **kwargs))  # type: ignore[misc]


def _noting_the_loop(call: Callable[[], T]) -> T:
    frame = _frame.get()
    if frame is None or recording_frame(is_sync=True):
        return call()
    with within(frame, is_blocking=True):
        return call()
