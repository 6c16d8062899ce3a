"""One connection to one primary. Whatever has queued up goes to it as one pipeline, and so shares one sync to disk."""

import asyncio
import contextvars
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Final

import redis
from redis.asyncio.connection import Connection, SSLConnection
from redis.exceptions import NoScriptError, RedisError, ResponseError

from durabridge.contract import SetupError
from durabridge.stores.redis import scripts
from durabridge.stores.redis.layout import Partition
from durabridge.stores.redis.scripts import Command
from durabridge.stores.redis_url import Address, RedisUrl

TIMEOUT_SECONDS: Final = 4
REPLICA_WAIT_MS: Final = 2000
IDLE_SECONDS: Final = 0.25
BATCH: Final = 512
SAFE: Final = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}


class NotReplicated(RedisError):
    """The commands ran, and a failover could still undo what they wrote or saw."""


# No retries, which is a bare connection's default: only the caller knows whether a command may run twice.
OPTIONS: Final[dict[str, Any]] = {
    "socket_timeout": TIMEOUT_SECONDS,
    "socket_connect_timeout": TIMEOUT_SECONDS / 2,
    "protocol": 2,
}


def connect(url: RedisUrl, address: Address) -> Connection:
    options: dict[str, Any] = {"host": address[0], "port": address[1], "db": url.db, **url.login, **OPTIONS}
    options |= url.tls or {}
    return Connection(**options) if url.tls is None else SSLConnection(**options)


async def send(connection: Connection, commands: Sequence[Command]) -> None:
    task = asyncio.current_task()
    assert task is not None
    cancels = task.cancelling()
    await connection.send_packed_command(connection.pack_commands(commands))
    # redis-py sends under `wait_for`, which on Python 3.11 swallows a cancel that comes as the send ends.
    if task.cancelling() > cancels:
        await connection.disconnect(nowait=True)  # or the next command would get this one's reply
        raise asyncio.CancelledError


async def exchange(connection: Connection, commands: Sequence[Command]) -> list[Any]:
    """The replies, with a refused command's error in its place."""
    await send(connection, commands)
    replies: list[Any] = []
    for _ in commands:
        try:
            replies.append(await connection.read_response())
        except ResponseError as error:
            replies.append(error)
    return replies


async def ask(connection: Connection, *command: Any) -> Any:
    [reply] = await exchange(connection, [command])
    if isinstance(reply, Exception):
        raise reply
    return reply


def read_info(reply: bytes) -> dict[str, str]:
    return dict(line.split(":", 1) for line in reply.decode().splitlines() if ":" in line)


async def check(connection: Connection, url: RedisUrl) -> None:
    """Refuse a server that could lose what it acknowledges."""
    where = f"Redis at {connection.host}:{connection.port}"
    info = read_info(await ask(connection, "INFO", "server"))
    if int(info["redis_version"].partition(".")[0]) < 7:
        raise SetupError(f"{where} is version {info['redis_version']}. durabridge needs 7.0 or newer, or Valkey.")
    if ("cluster" in (info.get("redis_mode"), info.get("server_mode"))) != (url.mode == "cluster"):
        raise SetupError(f"{where} is not what the URL says. Use redis+cluster:// for a Cluster, and only for one.")
    if not url.checks_durability:
        return
    [reply] = await exchange(connection, [("CONFIG", "GET", *SAFE)])
    found = (
        {}
        if isinstance(reply, Exception)
        else {k.decode(): v.decode() for k, v in zip(reply[::2], reply[1::2], strict=True)}
    )
    if wrong := [f"  {name} {value}" for name, value in SAFE.items() if found.get(name) != value]:
        problem = "can lose writes that it has acknowledged" if found else "does not show its settings (CONFIG GET)"
        raise SetupError(
            "\n".join([f"{where} {problem}. Its configuration must have:", *wrong])
            + "\nTo accept it as it is, add durability=unchecked to the store URL's options."
        )


class Node:
    """`replicas` is how many must have a batch before any of its replies is given out."""

    def __init__(self, url: RedisUrl, address: Address) -> None:
        self.replicas = 0
        self._url = url
        self._last_used = 0.0
        self._connection = connect(url, address)
        self._queued: list[tuple[Partition, Command, asyncio.Future[Any]]] = []
        self._sending: asyncio.Task[None] | None = None

    def submit(self, partition: Partition, command: Command) -> asyncio.Future[Any]:
        reply: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._queued.append((partition, command, reply))
        if self._sending is None or self._sending.done():
            # It serves every caller, so it must not count as the code of the task that happened to start it.
            self._sending = asyncio.create_task(self._send_queued(), context=contextvars.Context())
        return reply

    async def close(self) -> None:
        if self._sending:
            await asyncio.wait([self._sending])
        await self._connection.disconnect(nowait=True)

    async def _send_queued(self) -> None:
        while self._queued:
            batch, self._queued = self._queued[:BATCH], self._queued[BATCH:]
            if not (batch := [it for it in batch if not it[2].done()]):
                continue
            try:
                replies = await self._run(batch[0][0], [command for _, command, _ in batch])
            except Exception as error:
                await self._connection.disconnect(nowait=True)
                # Those behind would only wait out the same timeout again.
                batch, self._queued = batch + self._queued, []
                replies = [error] * len(batch)
            for (_, _, future), reply in zip(batch, replies, strict=True):
                if not future.done():
                    future.set_result(reply)

    async def _run(self, partition: Partition, commands: list[Command]) -> list[Any]:
        if self._connection.is_connected and time.monotonic() > self._last_used + IDLE_SECONDS:
            # A connection that the server closed meanwhile should fail no command.
            with suppress(redis.ConnectionError):
                await ask(self._connection, "PING")
        self._last_used = time.monotonic()
        if not self._connection.is_connected:  # it may be a new primary, or have restarted with other settings
            await check(self._connection, self._url)
            await self._load_scripts()
        replicas = self.replicas
        barrier = [scripts.BARRIER([partition.key("barrier")]), ("WAIT", replicas, REPLICA_WAIT_MS)] if replicas else []
        replies = await exchange(self._connection, commands + barrier)
        if any(isinstance(reply, NoScriptError) for reply in replies):
            await self._load_scripts()
        if not replicas:
            return replies
        *replies, wrote, acknowledged = replies
        if isinstance(wrote, Exception) or not isinstance(acknowledged, int) or acknowledged < replicas:
            cause = wrote if isinstance(wrote, Exception) else f"{acknowledged} of {replicas} replicas have it"
            return [it if isinstance(it, Exception) else NotReplicated(str(cause)) for it in replies]
        return replies

    async def _load_scripts(self) -> None:
        for script in scripts.ALL:
            await ask(self._connection, "SCRIPT", "LOAD", script.source)
