"""`ctx.map`: a step for each item, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from durabridge.engine.ctx.names import scoped
from durabridge.engine.errors import StepFailed
from durabridge.engine.runs.run import Run
from durabridge.engine.values import printable


async def each(
    run: Run,
    name: str,
    step: Callable[[str, Any], Awaitable[Any]],
    items: Sequence[Any],
    *,
    concurrency: int,
    progress: str | None,
    return_exceptions: bool,
) -> list[Any]:
    if concurrency < 1:
        raise ValueError(f"concurrency must be at least 1, not {concurrency}.")
    if progress:
        progress.format(done=0, total=0)  # a wrong field should fail now, and not after the first item's work
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}
    remaining, done = enumerate(items), 0

    async def lane() -> None:
        nonlocal done
        for index, item in remaining:
            is_new = scoped(f"{name}[{index}]") not in run.ledger.calls
            if errors and is_new:
                return
            try:
                results[index] = await step(f"{name}[{index}]", item)
            except Exception as error:
                if return_exceptions and isinstance(error, StepFailed):
                    results[index] = error
                else:
                    errors[index] = error
            done += 1
            if progress and (is_new or done == len(items)):  # a replay must not seem to start again from nothing
                run.draft.report(printable(progress.format(done=done, total=len(items))))

    await asyncio.gather(*(lane() for _ in range(min(concurrency, len(items)))))
    if errors:
        raise errors[min(errors)]
    return results
