"""The `Store` operations, as calls of the routines in `sql/`."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from durabridge.contract import Query
from durabridge.stores.borrowed import Execute
from durabridge.stores.interface import Clock
from durabridge.stores.model import Commit, Due, Listing, Origin, Owner, Queue, Quota, Row, Section
from durabridge.stores.postgres import changes
from durabridge.stores.postgres.admin import PostgresAdmin
from durabridge.stores.postgres.changes import optional_text, owner_digest, to_bytes, to_text
from durabridge.stores.postgres.hints import PostgresHints
from durabridge.stores.postgres.reader import Reader
from durabridge.stores.postgres.renewer import Renewer
from durabridge.stores.postgres.server import Server
from durabridge.stores.postgres.transactions import Transaction
from durabridge.stores.postgres.writer import Writer


class PostgresStore:
    def __init__(
        self, server: Server, reader: Reader, writer: Writer, renewer: Renewer, hints: PostgresHints, clock: Clock
    ) -> None:
        self._server = server
        self._reader = reader
        self._writer = writer
        self._renewer = renewer
        self.hints = hints
        self.admin = PostgresAdmin(server, reader, writer)
        self._clock = clock

    def now(self) -> float:
        return self._clock()

    async def create(self, commit: Commit, origin: Origin, quota: Quota | None = None) -> str:
        outcome = await self._writer.write(changes.to_create(commit, origin, quota))
        if outcome == "done":
            self.hints.committed(commit)
        return changes.created_key(commit, outcome)

    def within(self, execute: Execute) -> Transaction:
        return Transaction(execute, self, self._server, self._reader, self._writer)

    async def commit(self, commit: Commit) -> bool:
        is_addition = commit.only_adds_records and len(commit.records) == 1
        change = changes.to_addition(commit) if is_addition else changes.to_commit(commit)
        applied = await self._writer.write(change) == "done"
        if applied:
            self.hints.committed(commit)
        return applied

    async def remove(self, key: str, version: int, unless_conversation_has: Collection[str] = ()) -> bool:
        return await self._writer.write(changes.to_remove(key, version, unless_conversation_has)) == "done"

    async def get(self, key: str) -> Row | None:
        rows = await self._reader.call_in_group("get", to_bytes(key))
        return _to_row(*rows[0]) if rows else None

    async def records(self, key: str, section: Section, name: str | None = None) -> Mapping[str, bytes]:
        return await self._reader.records(key, section, name)

    async def events(self, key: str, after: int, limit: int, lasting_only: bool = False) -> Mapping[int, bytes]:
        return {id: data for id, _, data in await self._reader.events(key, after + 1, after + limit, lasting_only)}

    async def list(self, owner: Owner, query: Query) -> Listing:
        rows = await self._reader.call("list_tasks", *changes.task_page(owner, query))
        total = await self._reader.value("total_tasks", *changes.task_filter(owner, query)) if query.count else None
        return Listing([_to_row(*row) for row in rows], total)

    async def queues(self) -> Mapping[Queue, float]:
        return {Queue(kind, name): due_at for kind, name, due_at in await self._reader.call("queues")}

    async def due(
        self, queue: Queue, limit: int, after: Due | None = None, owner: Owner | None = None
    ) -> Sequence[Due]:
        cursor = (float(after.due_at), to_bytes(after.key)) if after else (-math.inf, b"")
        whose = owner_digest(owner) if owner else None
        rows = await self._reader.call("due", *queue, whose, *cursor, float(self.now()), limit)
        return [Due(at, to_text(key), Owner(to_text(tenant), to_text(actor))) for at, key, tenant, actor in rows]

    def renew(self, leases: Collection[tuple[str, str]], seconds: float) -> None:
        self._renewer.renew(leases, float(self.now() + seconds))


def _to_row(
    key: bytes, kind: Any, version: int, header: bytes, due_at: float | None, lease: bytes | None, parent: bytes | None
) -> Row:
    return Row(to_text(key), kind, version, header, due_at, optional_text(lease), optional_text(parent))
