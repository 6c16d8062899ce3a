"""The operations for operators."""

import math
from collections.abc import AsyncIterator, Sequence
from typing import Final, get_args

from durabridge.stores.model import Commit, Finding, Listed, Origin, Owner, Section, Selection, StoredEvent
from durabridge.stores.postgres import health
from durabridge.stores.postgres.changes import LAST_DIGEST, digest, optional_text, owner_digest, to_bytes, to_text
from durabridge.stores.postgres.reader import LAST_ID, Reader
from durabridge.stores.postgres.server import Server
from durabridge.stores.postgres.writer import Writer

SCAN_BATCH: Final = 500


class PostgresAdmin:
    def __init__(self, server: Server, reader: Reader, writer: Writer) -> None:
        self._server = server
        self._reader = reader
        self._writer = writer

    async def check_ready(self) -> None:
        await self._writer.check_ready()

    async def count(self, state: str) -> int:
        return int(await self._reader.value("count_tasks", str(state)))

    def scan(self, selection: Selection) -> AsyncIterator[Sequence[Listed]]:
        return self._scan_at_once(selection) if selection.misses_none else self._scan_by_state(selection)

    async def _scan_at_once(self, selection: Selection) -> AsyncIterator[Sequence[Listed]]:
        """A single statement reads one snapshot, so it cannot miss a row that changes state."""
        sql = f"""SELECT updated_at, key FROM {self._server.schema}.rows
                  WHERE kind <> '' AND kind = $1 AND state = ANY(string_to_array($2, ' '))
                      AND owner BETWEEN $3 AND $4"""
        rows = await self._reader.ask(sql, selection.kind, " ".join(selection.states or ()), *_owners(selection))
        for start in range(0, len(rows), SCAN_BATCH):
            yield [Listed(updated_at, to_text(key)) for updated_at, key in rows[start : start + SCAN_BATCH]]

    async def _scan_by_state(self, selection: Selection) -> AsyncIterator[Sequence[Listed]]:
        first_owner, last_owner = _owners(selection)
        for kind, state in await self._reader.call("kinds_and_states"):
            if selection.kind not in (None, kind) or not (selection.states is None or state in selection.states):
                continue
            cursor = (first_owner, -math.inf, b"")
            while rows := await self._reader.call("scan", kind, state, last_owner, SCAN_BATCH, *cursor):
                yield [Listed(updated_at, to_text(key)) for _, updated_at, key in rows]
                cursor = rows[-1]

    async def dump(self, key: str) -> tuple[Commit, Origin]:
        schema = self._server.schema
        sql = f"""SELECT kind, tenant, actor, conversation, idempotency_key, parent,
                         lease, version, header, updated_at, state, queue, due_at
                  FROM {schema}.rows JOIN {schema}.origins USING (key) WHERE key = $1"""
        [row] = await self._reader.ask(sql, to_bytes(key))
        kind, tenant, actor, conversation, idempotency_key, parent, lease = row[:7]
        version, header, updated_at, state, queue, due_at = row[7:]
        events = await self._reader.events(key, 0, LAST_ID, lasting_only=False)
        sections = {section: await self._reader.records(key, section) for section in get_args(Section)}
        inboxes = await self._reader.ask(f"SELECT tenant, actor FROM {schema}.inboxes WHERE key = $1", to_bytes(key))
        commit = Commit(
            key,
            version,
            header,
            updated_at,
            state,
            queue,
            due_at,
            optional_text(lease),
            events=[StoredEvent(id, data, lasting) for id, lasting, data in events],
            records={(section, name): data for section, named in sections.items() for name, data in named.items()},
            inboxes=sorted(Owner(*map(to_text, inbox)) for inbox in inboxes),
        )
        owner = Owner(to_text(tenant), to_text(actor))
        return commit, Origin(kind, owner, *map(optional_text, (conversation, idempotency_key, parent)))

    async def other_processes(self) -> int:
        sql = f"SELECT count(*) FROM {self._server.schema}.processes WHERE id <> $1 AND expires_at > clock_timestamp()"
        [(count,)] = await self._reader.ask(sql, self._writer.process)
        return int(count)

    async def scrub(self) -> str:
        return (
            "PostgreSQL keeps the bytes of removed rows in its files until it reuses their space, or until VACUUM FULL "
            "rewrites the tables, and in its write-ahead log, standbys and backups until those are replaced."
        )

    async def examine(self) -> Sequence[Finding]:
        return await health.examine(self._server)


def _owners(selection: Selection) -> tuple[bytes, bytes]:
    """The first and the last owner digest that the selection covers."""
    if selection.tenant is None:
        return b"", LAST_DIGEST * 2
    if selection.actor is None:
        return digest(selection.tenant), digest(selection.tenant) + LAST_DIGEST
    owner = owner_digest(Owner(selection.tenant, selection.actor))
    return owner, owner
