"""Asks redis-py which servers hold each partition. Its clients only find servers here: `node.py` says why."""

from collections.abc import Mapping
from typing import Any, Final, NamedTuple

from redis.asyncio.cluster import ClusterNode, RedisCluster
from redis.asyncio.sentinel import Sentinel
from redis.credentials import UsernamePasswordCredentialProvider
from redis.exceptions import RedisClusterException

from durabridge.stores.redis.connection import PROTOCOL
from durabridge.stores.redis.layout import Layout, Partition
from durabridge.stores.redis.url import Address, RedisUrl

PATIENCE_SECONDS: Final = 2
"""redis-py asks one server after another, so each that hangs delays the answer by this much."""


class Shard(NamedTuple):
    """The `replicas` are those that could be promoted with no operator."""

    primary: Address
    replicas: tuple[Address, ...] = ()


class Discovery:
    """Finds the one server that a plain URL names. Its subclasses ask Sentinels or a Cluster."""

    def __init__(self, url: RedisUrl, layout: Layout) -> None:
        self._url = url
        self._layout = layout

    async def shards(self) -> Mapping[Partition, Shard]:
        """A partition that no server holds is left out."""
        return {self._layout.home: Shard(self._url.addresses[0])}

    async def close(self) -> None:
        pass


def discovery_for(url: RedisUrl, layout: Layout) -> Discovery:
    return {"single": Discovery, "sentinel": _Sentinels, "cluster": _Cluster}[url.mode](url, layout)


class _Sentinels(Discovery):
    def __init__(self, url: RedisUrl, layout: Layout) -> None:
        super().__init__(url, layout)
        self._client: Any = Sentinel(url.addresses, sentinel_kwargs=_options(url, url.sentinel_login))

    async def shards(self) -> Mapping[Partition, Shard]:
        primary = await self._client.discover_master(self._url.service)
        replicas = await self._client.discover_slaves(self._url.service)
        return {self._layout.home: Shard(primary, tuple(replicas))}

    async def close(self) -> None:
        for sentinel in self._client.sentinels:
            await sentinel.aclose()


class _Cluster(Discovery):
    def __init__(self, url: RedisUrl, layout: Layout) -> None:
        super().__init__(url, layout)
        self._manager = self._new_manager()

    async def shards(self) -> Mapping[Partition, Shard]:
        try:
            await self._manager.initialize()
        except RedisClusterException:
            # The manager has replaced the URL's hosts with the addresses that it found, which may all have changed.
            await self.close()
            self._manager = self._new_manager()
            raise
        shards = {}
        for partition in self._layout.partitions:
            addresses = [(node.host, int(node.port)) for node in self._manager.slots_cache.get(partition.slot, ())]
            if addresses:
                shards[partition] = Shard(addresses[0], tuple(addresses[1:]))
        return shards

    async def close(self) -> None:
        await self._manager.aclose()
        await self._manager.aclose("startup_nodes")

    def _new_manager(self) -> Any:
        seeds = [ClusterNode(host, port) for host, port in self._url.addresses]
        options = _options(self._url, self._url.login)
        return RedisCluster(startup_nodes=seeds, require_full_coverage=False, **options).nodes_manager


def _options(url: RedisUrl, login: Mapping[str, str | None]) -> dict[str, Any]:
    options: dict[str, Any] = {
        "protocol": PROTOCOL,
        "socket_timeout": PATIENCE_SECONDS,
        "socket_connect_timeout": PATIENCE_SECONDS,
    }
    if url.tls is not None:
        options |= {"ssl": True, **url.tls}
    if any(login.values()):  # older releases of redis-py quote a plain password in their errors
        options["credential_provider"] = UsernamePasswordCredentialProvider(**login)
    return options
