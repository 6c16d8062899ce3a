"""Sends each command to the primary of its partition, at most once.

redis-py finds the servers (`discovery.py`), every few seconds and after a failure. What is left here is to send a
command again only when Redis has said that it did not run, and to follow a redirection on a connection of `node.py`.
"""

import asyncio
import contextvars
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final

from redis.exceptions import (
    AskError,
    ClusterDownError,
    MovedError,
    NoScriptError,
    OutOfMemoryError,
    ReadOnlyError,
    RedisError,
    TryAgainError,
)

from durabridge.contract import SetupError, Unavailable
from durabridge.stores.redis.connection import FAILURES, TIMEOUT_SECONDS, check_kind, connected, why_unsafe
from durabridge.stores.redis.discovery import Shard, discovery_for
from durabridge.stores.redis.layout import Layout, Partition
from durabridge.stores.redis.node import Node, Unsafe
from durabridge.stores.redis.scripts import Command
from durabridge.stores.redis.torn_writes import why_cannot_leave_log
from durabridge.stores.redis.url import Address, RedisUrl

FRESH_SECONDS: Final = 3
RETRY_SECONDS: Final = 0.25

# The command did not run, and soon can: a slot is moving (MOVED is a kind of ASK), or a failover is under way.
_NOT_YET: Final = (AskError, TryAgainError, ClusterDownError, ReadOnlyError, NoScriptError)


class Topology:
    def __init__(self, url: RedisUrl, layout: Layout, logs: bool = True) -> None:
        self._url = url
        self._layout = layout
        self._logs = logs
        self._discovery = discovery_for(url, layout)
        self._shards: Mapping[Partition, Shard] = {}
        self._nodes: dict[Address, Node] = {}
        self._floor = url.min_replicas
        self._refreshed_at = 0.0
        self._is_in_doubt = False
        self._is_closed = False
        self._refreshing: asyncio.Task[None] | None = None

    @property
    def shards(self) -> list[Shard]:
        return list({it.primary: it for it in self._shards.values()}.values())

    async def start(self) -> None:
        """Checks the replicas too, so that a wrong setting is found now and not at a failover."""
        await self._refresh()
        for shard in self.shards:
            await self._check(shard.primary)
            for replica in shard.replicas:
                with suppress(RedisError, OSError):
                    await self._check(replica)

    async def close(self) -> None:
        self._is_closed = True
        if self._refreshing:
            self._refreshing.cancel()
            await asyncio.wait([self._refreshing])
        for node in list(self._nodes.values()):
            await node.close()
        await self._discovery.close()

    def primary_of(self, partition: Partition) -> Address:
        if partition not in self._shards:
            raise ClusterDownError("No node serves this partition.")
        return self._shards[partition].primary

    async def call(self, partition: Partition, *command: Any, patience: float = TIMEOUT_SECONDS) -> Any:
        """Runs a command at most once. Any failure is `Unavailable`, within a few seconds."""
        give_up_at = time.monotonic() + patience
        pause = 0.01
        while True:
            reply = await self._send(partition, command)
            if not isinstance(reply, Exception):
                return reply
            if isinstance(reply, OutOfMemoryError):
                raise Unavailable("The task store is full. Try again later.") from reply
            if not isinstance(reply, TryAgainError | NoScriptError | Unsafe):
                self._is_in_doubt = True
            if not isinstance(reply, _NOT_YET) or time.monotonic() > give_up_at:
                raise Unavailable from reply
            await asyncio.sleep(pause)
            pause = min(2 * pause, 0.2)

    async def subscribers(self, channel: str) -> int:
        """Asks every primary, because each node of a Cluster counts only its own subscribers."""
        asked = (self._node(it.primary).submit(("PUBSUB", "NUMSUB", channel)) for it in self.shards)
        replies = await asyncio.gather(*asked)
        for reply in replies:
            if isinstance(reply, Exception):
                raise Unavailable from reply
        return sum(int(count) for _, count in replies)

    async def refresh(self) -> None:
        await asyncio.shield(self._begin_refresh())

    async def _check(self, address: Address) -> None:
        async with connected(self._url, address) as connection:
            await check_kind(connection, self._url)
            if not self._url.checks_durability:
                return
            problem = await why_unsafe(connection) or await why_cannot_leave_log(connection)
        if problem:
            raise SetupError(f"{problem}\nTo accept it as it is, add durability=unchecked to the store URL's options.")

    async def _send(self, partition: Partition, command: Command) -> Any:
        if self._is_closed:  # A failed `gather` may have left this call running, and it must not connect again.
            return RedisError("The store is closed.")
        if time.monotonic() > self._refreshed_at + (RETRY_SECONDS if self._is_in_doubt else FRESH_SECONDS):
            self._begin_refresh()
        try:
            host, port = self.primary_of(partition)
        except ClusterDownError as error:
            return error
        reply = await self._node((host, port)).submit(command)
        if self._is_closed or not isinstance(reply, AskError):
            return reply
        has_moved = isinstance(reply, MovedError)
        self._is_in_doubt |= has_moved
        return await self._node((reply.host or host, reply.port)).submit(command, is_asking=not has_moved)

    def _node(self, address: Address) -> Node:
        if address not in self._nodes:
            self._nodes[address] = Node(self._url, self._layout, address, self._logs)
            self._nodes[address].floor = self._floor or 0
        return self._nodes[address]

    def _begin_refresh(self) -> asyncio.Task[None]:
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.create_task(self._try_refresh(), context=contextvars.Context())
        return self._refreshing

    async def _try_refresh(self) -> None:
        try:
            await self._refresh()
        except FAILURES:  # the primary that we know may still be there
            self._refreshed_at, self._is_in_doubt = time.monotonic(), True

    async def _refresh(self) -> None:
        self._shards = await self._discovery.shards()
        self._refreshed_at, self._is_in_doubt = time.monotonic(), False
        if self._floor is None and self._shards:
            # A primary that is cut off sees no replicas, and must not acknowledge what its successor will never have.
            can_fail_over = self._url.mode == "sentinel" or all(it.replicas for it in self.shards)
            self._floor = int(can_fail_over and self._url.checks_durability)
        for shard in self.shards:
            self._node(shard.primary).promotable = shard.replicas
