"""Work that goes on when its client hangs up."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from durabridge.contract import RequestError
from durabridge.logs import logger

T = TypeVar("T")


async def to_its_end(work: Coroutine[Any, Any, T]) -> T:
    """As `asyncio.shield`, which would log a traceback for a mere refusal or outage that nobody waits for any more."""
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        task.add_done_callback(_report_a_fault)
        raise
    return task.result()


def _report_a_fault(task: asyncio.Task[Any]) -> None:
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, RequestError):
        logger.error("A request failed after its client had gone.", exc_info=error)
