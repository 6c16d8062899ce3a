"""How many replicas must have a write before it is acknowledged.

A write must be on whichever replica a failover would choose. So it waits for each one that Sentinel or the Cluster
holds to be alive, even one that the primary cannot reach, and for each one that the primary hears from.

It does not wait for a replica in the middle of a full sync. That one lacks earlier writes too, so waiting could not
make its promotion safe, and a failover prefers the replica that has the most.

With a plain URL nobody declares a replica dead. There, one that has gone silent is left out as long as another
answers, and whoever promotes by hand takes the one with the highest offset.
"""

import re
from collections.abc import Collection, Mapping
from typing import Final, NamedTuple

from durabridge.stores.redis.url import Address, RedisUrl

SILENT_SECONDS: Final = 2
"""A healthy replica reports to its primary every second."""


class Replica(NamedTuple):
    address: Address
    is_syncing: bool
    is_silent: bool


def replicas_in(info: Mapping[str, str]) -> list[Replica]:
    """From a primary's `INFO replication`."""
    found = []
    for name, text in info.items():
        if re.fullmatch(r"slave\d+", name):
            it = dict(pair.split("=", 1) for pair in text.split(","))
            # It is called online once its snapshot is sent, and reports an offset only when it has loaded that.
            is_loading = it["offset"] == "0" and info["master_repl_offset"] != "0"
            is_syncing = it["state"] != "online" or is_loading
            found.append(Replica((it["ip"], int(it["port"])), is_syncing, int(it["lag"]) >= SILENT_SECONDS))
    return found


def needed(url: RedisUrl, promotable: Collection[Address], attached: Collection[Replica]) -> int:
    synced = [it for it in attached if not it.is_syncing]
    answering = sum(not it.is_silent for it in synced)
    if url.mode == "single":
        return answering or int(bool(synced) and url.min_replicas is None)
    syncing = {it.address for it in attached if it.is_syncing}
    return max(answering, len(set(promotable) - syncing))
