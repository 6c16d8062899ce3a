"""Helpers that our capabilities share."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pydantic_ai.durable_exec import record_durable_unit

T = TypeVar("T")


def leaves_of(tree: Any) -> list[Any]:
    """All the parts of a toolset or of a capability."""
    leaves: list[Any] = []
    tree.apply(leaves.append)
    return leaves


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
