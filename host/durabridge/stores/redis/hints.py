"""How Redis tells a process that a row has changed, or that there is work to do.

Both kinds of message may be lost. A lost change is found by reading the watched rows' versions every few seconds,
and a lost wake by polling the index of what is due.
"""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, Final

from redis.asyncio.connection import Connection
from redis.exceptions import ResponseError

from durabridge.contract import Unavailable
from durabridge.stores.redis.connection import FAILURES, TIMEOUT_SECONDS, ask, connect, connected, send
from durabridge.stores.redis.layout import Layout
from durabridge.stores.redis.topology import Topology
from durabridge.stores.redis.url import RedisUrl
from durabridge.stores.watchers import Watchers

GROUP: Final = "workers"
QUIET_SECONDS: Final = 3
RECONNECT_SECONDS: Final = 0.5


class RedisHints:
    """Wakes go through a stream with one consumer group, so that each reaches one worker."""

    poll_seconds = 1.0

    def __init__(self, url: RedisUrl, layout: Layout, topology: Topology) -> None:
        self.watchers = Watchers()
        self.changes = Changes(url, layout, topology, self.watchers)
        self._url = url
        self._layout = layout
        self._topology = topology
        self._consumer = secrets.token_hex(8)
        self._connection: Connection | None = None

    def watch(self, key: str, hint: Callable[[int], None]) -> AbstractContextManager[None]:
        return self.watchers.watch(key, hint)

    async def wake(self, key: str) -> None:
        await self._topology.call(self._layout.home, "XADD", self._layout.wakes, "MAXLEN", "~", 1000, "*", "key", key)

    async def wakes(self, limit: int) -> Sequence[str]:
        try:
            reply = await self._read(limit)
        except FAILURES:
            await self._disconnect()
            await asyncio.sleep(RECONNECT_SECONDS)
            return ()
        return [fields[1].decode() for _, entries in reply or () for _, fields in entries]

    async def close(self) -> None:
        if self._connection:
            with suppress(*FAILURES):
                await ask(self._connection, "XGROUP", "DELCONSUMER", self._layout.wakes, GROUP, self._consumer)
        await self._disconnect()

    async def _read(self, limit: int) -> Any:
        stream = self._layout.wakes
        address = self._topology.primary_of(self._layout.home)
        if self._connection is None or (self._connection.host, self._connection.port) != address:
            await self._disconnect()
            self._connection = connect(self._url, address)
            with suppress(ResponseError):  # it is there already
                await ask(self._connection, "XGROUP", "CREATE", stream, GROUP, "$", "MKSTREAM")
        # Not acknowledged, because a wake that is lost with its worker is still in the due index.
        options = ("COUNT", limit, "BLOCK", QUIET_SECONDS * 1000, "NOACK", "STREAMS", stream, ">")
        return await ask(self._connection, "XREADGROUP", "GROUP", GROUP, self._consumer, *options)

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)


class Changes:
    """One subscription for the whole process."""

    def __init__(self, url: RedisUrl, layout: Layout, topology: Topology, watchers: Watchers) -> None:
        self._url = url
        self._layout = layout
        self._topology = topology
        self._watchers = watchers
        self._subscribed = asyncio.Event()

    async def hear(self) -> None:
        while True:
            try:
                await self._listen()
            except FAILURES:
                await asyncio.sleep(RECONNECT_SECONDS)

    async def catch_up(self) -> None:
        """Reads whatever the subscription may have missed."""

        async def one(key: str) -> None:
            partition = self._layout.of(key)
            with suppress(Unavailable):
                version = await self._topology.call(partition, "HGET", partition.row(key), "version")
                self._watchers.hint(key, int(version or 0))

        await asyncio.gather(*map(one, self._watchers.keys()))

    async def other_listeners(self) -> int:
        """Waits until this process has subscribed, because the count is then exactly one too high."""
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await self._subscribed.wait()
        except TimeoutError as error:
            raise Unavailable from error
        return max(0, await self.listeners() - 1)

    async def listeners(self) -> int:
        return await self._topology.subscribers(self._layout.changes)

    async def _listen(self) -> None:
        """Returns if the primary changes or stops answering, so that `hear` subscribes again."""
        address = self._topology.primary_of(self._layout.home)
        async with connected(self._url, address) as connection:
            await ask(connection, "SUBSCRIBE", self._layout.changes)
            self._subscribed.set()
            try:
                await self.catch_up()
                is_alive = True
                while is_alive and address == self._topology.primary_of(self._layout.home):
                    is_alive = await self._listen_a_while(connection)
            finally:
                self._subscribed.clear()

    async def _listen_a_while(self, connection: Connection) -> bool:
        """Sends a ping, and passes on changes for a few seconds. Returns whether anything came, even the pong."""
        has_heard = False
        with suppress(TimeoutError):
            async with asyncio.timeout(QUIET_SECONDS):
                await send(connection, [("PING",)])
                while True:
                    message: Any = await connection.read_response(disconnect_on_error=False)
                    has_heard = True
                    if message[0] == b"message":
                        key, _, version = message[2].decode().rpartition(" ")
                        self._watchers.hint(key, int(version))
        return has_heard
