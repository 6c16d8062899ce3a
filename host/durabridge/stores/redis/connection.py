"""Commands on one of redis-py's connections, and the check of the server behind it."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Final

import hiredis
from redis.asyncio import cluster
from redis.asyncio.connection import Connection, SSLConnection
from redis.exceptions import RedisClusterException, RedisError, ResponseError

from durabridge.contract import SetupError
from durabridge.stores.redis.scripts import Command
from durabridge.stores.redis.url import Address, RedisUrl

PROTOCOL: Final = 2
TIMEOUT_SECONDS: Final = 4
FAILURES: Final = (RedisError, RedisClusterException, OSError, SetupError)
SAFE: Final = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}


def connect(url: RedisUrl, address: Address) -> Connection:
    """A bare connection never retries, and only the caller knows whether a command may run twice."""
    options: dict[str, Any] = {
        "host": address[0],
        "port": address[1],
        "db": url.db,
        "protocol": PROTOCOL,
        "socket_connect_timeout": TIMEOUT_SECONDS / 2,
        "socket_timeout": None,  # it would cost a task for each send and a timer for each reply: see `exchange`
        **url.login,
    }
    options |= url.tls or {}
    if hasattr(cluster, "ClusterParser"):  # in redis-py 5, only this one tells a redirection from other errors
        options["parser_class"] = cluster.ClusterParser
    return Connection(**options) if url.tls is None else SSLConnection(**options)


@asynccontextmanager
async def connected(url: RedisUrl, address: Address) -> AsyncIterator[Connection]:
    connection = connect(url, address)
    try:
        yield connection
    finally:
        await connection.disconnect(nowait=True)


async def send(connection: Connection, commands: Sequence[Command]) -> None:
    # redis-py's asyncio connections pack in Python, even beside hiredis, and that would be a tenth of a task's cost.
    await connection.send_packed_command(list(map(hiredis.pack_command, commands)))


async def exchange(connection: Connection, commands: Sequence[Command]) -> list[Any]:
    """Sends the commands as one pipeline and returns their replies. The reply to a refused command is its error.

    One timer covers the whole pipeline. It is put back while replies keep coming, so only silence makes it expire.
    """
    now = asyncio.get_running_loop().time
    started_at = now()
    replies: list[Any] = []
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS) as timer:
            await send(connection, commands)
            for _ in commands:
                if now() > started_at + TIMEOUT_SECONDS / 10:
                    started_at = now()
                    timer.reschedule(started_at + TIMEOUT_SECONDS)
                try:
                    replies.append(await connection.read_response())
                except ResponseError as error:
                    replies.append(error)
    except TimeoutError:  # redis-py has closed the connection, so no later command can get these replies
        raise RedisError(f"{name_of(connection)} was silent for {TIMEOUT_SECONDS} seconds.") from None
    return replies


async def ask(connection: Connection, *command: Any) -> Any:
    [reply] = await exchange(connection, [command])
    if isinstance(reply, Exception):
        raise reply
    return reply


async def read_info(connection: Connection, *sections: str) -> dict[str, str]:
    reply = await ask(connection, "INFO", *sections)
    return dict(line.split(":", 1) for line in reply.decode().splitlines() if ":" in line)


def name_of(connection: Connection) -> str:
    return f"Redis at {connection.host}:{connection.port}"


async def check_kind(connection: Connection, url: RedisUrl) -> None:
    where = name_of(connection)
    info = await read_info(connection, "server")
    if int(info["redis_version"].partition(".")[0]) < 7:
        raise SetupError(f"{where} is version {info['redis_version']}. durabridge needs 7.0 or newer, or Valkey.")
    if ("cluster" in (info.get("redis_mode"), info.get("server_mode"))) != (url.mode == "cluster"):
        raise SetupError(f"{where} is not what the URL says. Use redis+cluster:// for a Cluster, and only for one.")


async def why_unsafe(connection: Connection) -> str | None:
    """How the server could lose what it acknowledges, with the settings that would mend it."""
    [reply] = await exchange(connection, [("CONFIG", "GET", *SAFE)])
    words = [] if isinstance(reply, Exception) else [word.decode() for word in reply]
    found = dict(zip(words[::2], words[1::2], strict=True))
    wrong = [f"  {name} {value}" for name, value in SAFE.items() if found.get(name) != value]
    if not wrong:
        return None
    problem = "can lose writes that it has acknowledged" if found else "does not show its settings (CONFIG GET)"
    return "\n".join([f"{name_of(connection)} {problem}. Its configuration must have:", *wrong])
