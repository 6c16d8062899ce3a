"""A `Query` as ranges of the `listed` sorted sets."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterator
from typing import Final

from durabridge.contract import Query, TaskKey
from durabridge.stores.interface import Listed
from durabridge.stores.redis.layout import Layout, hashed, stamp, unstamp
from durabridge.stores.redis.topology import Topology

SCAN_BATCH: Final = 500


def scope_of(owner: str, conversation: str | None = None) -> str:
    return hashed(owner) if conversation is None else f"in{hashed(owner, conversation)}"


def inbox_of(owner: str) -> str:
    return f"{hashed(owner)}|inbox"


async def page(topology: Topology, layout: Layout, owner: str, query: Query) -> list[tuple[bytes, TaskKey]]:
    """The stamps and the keys, newest first."""
    before = f"{stamp(query.before[0])}|{query.before[1]}" if query.before else "}"
    reads = (
        topology.call(
            it,
            "ZRANGE",
            it.key("listed"),
            f"({start}{before}",
            f"[{start}{since}",
            "BYLEX",
            "REV",
            "LIMIT",
            0,
            query.limit,
        )
        for it in layout.partitions
        for start, since in _ranges(owner, query)
    )
    entries = [entry.split(b"|", 3)[2:] for found in await asyncio.gather(*reads) for entry in found]
    return [(at, key.decode()) for at, key in sorted(entries, reverse=True)[: query.limit]]


async def total(topology: Topology, layout: Layout, owner: str, query: Query) -> int:
    counts = (
        topology.call(it, "ZLEXCOUNT", it.key("listed"), f"[{start}{since}", f"({start}}}")
        for it in layout.partitions
        for start, since in _ranges(owner, query)
    )
    return sum(await asyncio.gather(*counts))


async def count_blocked(topology: Topology, layout: Layout) -> int:
    counts = (topology.call(it, "ZLEXCOUNT", it.key("listed"), "[stuck|", "(stuck}") for it in layout.partitions)
    return sum(await asyncio.gather(*counts))


async def scan(topology: Topology, layout: Layout, states: Collection[str]) -> AsyncIterator[list[Listed]]:
    wanted = {state.encode() for state in states}
    for partition in layout.partitions:
        before = b"g"
        while entries := await topology.call(
            partition, "ZRANGE", partition.key("listed"), b"(" + before, "[0", "BYLEX", "REV", "LIMIT", 0, SCAN_BATCH
        ):
            fields = [entry.split(b"|", 3) for entry in entries]
            if batch := [Listed(unstamp(at), key.decode()) for _, state, at, key in fields if state in wanted]:
                yield batch
            scope, state = fields[-1][:2]
            before = entries[-1] if state in wanted else b"%s|%s|" % (scope, state)  # past the rest of that state


def _ranges(owner: str, query: Query) -> Iterator[tuple[str, str]]:
    if query.inbox:
        yield f"{inbox_of(owner)}|", ""
    else:
        scope = scope_of(owner, query.conversation_id)
        yield from ((f"{scope}|{state}|", stamp(query.updated_since)) for state in query.states)
