"""Finds tasks across all owners, for an operator. It holds one batch of a scan at a time."""

import asyncio
import heapq
import json
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass

from durabridge.contract import AUTH_REQUIRED, LISTED_STATES, Identity, Query, State, Task, TaskKey
from durabridge.engine.task.header import UNFINISHED, Header, owner_of, to_header
from durabridge.stores import Damaged, Listed, Row, Selection, Store


@dataclass(frozen=True, slots=True)
class Filter:
    """What is left out matches every task."""

    states: Collection[State] = ()
    name: str | None = None
    tenant: str | None = None
    actor: str | None = None

    @property
    def listed_states(self) -> frozenset[str]:
        also = [AUTH_REQUIRED] if State.INPUT_REQUIRED in self.states else []
        return frozenset([*self.states, *also]) or LISTED_STATES

    @property
    def words(self) -> list[bytes]:
        """What a matching header must hold. Text that JSON may spell in another way is left out."""
        texts = (self.name, self.actor)
        return [it.encode() for it in texts if it and it.isascii() and json.dumps(it) == f'"{it}"']

    def matches(self, task: Task) -> bool:
        return (
            task.status.listed_state in self.listed_states
            and self.name in (None, task.manifest.name)
            and self.tenant in (None, task.owner.tenant_id)
            and self.actor in (None, task.owner.actor_id)
        )


async def newest(store: Store, wanted: Filter, limit: int) -> list[Header]:
    """By the time of their status."""
    if wanted.tenant and wanted.actor:
        return await _newest_of(Identity(wanted.tenant, wanted.actor), store, wanted, limit)
    best: list[Listed] = []
    async for batch in store.admin.scan(Selection("task", wanted.listed_states, wanted.tenant)):
        if len(best) == limit:  # a task is read only if it could be among them
            batch = [it for it in batch if it > best[-1]]
        if wanted.name or wanted.actor:
            headers = await _read(store, (it.key for it in batch), wanted.words)
            batch = [Listed(it.task.updated_at, it.task.key) for it in headers if wanted.matches(it.task)]
        best = heapq.nlargest(limit, [*best, *batch])
    found = [it for it in await _read(store, {it.key for it in best}) if wanted.matches(it.task)]
    return sorted(found, key=lambda it: (it.task.updated_at, it.task.key), reverse=True)


async def unfinished(store: Store) -> AsyncIterator[Header]:
    async for batch in store.admin.scan(Selection("task", UNFINISHED)):
        for header in await _read(store, (it.key for it in batch)):
            if not header.task.status.state.is_terminal:
                yield header


async def changed_between(store: Store, wanted: Filter, since: float, until: float) -> AsyncIterator[Header]:
    """By the time of their status, in any order, and perhaps twice."""
    async for batch in store.admin.scan(Selection("task", wanted.listed_states, wanted.tenant, wanted.actor)):
        for header in await _read(store, (it.key for it in batch if since <= it.updated_at <= until), wanted.words):
            if wanted.matches(header.task):
                yield header


async def _newest_of(owner: Identity, store: Store, wanted: Filter, limit: int) -> list[Header]:
    """One owner's tasks are indexed in order, so this stops as soon as it has enough."""
    found: list[Header] = []
    before = None
    while len(found) < limit:
        rows, _ = await store.list(owner_of(owner), Query(wanted.listed_states, before=before, limit=500))
        if not (headers := [to_header(row) for row in rows]):
            break
        found += [it for it in headers if wanted.matches(it.task)]
        before = (headers[-1].task.updated_at, headers[-1].task.key)
    return found[:limit]


async def _read(store: Store, keys: Iterable[TaskKey], words: Collection[bytes] = ()) -> list[Header]:
    """Parsing is most of the cost, so a header that lacks one of the `words` is passed over."""
    rows = await asyncio.gather(*(_unless_damaged(store, key) for key in keys))
    return [to_header(row) for row in rows if row and all(word in row.header for word in words)]


async def _unless_damaged(store: Store, key: TaskKey) -> Row | None:
    """The store logs such a row, which must not hide all the others."""
    try:
        return await store.get(key)
    except Damaged:
        return None
