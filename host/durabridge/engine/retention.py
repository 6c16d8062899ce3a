"""Removes finished tasks and uploads once they are old enough.

They always wait in the due index, from the time they ended, so a period that is set later applies to them too.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Final, Literal, TypeAlias

from durabridge.contract import LISTED_STATES, TaskKey
from durabridge.engine.header import ENDED, Change, outbox_key, to_commit, to_header
from durabridge.engine.survey import unfinished
from durabridge.stores import UNFINISHED, Store

BATCH: Final = 32

Fate: TypeAlias = Literal["tasks", "uploads", "kept"]
"""Removed as a task or as an upload, or old enough and kept, since a webhook or a later turn still needs it."""


async def prune(store: Store, seconds: float, batch: int = BATCH) -> Counter[Fate]:
    cutoff, fates = store.now() - seconds, Counter[Fate]()

    async def was_old(key: TaskKey) -> bool:
        row = await store.get(key)
        if row is None:  # another process prunes too
            return True
        if row.due_at is None or row.due_at >= cutoff:
            return False
        if await store.remove(key, row.version):
            fates["tasks" if row.header else "uploads"] += 1
        elif row.header:  # it gets another period
            header = to_header(row)
            commit = to_commit(Change(replace(header, version=header.version + 1)), before=header)
            if await store.commit(replace(commit, due_at=store.now())):
                fates["kept"] += 1
        return True

    before: Sequence[TaskKey] = ()
    while (keys := await store.due(ENDED, batch)) and keys != before and await was_old(keys[0]):
        await asyncio.gather(*map(was_old, keys[1:]))
        before = keys
    return fates


async def forecast(store: Store, seconds: float) -> Counter[Fate]:
    """What `prune` would return. Nothing is written."""
    cutoff = store.now() - seconds
    going_on = {header.task.conversation_id async for header in unfinished(store)}

    async def fate_of(key: TaskKey) -> Fate | None:
        row = await store.get(key)
        if row is None or row.due_at is None or row.due_at >= cutoff:
            return None
        if not row.header:
            return "uploads"
        header = to_header(row)
        webhooks = [await store.get(outbox_key(key, it.subscription)) for it in header.subscribed]
        is_needed = header.task.conversation_id in going_on or any(it and it.due_at is not None for it in webhooks)
        return "kept" if is_needed else "tasks"

    fates = Counter[Fate]()
    async for found in store.scan(LISTED_STATES - UNFINISHED | {"upload"}):
        fates.update(filter(None, await asyncio.gather(*(fate_of(it.key) for it in found if it.updated_at < cutoff))))
    return fates
