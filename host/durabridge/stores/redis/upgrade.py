"""Makes a new store, or brings one of format 1 to today's, before anything else reads it.

The format's number goes up first, so that no old process can open the store from then on. With it comes the key
`upgrading`, and whoever finds that key does the work that is left, so any process may die and several may work at once.

Format 1's index, `listed`, names every row and serves as the list of work. One script moves a row and takes it off
that list. The keys of records, idempotency keys and conversations are the same in both formats.
"""

import asyncio
import json
from typing import Any, Final

from durabridge.contract import SetupError
from durabridge.logs import logger
from durabridge.stores import format_1
from durabridge.stores.interface import Access
from durabridge.stores.model import NOBODY, Origin, Owner
from durabridge.stores.redis import scripts
from durabridge.stores.redis.layout import FORMAT, Layout, Partition, stamp
from durabridge.stores.redis.topology import Topology
from durabridge.stores.redis.url import RedisUrl
from durabridge.stores.redis.writes import inbox_fields, origin_fields

BATCH: Final = 256


async def make_current(url: RedisUrl, layout: Layout, topology: Topology, access: Access) -> None:
    home = layout.home
    number, upgrading = home.key("format"), home.key("upgrading")
    while (found := int(await topology.call(home, "GET", number) or 0)) != FORMAT:
        if found > FORMAT:
            raise SetupError(
                f"{url.shown} is in store format {found}, and this durabridge reads up to format {FORMAT}. "
                "Upgrade durabridge."
            )
        if found and access == "read":
            raise format_1.NotUpgraded(url.shown)
        if found:
            await _refuse_old_processes(url, topology)
        elif access != "create":
            raise SetupError(
                f"There is no store at {url.shown}: no tasks were ever kept there. "
                "Check the database number and the prefix."
            )
        await topology.call(home, *scripts.SET_FORMAT([number, upgrading], found or "", FORMAT))

    if await topology.call(home, "EXISTS", upgrading):
        await _refuse_old_processes(url, topology)
        logger.warning("Upgrading the store %s from format 1 to format %d.", url.shown, FORMAT)
        for partition in layout.partitions:
            await _upgrade(topology, partition)
        await topology.call(home, "DEL", upgrading)


async def _refuse_old_processes(url: RedisUrl, topology: Topology) -> None:
    """Every process of format 1 listens on this channel, which no later format uses."""
    count = await topology.subscribers(f"{url.prefix}:changes")
    if count:
        raise SetupError(
            f"{url.shown} must be upgraded from store format 1, and {count} process(es) of an older durabridge still "
            "have it open. Stop every old server and worker, and then start this one again."
        )


async def _upgrade(topology: Topology, partition: Partition) -> None:
    next_batch = scripts.UPGRADE_NEXT([partition.key("listed"), partition.key("due")], BATCH)
    while entries := await topology.call(partition, *next_batch):
        await asyncio.gather(*(_move_row(topology, partition, entry) for entry in entries))
    await topology.call(partition, "DEL", partition.key("barrier"))


async def _move_row(topology: Topology, partition: Partition, entry: bytes) -> None:
    key = entry.rpartition(b"|")[2].decode()
    names = ("version", "state", "queue", "updated", "due", "origin", "inbox_owners")
    values = await topology.call(partition, "HMGET", partition.key("row", key), *names)
    old = {name: value.decode() for name, value in zip(names, values, strict=True) if value}

    # Until a worker first took it, a delivery had no state, origin or time of its own.
    row = format_1.upgraded(key, old.get("state", "outbox"), old.get("queue", ""))
    if row.parent is None:
        owner, conversation, idempotency_key = json.loads(old["origin"])
        origin = Origin(row.kind, format_1.owner_in(owner), conversation, idempotency_key)
    else:
        origin = Origin(row.kind, await _owner_of(topology, partition, row.parent), parent=row.parent)
    fields = origin_fields(origin)
    fields |= {"state": row.state, "queue": row.queue, "updated": old.get("updated") or old.get("due") or stamp(0)}
    if "inbox_owners" in old:
        fields |= inbox_fields([format_1.owner_in(it) for it in json.loads(old["inbox_owners"])])

    keys = [partition.index, partition.row(key), partition.key("listed")]
    keys += [partition.key(kind, key) for kind in ("row", "events", "lasting")]
    header = format_1.NEW_DELIVERY if row.parent else b""
    arguments: list[Any] = [entry, key, old.get("version", ""), header, *scripts.named(fields)]
    await topology.call(partition, *scripts.UPGRADE_ROW(keys, *arguments))


async def _owner_of(topology: Topology, partition: Partition, key: str) -> Owner:
    """The old place is read first, so that a row that moves meanwhile is found in the new one."""
    origin = await topology.call(partition, "HGET", partition.key("row", key), "origin")
    if origin:
        return format_1.owner_in(json.loads(origin)[0])
    owner = await topology.call(partition, "HGET", partition.row(key), "owner")
    return Owner(*json.loads(owner)) if owner else NOBODY
