"""The `Admin` operations."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Final

from durabridge.stores.model import Commit, Finding, Listed, Origin, Selection
from durabridge.stores.redis import health, scripts
from durabridge.stores.redis.indexes import Indexes
from durabridge.stores.redis.layout import Layout, Partition
from durabridge.stores.redis.marks import Marks
from durabridge.stores.redis.reads import Reads
from durabridge.stores.redis.scrub import scrub
from durabridge.stores.redis.topology import Topology
from durabridge.stores.redis.url import RedisUrl

PROBE_SECONDS: Final = 1
"""A slot that moves faster than this leaves the store ready, since requests wait that out."""


@dataclass
class RedisAdmin:
    """`url` is as the user gave it, even where the store was opened without its checks."""

    url: RedisUrl
    layout: Layout
    topology: Topology
    marks: Marks
    reads: Reads
    indexes: Indexes
    count_others: Callable[[], Awaitable[int]]

    async def check_ready(self) -> None:
        async def probe(partition: Partition) -> None:
            command = scripts.PROBE([partition.index, partition.key("probe")])
            await self.topology.call(partition, *command, patience=PROBE_SECONDS)

        await asyncio.gather(self.marks.check(), *map(probe, self.layout.partitions))

    async def count(self, state: str) -> int:
        return await self.indexes.count(state)

    def scan(self, selection: Selection) -> AsyncIterator[Sequence[Listed]]:
        return self.indexes.scan(selection)

    async def dump(self, key: str) -> tuple[Commit, Origin]:
        return await self.reads.dump(key)

    async def other_processes(self) -> int:
        return await self.count_others()

    async def scrub(self) -> str:
        await self.topology.refresh()
        return await scrub(self.url, self.topology.shards)

    async def examine(self) -> Sequence[Finding]:
        await self.topology.refresh()
        return await health.examine(self.url, self.topology.shards)
