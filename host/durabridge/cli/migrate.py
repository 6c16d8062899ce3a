"""`durabridge migrate`."""

import asyncio
from typing import Annotated

import typer

from durabridge.cli.operating import refusals
from durabridge.cli.progress import progress_bar
from durabridge.contract import SetupError, Unavailable
from durabridge.engine.operating.migration import check_source, copy_all
from durabridge.stores import Damaged, describe_store, observe_to_copy, open_store, upgrade_store
from durabridge.stores.encryption import keys_from


def migrate(
    source: Annotated[str, typer.Argument(metavar="FROM", help="The store's URL.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="The new store's URL.")],
    decrypt: Annotated[bool, typer.Option("--decrypt", help="Leave TO unencrypted, although a key is set.")] = False,
) -> None:
    """Copy a stopped deployment, whole, to another store."""

    async def copy() -> int:
        await upgrade_store(source)
        async with observe_to_copy(source) as old:
            total = await check_source(old)
            async with open_store(target, keys=keys) as new:
                with progress_bar("Copying") as show:
                    await copy_all(old, new, lambda done: show(done, total))
        return total

    with refusals():
        keys = () if decrypt else keys_from()[:1]
        if describe_store(source) == describe_store(target):
            raise SetupError("FROM and TO are the same store.")
        try:
            rows = asyncio.run(copy())
        except Damaged as error:
            raise SetupError(
                f"{error} Restore it from a backup, or if it is a task, remove it with `durabridge tasks erase "
                f"{error.key} --store {describe_store(source)}`. Then run the same command again to go on."
            ) from error
        except Unavailable as error:
            cause = error.__cause__ or error
            raise SetupError(f"A store failed ({cause}). Run the same command again to go on.") from error
    print(f"{describe_store(target)} now has all the tasks, files and webhooks of the source ({rows:,} rows).")
    if keys:
        print(f"The copy is encrypted, under the key {keys[0].id}. The source and its backups are as they were.")
    print("The source still has them too. Start nothing on it again, or its unfinished tasks would run twice.")
