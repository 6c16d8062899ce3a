"""The turn that one of our capabilities is running in."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pydantic_ai.durable_exec import record_durable_unit

from durabridge_adapters.agents import Turn, current_turn

T = TypeVar("T")


def this_turn() -> Turn:
    turn = current_turn()
    if turn is None:
        raise RuntimeError("The agent made a call from a thread that was started without its context variables.")
    return turn


async def reported(record: Callable[[Any], Awaitable[T]], work: Callable[..., Awaitable[T]]) -> T:
    """Record the work, and tell the framework's telemetry whether it ran or was replayed."""
    has_run = False

    async def noted(*arguments: Any) -> T:
        nonlocal has_run
        has_run = True
        return await work(*arguments)

    try:
        return await record(noted)
    finally:
        record_durable_unit(executed=has_run)
