"""Removes finished tasks and uploads once they are old enough, and the bytes of files that nothing holds.

They always wait in the due index, from the time they ended, so a period that is set later applies to them too.
The turns of a conversational task are as old as their conversation's last change, so that it keeps its beginning.
"""

import asyncio
from collections import Counter
from dataclasses import replace
from typing import Final, Literal, TypeAlias

from durabridge.contract import Query, Unavailable
from durabridge.engine.budgets.model import settling
from durabridge.engine.family.records import REPORT, STOP, StartChild, effect
from durabridge.engine.files.blobs import Blobs
from durabridge.engine.schedules.rows import admitting
from durabridge.engine.task.header import UNFINISHED, Change, Header, delivery_key, owner_of, to_commit, to_header
from durabridge.engine.task.queues import ENDED_TASKS, UPLOADS
from durabridge.logs import logger
from durabridge.stores import Store

BATCH: Final = 32
SWEEP_SECONDS: Final = 60

Fate: TypeAlias = Literal["tasks", "uploads", "kept"]
"""Removed as a task or as an upload, or old enough and kept, since a webhook or a later turn still needs it."""


async def prune(store: Store, seconds: float, batch: int = BATCH) -> Counter[Fate]:
    cutoff, fates = store.now() - seconds, Counter[Fate | None]()
    for queue in (ENDED_TASKS, UPLOADS):
        last = None
        while old := [it for it in await store.due(queue, batch, last) if it.due_at < cutoff]:
            fates.update(await asyncio.gather(*(_remove_if_old(store, it.key, cutoff) for it in old)))
            last = old[-1]
    return Counter({fate: count for fate, count in fates.items() if fate})


async def has_deliveries_left(store: Store, header: Header) -> bool:
    """Whether the task still owes something to a webhook, its parent, its accounts or its schedule.

    If not, it cannot come to owe anything before its version changes.
    """
    if header.task.tick and await admitting(store, owner_of(header.task.owner), header.task.tick):
        return True
    keys = [delivery_key(header.task.key, it.subscription) for it in header.subscribed]
    if header.task.lineage:
        parent, start = header.task.lineage[-1], StartChild(to="start", child=header.task.key)
        keys += [effect(header.task.key, REPORT).key, effect(parent, start).key, effect(parent, STOP).key]
    if header.spending:
        keys.append(settling(header.task.key).key)
    rows = [await store.get(key) for key in keys]
    return any(row and row.due_at is not None for row in rows)


async def _remove_if_old(store: Store, key: str, cutoff: float) -> Fate | None:
    row = await store.get(key)
    if row is None or row.due_at is None or row.due_at >= cutoff:  # another process prunes too
        return None
    blobs = Blobs(store)
    if row.kind == "upload":
        return "uploads" if await blobs.remove_holder(key, row.version) else None
    header = to_header(row)
    last_used = await _last_change_of_conversation(store, header) if header.task.turn_id else row.due_at
    if last_used >= cutoff:
        return await _keep(store, header, since=last_used)
    # An unfinished turn may read this one again in a replay.
    if not await has_deliveries_left(store, header) and await blobs.remove_holder(key, row.version, UNFINISHED):
        return "tasks"
    return await _keep(store, header, since=store.now())


async def _last_change_of_conversation(store: Store, header: Header) -> float:
    rows, _ = await store.list(owner_of(header.task.owner), Query(conversation_id=header.task.conversation_id, limit=1))
    return (to_header(rows[0]) if rows else header).task.updated_at


async def _keep(store: Store, header: Header, since: float) -> Fate | None:
    """Keep a task for another retention period, counted from `since`."""
    commit = to_commit(Change(replace(header, version=header.version + 1)), before=header)
    return "kept" if await store.commit(replace(commit, due_at=since)) else None


async def keep_sweeping(store: Store) -> None:
    """Remove files that nothing holds, once a minute. This runs even when no retention period is set."""
    while True:
        try:
            await Blobs(store).sweep()
        except Unavailable:  # the worker reports an outage
            pass
        except Exception:
            logger.exception("The engine failed while removing unused files.")
        await asyncio.sleep(SWEEP_SECONDS)
