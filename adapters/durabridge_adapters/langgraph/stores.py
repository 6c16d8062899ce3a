"""Gives each tenant its own namespace in a graph's long-term store."""

from collections.abc import Iterable
from copy import copy
from typing import Any

from langgraph.store.base import BaseStore, Item, ListNamespacesOp, MatchCondition, Op, Result, SearchOp

from durabridge import Identity


def store_for(identity: Identity, store: BaseStore | None) -> BaseStore | None:
    """A server without authentication has one caller, who gets the store as it is."""
    is_only_caller = (identity.tenant_id, identity.actor_id) == ("local", "local")
    return store if store is None or is_only_caller else TenantStore(store, identity.tenant_id)


class TenantStore(BaseStore):
    def __init__(self, store: BaseStore, tenant: str) -> None:
        self.supports_ttl, self.ttl_config = store.supports_ttl, store.ttl_config
        self._store = store
        # SQL stores match a prefix of the joined labels with LIKE, so the name is spelled in letters, and is closed.
        name = "".join(it if it in "abcdefghijklmnopqrstuvwxyz0123456789" else f"-{ord(it):x}-" for it in tenant)
        self._prefix = ("tenants", name, "own")

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return [self._outward(it) for it in self._store.batch(list(map(self._inward, ops)))]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return [self._outward(it) for it in await self._store.abatch(list(map(self._inward, ops)))]

    def _inward(self, op: Op) -> Op:
        prefix = self._prefix
        if isinstance(op, SearchOp):
            return op._replace(namespace_prefix=(*prefix, *op.namespace_prefix))
        if not isinstance(op, ListNamespacesOp):
            return op._replace(namespace=(*prefix, *op.namespace))
        conditions = [
            it._replace(path=(*prefix, *it.path)) if it.match_type == "prefix" else it
            for it in (MatchCondition("prefix", ()), *(op.match_conditions or ()))
        ]
        depth = None if op.max_depth is None else op.max_depth + len(prefix)
        return op._replace(match_conditions=tuple(conditions), max_depth=depth)

    def _outward(self, result: Any) -> Any:
        if isinstance(result, list):
            return list(map(self._outward, result))
        if isinstance(result, Item):
            result = copy(result)
            result.namespace = self._outward(result.namespace)
        return result[len(self._prefix) :] if isinstance(result, tuple) else result
