"""`durabridge migrate`."""

import asyncio
from typing import Annotated

import typer

from durabridge.contract import SetupError, Unavailable
from durabridge.stores import describe_store, open_store
from durabridge.stores.migration import copy_all


def migrate(
    source: Annotated[str, typer.Argument(metavar="FROM", help="The store's URL.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="The new store's URL.")],
) -> None:
    """Copy a stopped deployment, whole, to another store."""
    from rich.progress import MofNCompleteColumn, Progress

    async def copy() -> int:
        async with open_store(source, create=False) as old, open_store(target) as new:
            with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
                bar = progress.add_task("Copying", total=None)
                return await copy_all(old, new, lambda done, total: progress.update(bar, completed=done, total=total))

    if describe_store(source) == describe_store(target):
        raise SetupError("FROM and TO are the same store.")
    try:
        rows = asyncio.run(copy())
    except Unavailable as error:
        raise SetupError(f"A store failed ({error.__cause__}). Run the same command again to go on.") from error
    print(f"Copied {rows:,} tasks, uploads and webhooks to {describe_store(target)}.")
    print("The source is unchanged. Start nothing on it again, or its unfinished tasks would run twice.")
