"""Has Redis write its files anew, since they hold removed rows until then."""

import asyncio
from typing import Final

from redis.asyncio.connection import Connection
from redis.exceptions import RedisError

from durabridge.stores.redis.connection import FAILURES, ask, connected, exchange, read_info
from durabridge.stores.redis.discovery import Shard
from durabridge.stores.redis.replicas import replicas_in
from durabridge.stores.redis.url import Address, RedisUrl

PATIENCE_SECONDS: Final = 600
_BUSY: Final = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")
_BEYOND_REACH: Final = "in backups, in freed memory and disk blocks, and on any replica that is away"


async def scrub(url: RedisUrl, shards: list[Shard]) -> str:
    failures = []
    # One server at a time, since a rewrite can double the memory that it uses.
    waiting = [address for shard in shards for address in (shard.primary, *shard.replicas)]
    for address in waiting:
        try:
            replicas = await _scrub_server(url, address)
        except FAILURES as error:
            failures.append(f"{address[0]}:{address[1]} ({str(error) or 'it took too long'})")
        else:
            if url.mode == "single":  # only their primary knows of them
                waiting += [it for it in replicas if it not in waiting]
    if failures:
        return (
            f"Removed data is still in the files of Redis at {', '.join(failures)} until it runs BGREWRITEAOF, and "
            f"BGSAVE if it keeps a snapshot; it may also be {_BEYOND_REACH}."
        )
    return f"Redis has rewritten its files, and removed data may be left only {_BEYOND_REACH}."


async def _scrub_server(url: RedisUrl, address: Address) -> list[Address]:
    """Returns its replicas."""
    async with connected(url, address) as connection, asyncio.timeout(PATIENCE_SECONDS):
        info = await _when_idle(connection)  # a rewrite that is under way began before the removal
        if info.get("aof_enabled") == "1":
            await _write_file(connection, "BGREWRITEAOF", "aof_last_bgrewrite_status")
        if await _may_have_snapshot(connection, info):
            await _write_file(connection, "BGSAVE", "rdb_last_bgsave_status")
        return [it.address for it in replicas_in(info)]


async def _may_have_snapshot(connection: Connection, info: dict[str, str]) -> bool:
    """A replica is sent one. A server that keeps none is not made to write one."""
    [setting] = await exchange(connection, [("CONFIG", "GET", "save")])
    is_off = setting == [b"save", b""]
    return not is_off or info.get("role") != "master" or info.get("rdb_saves") != "0"


async def _write_file(connection: Connection, command: str, status: str) -> None:
    await ask(connection, command)
    if (await _when_idle(connection)).get(status) != "ok":
        raise RedisError(f"{command} failed")


async def _when_idle(connection: Connection) -> dict[str, str]:
    while True:
        info = await read_info(connection, "persistence", "replication")
        if not any(info.get(name) == "1" for name in _BUSY):
            return info
        await asyncio.sleep(0.05)
