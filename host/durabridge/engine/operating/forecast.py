"""The dry run of retention."""

import asyncio
from collections import Counter

from durabridge.contract import LISTED_STATES, TaskKey
from durabridge.engine.header import outbox_key, to_header
from durabridge.engine.operating.survey import unfinished
from durabridge.engine.retention import Fate
from durabridge.stores import UNFINISHED, Store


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
