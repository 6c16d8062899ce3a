"""Removes finished tasks and uploads once they are old enough, and the bytes of files that nothing holds.

Finished tasks and uploads are always in the due index, under the time when they ended, so a retention period that is
set later applies to them too. A conversation's turns all count as being as old as its last change, so that a
conversation in use does not lose its beginning.
"""

import asyncio
from collections import Counter
from dataclasses import replace
from typing import Final, Literal, TypeAlias

from durabridge.contract import LISTED_STATES, Query, Unavailable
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
"""What became of an old row: it was a task or an upload that was removed, or something still needs it."""


async def prune(store: Store, seconds: float, batch: int = BATCH, *, is_dry: bool = False) -> Counter[Fate]:
    """Remove what ended more than `seconds` ago, and count the outcomes. A dry run only counts."""
    cutoff = store.now() - seconds
    fates = Counter[Fate]()
    for queue in (ENDED_TASKS, UPLOADS):
        last = None
        while old := [it for it in await store.due(queue, batch, last) if it.due_at < cutoff]:
            outcomes = await asyncio.gather(*(_remove_if_old(store, it.key, cutoff, is_dry) for it in old))
            fates.update(filter(None, outcomes))
            last = old[-1]
    return fates


async def _has_errands_left(store: Store, header: Header) -> bool:
    """Whether a webhook, the task's parent, its accounts or its schedule still needs the task.

    If none does, that cannot change until the task's version does.
    """
    if header.task.tick and await admitting(store, owner_of(header.task.owner), header.task.tick):
        return True
    keys = [delivery_key(header.task.key, it.subscription) for it in header.subscribed]
    if header.task.lineage:
        parent = header.task.lineage[-1]
        start = StartChild(to="start", child=header.task.key)
        keys += [effect(header.task.key, REPORT).key, effect(parent, start).key, effect(parent, STOP).key]
    if header.spending:
        keys.append(settling(header.task.key).key)
    rows = [await store.get(key) for key in keys]
    return any(row and row.due_at is not None for row in rows)


async def _remove_if_old(store: Store, key: str, cutoff: float, is_dry: bool) -> Fate | None:
    row = await store.get(key)
    if row is None or row.due_at is None or row.due_at >= cutoff:  # another process prunes too
        return None
    blobs = Blobs(store)
    if row.kind == "upload":
        return "uploads" if is_dry or await blobs.remove_holder(key, row.version) else None
    header = to_header(row)
    last_used = row.due_at
    if header.task.turn_id:
        latest = await _latest_in_conversation(store, header, LISTED_STATES) or header
        last_used = latest.task.updated_at
    is_recent = last_used >= cutoff
    is_needed = is_recent or await _has_errands_left(store, header)
    # A task also stays while its conversation has an unfinished task, whose replay may read it again.
    if is_dry:
        return "kept" if is_needed or await _latest_in_conversation(store, header, UNFINISHED) else "tasks"
    if not is_needed and await blobs.remove_holder(key, row.version, UNFINISHED):
        return "tasks"
    return await _keep(store, header, since=last_used if is_recent else store.now())


async def _latest_in_conversation(store: Store, header: Header, states: frozenset[str]) -> Header | None:
    rows, _ = await store.list(owner_of(header.task.owner), Query(states, header.task.conversation_id, limit=1))
    return to_header(rows[0]) if rows else None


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
