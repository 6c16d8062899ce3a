"""Removes finished tasks and uploads once they are old enough.

They always wait in the due index, from the time they ended, so a period that is set later applies to them too.
"""

import asyncio
from dataclasses import replace
from typing import Final

from durabridge.contract import TaskKey
from durabridge.engine.header import ENDED, Change, to_commit, to_header
from durabridge.stores import Store

BATCH: Final = 32


async def prune(store: Store, seconds: float) -> None:
    cutoff = store.now() - seconds

    async def was_old(key: TaskKey) -> bool:
        row = await store.get(key)
        if row is None or row.due_at is None or row.due_at >= cutoff:
            return False
        if not await store.remove(key, row.version) and row.header:
            # A webhook or a later turn of its conversation still needs it. It gets another period.
            header = to_header(row)
            commit = to_commit(Change(replace(header, version=header.version + 1)), before=header)
            await store.commit(replace(commit, due_at=store.now()))
        return True

    while (keys := await store.due(ENDED, BATCH)) and await was_old(keys[0]):
        await asyncio.gather(*map(was_old, keys[1:]))
