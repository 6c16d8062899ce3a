"""The dry run of retention."""

import asyncio
from collections import Counter

from durabridge.contract import LISTED_STATES, TaskKey
from durabridge.engine.operating.survey import unfinished
from durabridge.engine.task.header import UNFINISHED, to_header
from durabridge.engine.upkeep.retention import Fate, has_deliveries_left
from durabridge.stores import Selection, Store


async def forecast(store: Store, seconds: float) -> Counter[Fate]:
    """What `prune` would return. Nothing is written."""
    cutoff = store.now() - seconds
    going_on = {header.task.conversation_id async for header in unfinished(store)}

    async def fate_of(key: TaskKey) -> Fate | None:
        row = await store.get(key)
        if row is None or row.due_at is None or row.due_at >= cutoff:
            return None
        if row.kind == "upload":
            return "uploads"
        header = to_header(row)
        is_needed = header.task.conversation_id in going_on or await has_deliveries_left(store, header)
        return "kept" if is_needed else "tasks"

    fates = Counter[Fate]()
    for selection in (Selection("task", LISTED_STATES - UNFINISHED), Selection("upload")):
        async for found in store.admin.scan(selection):
            old = [it.key for it in found if it.updated_at < cutoff]
            fates.update(filter(None, await asyncio.gather(*map(fate_of, old))))
    return fates
