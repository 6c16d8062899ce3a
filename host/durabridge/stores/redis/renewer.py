"""Renews leases on an event loop and connections of its own, since the process's loop may be blocked."""

import asyncio
import threading
from collections.abc import Collection

from durabridge.stores.redis import scripts
from durabridge.stores.redis.layout import Layout, stamp
from durabridge.stores.redis.topology import Topology
from durabridge.stores.redis.url import RedisUrl


class Renewer:
    def __init__(self, url: RedisUrl, layout: Layout) -> None:
        self._layout = layout
        self._topology = Topology(url, layout, logs=False)
        self._loop = asyncio.new_event_loop()
        self._lock = threading.Lock()

    def renew(self, leases: Collection[tuple[str, str]], until: float) -> None:
        with self._lock:
            self._loop.run_until_complete(self._renew(leases, stamp(until)))

    def close(self) -> None:
        with self._lock:
            self._loop.run_until_complete(self._topology.close())
            self._loop.close()

    async def _renew(self, leases: Collection[tuple[str, str]], until: str) -> None:
        async def one(key: str, lease: str) -> None:
            partition = self._layout.of(key)
            await self._topology.call(
                partition, *scripts.RENEW([partition.index, partition.row(key)], key, lease, until)
            )

        # This loop sleeps between renewals, so what it knew of the servers is old.
        await self._topology.refresh()
        for outcome in await asyncio.gather(*(one(*lease) for lease in leases), return_exceptions=True):
            if outcome:
                raise outcome
