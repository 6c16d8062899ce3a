"""Reads one row. What can be long comes in batches: one huge reply would hold up every command behind it."""

import json
from typing import Any, Final, get_args

from durabridge.stores.model import Commit, Origin, Owner, Row, Section, StoredEvent
from durabridge.stores.redis import scripts
from durabridge.stores.redis.layout import Layout, unstamp
from durabridge.stores.redis.topology import Topology

BATCH_ROWS: Final = 2_000
BATCH_BYTES: Final = 4 * 1024 * 1024


class Reads:
    def __init__(self, layout: Layout, topology: Topology) -> None:
        self._layout = layout
        self._call = topology.call

    async def row(self, key: str) -> tuple[Row | None, bytes | None]:
        """Returns the row, and the stamp of its last update."""
        version, kind, header, due, lease, parent, updated = await self._fields(
            key, "version", "kind", "header", "due", "lease", "parent", "updated"
        )
        if version is None:
            return None, None
        due_at = unstamp(due) if due else None
        return Row(key, kind.decode(), int(version), header, due_at, _text(lease), _text(parent)), updated

    async def origin(self, key: str) -> Origin | None:
        kind, owner, origin, parent = await self._fields(key, "kind", "owner", "origin", "parent")
        if kind is None:
            return None
        conversation, idempotency_key = json.loads(origin) if origin else (None, None)
        return Origin(kind.decode(), Owner(*json.loads(owner)), conversation, idempotency_key, _text(parent))

    async def records(self, key: str, section: Section, name: str | None = None) -> dict[str, bytes]:
        partition = self._layout.of(key)
        if name is not None:
            data = await self._call(partition, "HGET", partition.key(section, key), name)
            return {} if data is None else {name: data}
        found: dict[str, bytes] = {}
        cursor = b"0"
        while True:
            command = scripts.FIELDS([partition.key(section, key)], cursor, BATCH_ROWS, BATCH_BYTES)
            reply = await self._call(partition, *command)
            if reply is None:  # The row was removed meanwhile, so what was read so far is incomplete.
                return {}
            cursor, flat = reply
            found.update(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))
            if cursor == b"0":
                return found

    async def events(self, key: str, after: int, limit: int, lasting_only: bool) -> list[StoredEvent]:
        partition = self._layout.of(key)
        found = []
        next_id = after + 1
        while True:
            span = (next_id, after + limit, int(lasting_only), BATCH_ROWS, BATCH_BYTES)
            reply = await self._call(partition, *scripts.EVENTS([partition.row(key)], *span))
            if reply is None:
                return []
            next_id, first, batch = reply
            found += batch
            if not next_id:
                # Events that were dropped between two batches are left out of all of them, so that there is no gap.
                return [StoredEvent(id, data, bool(lasting)) for id, data, lasting in found if lasting or id >= first]

    async def dump(self, key: str) -> tuple[Commit, Origin]:
        row, updated = await self.row(key)
        origin = await self.origin(key)
        if row is None or updated is None or origin is None:
            raise KeyError(key)
        state, queue, inboxes, last = await self._fields(key, "state", "queue", "inboxes", "last")
        sections = {section: await self.records(key, section) for section in get_args(Section)}
        commit = Commit(
            key,
            row.version,
            row.header,
            unstamp(updated),
            _text(state) or "",
            _text(queue) or "",
            row.due_at,
            row.lease,
            events=await self.events(key, 0, int(last or 0), lasting_only=False),
            records={(it, name): data for it, records in sections.items() for name, data in records.items()},
            inboxes=[Owner(*it) for it in json.loads(inboxes or "[]")],
        )
        return commit, origin

    async def _fields(self, key: str, *names: str) -> Any:
        partition = self._layout.of(key)
        return await self._call(partition, "HMGET", partition.row(key), *names)


def _text(field: bytes | None) -> str | None:
    return field.decode() if field else None
