"""Listings, counts, scans and what is due, as ranges of each partition's index. `layout.py` has its entries."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Iterable
from typing import Any, Final, cast

from durabridge.contract import Query
from durabridge.stores.model import Due, Kind, Listed, Owner, Queue, Selection
from durabridge.stores.redis import scripts
from durabridge.stores.redis.layout import (
    EVERYONE,
    Layout,
    Partition,
    conversation_scope,
    inbox_scope,
    owner_scope,
    past,
    stamp,
    tenant_scope,
    unstamp,
)
from durabridge.stores.redis.topology import Topology

SCAN_BATCH: Final = 500


def tasks_in(scope: str, state: str) -> str:
    """What the entries of these tasks begin with."""
    return f"{scope}|task|{state}|"


class Indexes:
    def __init__(self, layout: Layout, topology: Topology) -> None:
        self._partitions = layout.partitions
        self._call = topology.call

    async def page(self, owner: Owner, query: Query) -> list[tuple[bytes, str]]:
        """The update stamps and the keys of the matching tasks, newest first."""

        async def read(partition: Partition, start: str, since: str) -> list[bytes]:
            before = f"({start}{stamp(query.before[0])}|{query.before[1]}" if query.before else past(start)
            entries = await self._range(partition, before, f"[{start}{since}", query.limit, "REV")
            return [entry[len(start) :] for entry in entries]

        reads = (read(it, start, since) for start, since in _ranges(owner, query) for it in self._partitions)
        newest = sorted((entry for found in await asyncio.gather(*reads) for entry in found), reverse=True)
        return [(at, key.decode()) for at, key in (entry.split(b"|", 1) for entry in newest[: query.limit])]

    async def total(self, owner: Owner, query: Query) -> int:
        return await self._count(_ranges(owner, query))

    async def count(self, state: str) -> int:
        return await self._count([(tasks_in(EVERYONE, state), "")])

    async def queues(self) -> dict[Queue, float]:
        heads = await _reachable(self._call(it, *scripts.QUEUES([it.index])) for it in self._partitions)
        latest_first = sorted((head.split(b"|", 5)[2:5] for head in heads), reverse=True)
        return {Queue(cast(Kind, kind.decode()), name.decode()): unstamp(at) for kind, name, at in latest_first}

    async def due(self, queue: Queue, now: float, limit: int, after: Due | None, owner: Owner | None) -> list[Due]:
        start = f"due|{EVERYONE if owner is None else owner_scope(owner)}|{queue.kind}|{queue.name}|"
        first = f"[{start}" if after is None else past(f"{start}{stamp(after.due_at)}|{after.key}\0")
        last = past(f"{start}{stamp(now)}|")
        entries = await _reachable(self._range(it, first, last, limit) for it in self._partitions)
        return [_due(entry[len(start) :]) for entry in sorted(entries)[:limit]]

    def scan(self, selection: Selection) -> AsyncIterator[list[Listed]]:
        return self._scan_by_time(selection) if selection.misses_none else self._scan_by_state(selection)

    async def _scan_by_time(self, selection: Selection) -> AsyncIterator[list[Listed]]:
        """Scans all the states together, oldest first. A row that changes moves ahead, so none is missed."""
        async for partition, scope in self._scopes_in(_scope_of(selection)):
            starts = [f"{scope}|{selection.kind}|{state}|" for state in selection.states or ()]
            after, is_more = "", True
            while is_more:
                ends = [end for start in starts for end in (f"({start}{after}", past(start))]
                entries = await self._call(partition, *scripts.RANGES([partition.index], SCAN_BATCH, *ends))
                oldest = sorted(entry.split(b"|", 4)[3:] for entry in entries)[:SCAN_BATCH]
                if oldest:
                    yield [Listed(unstamp(at), key.decode()) for at, key in oldest]
                    after = b"|".join(oldest[-1]).decode()
                is_more = len(oldest) == SCAN_BATCH

    async def _scopes_in(self, wanted: str) -> AsyncIterator[tuple[Partition, str]]:
        """The scopes that begin with `wanted`. A tenant has no entries of its own, only those of its owners."""
        for partition in self._partitions:
            first = f"[{wanted}"
            while entries := await self._range(partition, first, f"({wanted}}}", 1):
                scope = entries[0].partition(b"|")[0].decode()
                yield partition, scope
                first = past(f"{scope}|")

    async def _scan_by_state(self, selection: Selection) -> AsyncIterator[list[Listed]]:
        scope = _scope_of(selection)
        for partition in self._partitions:
            first = f"[{scope}"
            while entries := await self._range(partition, first, f"({scope}}}", SCAN_BATCH):
                rows = [entry.decode().split("|", 4) for entry in entries]
                batch = [
                    Listed(unstamp(at.encode()), key)
                    for _, kind, state, at, key in rows
                    if _selects(selection, kind, state)
                ]
                if batch:
                    yield batch
                last_scope, kind, state, _, _ = rows[-1]
                is_wanted = _selects(selection, kind, state)
                first = f"({entries[-1].decode()}" if is_wanted else past(f"{last_scope}|{kind}|{state}|")

    async def _range(self, partition: Partition, first: str, last: str, limit: int, *options: str) -> Any:
        return await self._call(partition, "ZRANGE", partition.index, first, last, "BYLEX", *options, "LIMIT", 0, limit)

    async def _count(self, ranges: Iterable[tuple[str, str]]) -> int:
        counts = (
            self._call(it, "ZLEXCOUNT", it.index, f"[{start}{since}", past(start))
            for start, since in ranges
            for it in self._partitions
        )
        return sum(await asyncio.gather(*counts))


def _ranges(owner: Owner, query: Query) -> list[tuple[str, str]]:
    """What each range's entries begin with, and its earliest stamp."""
    if query.inbox:
        return [(f"{inbox_scope(owner)}|", "")]
    conversation = query.conversation_id
    scope = owner_scope(owner) if conversation is None else conversation_scope(owner, conversation)
    return [(tasks_in(scope, state), stamp(query.updated_since)) for state in query.states]


def _scope_of(selection: Selection) -> str:
    if selection.tenant is None:
        return EVERYONE
    if selection.actor is None:
        return tenant_scope(selection.tenant)
    return owner_scope(Owner(selection.tenant, selection.actor))


def _selects(selection: Selection, kind: str, state: str) -> bool:
    return selection.kind in (None, kind) and (selection.states is None or state in selection.states)


def _due(entry: bytes) -> Due:
    at, _, rest = entry.partition(b"|")
    key, _, owner = rest.rpartition(b"\0")
    return Due(unstamp(at), key.decode(), Owner(*json.loads(owner)))


async def _reachable(reads: Iterable[Awaitable[list[bytes]]]) -> list[bytes]:
    """One shard that is down must not stop the work on the others."""
    outcomes = await asyncio.gather(*reads, return_exceptions=True)
    failures = [it for it in outcomes if isinstance(it, BaseException)]
    if len(failures) == len(outcomes):
        raise failures[0]
    return [entry for outcome in outcomes if not isinstance(outcome, BaseException) for entry in outcome]
