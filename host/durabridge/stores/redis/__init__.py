"""The Redis store: one server, Sentinel or Cluster, shared by any number of machines."""

from durabridge.stores.redis.store import open_redis

__all__ = ["open_redis"]
