"""Copies a stopped deployment from one store to another."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from typing import Final

from durabridge.contract import SetupError
from durabridge.stores.interface import Store
from durabridge.stores.model import ConversationTaken, Selection

AT_ONCE: Final = 16


async def copy_all(source: Store, target: Store, report: Callable[[int, int], None]) -> int:
    """Returns the number of rows. The source is only read, and a copy that was cut off can be run again."""
    for store, which in ((source, "source"), (target, "target")):
        if others := await store.admin.other_processes():
            raise SetupError(f"{others} other process(es) have the {which} open. Stop every server and worker first.")
    keys = [it.key async for batch in source.admin.scan(Selection()) for it in batch]
    if not keys:
        raise SetupError("The source has no tasks. Check its URL, and its prefix.")

    one_at_a_time = asyncio.Lock()

    async def copy(key: str) -> None:
        row = await source.get(key)
        async with nullcontext() if row and row.kind == "task" else one_at_a_time:  # another may hold a whole file
            await copy_row(key)

    async def copy_row(key: str) -> None:
        commit, origin = await source.admin.dump(key)
        try:
            await target.create(commit, origin)
        except ConversationTaken:
            raise SetupError(f"The conversation of task {key} has another owner in the target.") from None
        copied = await target.get(key)
        if copied is None or (copied.header, copied.version, copied.lease) != (
            commit.header,
            commit.version,
            commit.lease,
        ):
            raise SetupError(f"The target already holds another state of {key}. Migrate into an empty store.")

    for start in range(0, len(keys), AT_ONCE):
        for outcome in await asyncio.gather(*map(copy, keys[start : start + AT_ONCE]), return_exceptions=True):
            if outcome:
                raise outcome
        report(min(start + AT_ONCE, len(keys)), len(keys))
    return len(keys)
