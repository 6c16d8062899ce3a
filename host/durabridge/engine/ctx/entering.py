"""Who is making a `ctx` call, the task's function or one of its steps, and whether it may."""

import asyncio
from collections.abc import Awaitable, Coroutine, Generator
from typing import Any, Final, TypeVar

from durabridge.engine.runs.attempts import Attempt, current_attempt
from durabridge.engine.runs.loop import current_watcher
from durabridge.engine.runs.run import Run
from durabridge.logs import logger

T = TypeVar("T")

IN_NESTED_STEPS: Final = ("step", "map", "action", "approve", "ask")


async def enter(run: Run) -> Attempt | None:
    """Begin a call that works both inside and outside steps. Return the attempt that it is made in, if any."""
    attempt = current_attempt.get()
    if attempt is None or attempt.task.key != run.ledger.key:
        await run.function.enter()
        return None
    attempt.calls += 1
    if attempt.calls % 256 == 0:  # a loop of writes never waits, so let other tasks run
        await asyncio.sleep(0)
    if attempt.passage.closed:
        raise RuntimeError(f"Step {attempt.name!r} is over, and something that it started still uses ctx.")
    return attempt


async def admit(run: Run, method: str) -> None:
    """Begin a call that makes a record, or raise if it is not allowed here."""
    attempt, function = current_attempt.get(), run.function
    if attempt and attempt.task.key == run.ledger.key:
        _check_inside(run, attempt, method)
        await enter(run)
        return
    if function.is_gone and method == "action" and run.ledger.header.task.status.state == "completed":
        logger.error("Task %s has completed, so the action of a branch that it never awaited is lost.", run.ledger.key)
    await function.admit()


def _check_inside(run: Run, attempt: Attempt, method: str) -> None:
    if not (attempt.nest and method in IN_NESTED_STEPS):
        can_nest = method in IN_NESTED_STEPS and attempt.kind == "step"
        raise RuntimeError(
            f"ctx.{method} was called inside step {attempt.name!r}, where a replay would not reach it. "
            f"Call it from the task's function{', or give that step nested=True' if can_nest else ''}."
        )
    if asyncio.get_running_loop() is not run.loop:
        raise RuntimeError(
            f"ctx.{method} was called on another event loop than the task's, inside step {attempt.name!r}. "
            "Send it to the task's loop with asyncio.run_coroutine_threadsafe."
        )


async def read(run: Run, reading: Coroutine[Any, Any, T]) -> T:
    """Get something from the store that is the same in every run."""
    return await (reading if current_attempt.get() else run.function.read(reading))


def from_any_thread(run: Run, name: str, call: Coroutine[Any, Any, None]) -> Awaitable[None]:
    """Return the call for awaiting if this is the run's event loop. From a thread, run it now and wait."""
    if asyncio._get_running_loop() is run.loop:
        if current_watcher.get() is run.function:
            run.function.expect_await(call, name)
        return call
    asyncio.run_coroutine_threadsafe(call, run.loop).result()
    return _Done()


class _Done(Coroutine[Any, Any, None]):
    """A coroutine that is over, and does not mind if nobody awaits it."""

    def send(self, value: Any) -> None:
        raise StopIteration

    def throw(self, error: Any, *_: Any) -> None:
        raise error

    def close(self) -> None:
        pass

    def __await__(self) -> Generator[Any, Any, None]:
        yield from ()
