"""Checks each primary's settings, memory and replicas. It writes nothing."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Final

from redis.asyncio.connection import Connection

from durabridge.stores.model import Finding
from durabridge.stores.redis.connection import FAILURES, connected, read_info, why_unsafe
from durabridge.stores.redis.discovery import Shard
from durabridge.stores.redis.replicas import replicas_in
from durabridge.stores.redis.torn_writes import why_cannot_leave_log
from durabridge.stores.redis.url import RedisUrl

NEARLY_FULL: Final = 0.9


async def examine(url: RedisUrl, shards: Sequence[Shard]) -> list[Finding]:
    if not shards:
        return [Finding("fault", "store", "No primary answers.")]
    findings = []
    for shard in shards:
        where = "{}:{}".format(*shard.primary)
        try:
            async with connected(url, shard.primary) as connection:
                findings += [it async for it in _of_primary(connection, url, where)]
                findings += [it async for it in _of_replicas(connection, shard, url, where)]
        except FAILURES as error:
            findings.append(Finding("fault", "store", f"Redis at {where} does not answer: {error}"))
    return findings


async def _of_primary(connection: Connection, url: RedisUrl, where: str) -> AsyncIterator[Finding]:
    yield await _settings(connection, url) or Finding(
        "ok", "durability", f"Redis at {where} syncs every write, and evicts nothing."
    )
    info = await read_info(connection)
    if info.get("role") != "master":
        yield Finding("fault", "writes", f"Redis at {where} is a replica, and takes no writes. Name its primary.")
    if info.get("aof_last_write_status", "ok") != "ok" or info.get("aof_last_bgrewrite_status", "ok") != "ok":
        yield Finding("fault", "writes", f"Redis at {where} cannot write its append-only file. Look at its disk.")
    used, most = int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))
    text = f"Redis at {where} uses {used / 1e6:,.1f} MB" + (f" of {most / 1e6:,.1f} MB." if most else ".")
    if most and used > NEARLY_FULL * most:
        advice = "When full, it refuses new tasks. Raise maxmemory, or prune."
        yield Finding("fault" if used >= most else "warning", "space", f"{text} {advice}")
    else:
        yield Finding("ok", "space", text)


async def _of_replicas(primary: Connection, shard: Shard, url: RedisUrl, where: str) -> AsyncIterator[Finding]:
    attached = replicas_in(await read_info(primary, "replication"))
    count = sum(not (it.is_syncing or it.is_silent) for it in attached)
    needed = int(url.mode == "sentinel" and url.checks_durability) if url.min_replicas is None else url.min_replicas
    if count < needed:
        yield Finding("fault", "replicas", f"Redis at {where} has {count} of the {needed} replicas that a write needs.")
    elif count == 1 and url.mode != "single" and url.checks_durability:
        yield Finding("warning", "replicas", f"Redis at {where} has one replica. After a failover, writes would stop.")
    for address in shard.replicas:
        with suppress(*FAILURES):  # one that is away cannot be promoted
            async with connected(url, address) as replica:
                finding = await _settings(replica, url)
            if finding:
                yield finding


async def _settings(connection: Connection, url: RedisUrl) -> Finding | None:
    """Checked even if the URL accepts them as they are."""
    problem = await why_unsafe(connection) or await why_cannot_leave_log(connection)
    if problem is None:
        return None
    if url.checks_durability:
        return Finding("fault", "durability", problem)
    return Finding("warning", "durability", f"{problem}\nThe store URL accepts that, with durability=unchecked.")
