"""Notices a store that has vanished: Redis was flushed, or came back empty.

Each partition's index holds a random mark, which a process learns when it opens the store. A new row is written only
where that mark still is. So nothing is admitted into what merely looks like the store, not even after another process
has made a new one in its place. Admissions resume if the data comes back.
"""

import asyncio
import secrets
from typing import Final

from durabridge.contract import Unavailable
from durabridge.logs import logger
from durabridge.stores.redis import scripts
from durabridge.stores.redis.layout import Layout, Partition
from durabridge.stores.redis.topology import Topology

VANISHED: Final = "The task store has lost its data, and takes no new tasks."


class Marks:
    def __init__(self, shown: str, layout: Layout, topology: Topology) -> None:
        self._shown = shown
        self._layout = layout
        self._topology = topology
        self._marks: dict[Partition, bytes] = {}
        self._has_vanished = False

    async def learn(self) -> None:
        async def one(partition: Partition) -> None:
            # Read first, so that a store still opens while Redis takes no writes.
            found = await self._topology.call(partition, "ZRANGE", partition.index, "[mark|", "(mark}", "BYLEX")
            making = scripts.MARK([partition.index], f"mark|{secrets.token_hex(8)}")
            self._marks[partition] = found[0] if found else await self._topology.call(partition, *making)

        await asyncio.gather(*map(one, self._layout.partitions))

    def of(self, partition: Partition) -> bytes:
        return self._marks.get(partition, b"")

    async def check(self) -> None:
        reads = (self._topology.call(it, "ZSCORE", it.index, mark) for it, mark in self._marks.items())
        if None in await asyncio.gather(*reads):
            raise self.vanished()
        if self._has_vanished:
            self._has_vanished = False
            logger.warning("The store %s has its data again.", self._shown)

    def vanished(self) -> Unavailable:
        if not self._has_vanished:
            self._has_vanished = True
            logger.error(
                "The store %s has vanished: Redis was flushed, or came back without its data. No task is admitted. "
                "Restore the data, or restart this process to go on without it.",
                self._shown,
            )
        return Unavailable(VANISHED)
