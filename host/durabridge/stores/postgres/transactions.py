"""Creates rows inside a transaction of the user's own, on the user's connection.

That is one statement, whose refusals come back as its result. Near a quota, the row first needs a reservation, which
`sql/quotas.sql` explains. Reads go to the store's own connections, since the transaction's snapshot may be old. The
transaction is asked only for what nobody else can see: the rows that it made.
"""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Final

from pydantic_core import to_json

from durabridge.contract import Query, SetupError
from durabridge.stores.borrowed import Execute, Rows, sqlstate_of
from durabridge.stores.model import Commit, Listing, Origin, Owner, Quota, Row, Section
from durabridge.stores.postgres import changes
from durabridge.stores.postgres.changes import to_bytes, to_text
from durabridge.stores.postgres.reader import PAGE_BYTES, Reader
from durabridge.stores.postgres.server import Server
from durabridge.stores.postgres.writer import Writer, until_unlocked
from durabridge.stores.transactions import Admitting

_NO_SUCH_SCHEMA_OR_FUNCTION: Final = ("3F000", "42883")
_NO_PRIVILEGE: Final = "42501"

# A read in a serializable transaction can make another one fail, so none is made before there is a row to find.
_HAS_ROWS: Final = "current_setting('durabridge.rows_made', true) <> ''"


class Transaction:
    """`committed` is the store itself, which sees only committed rows."""

    def __init__(self, execute: Execute, committed: Admitting, server: Server, reader: Reader, writer: Writer) -> None:
        self._execute = execute
        self._committed = committed
        self._server = server
        self._reader = reader
        self._writer = writer
        self._turn = asyncio.Lock()

    async def create(self, commit: Commit, origin: Origin, quota: Quota | None = None) -> str:
        change = changes.to_create(commit, origin, quota)
        async with self._turn:  # a reservation is numbered after the rows that were made before it
            outcome = await until_unlocked(partial(self._send, change))
            if quota and outcome.startswith("unreserved"):
                outcome = await self._send_once_reserved(change, quota, *outcome.split()[1:])
        if outcome in ("unseen", "over-quota"):  # the same request may have been accepted since the snapshot
            key = await self._reader.value("earlier_key", to_bytes(commit.key), changes.request_digest(origin))
            outcome = f"exists {key.hex()}" if key else outcome
        if outcome.startswith("exists"):  # the user's transaction may write nothing, and so wait for no standby
            await self._writer.heartbeat()
        return changes.created_key(commit, outcome)

    async def records(self, key: str, section: Section, name: str | None = None) -> Mapping[str, bytes]:
        if found := await self._committed.records(key, section, name):
            return found
        first, last = changes.name_range(name)
        records: dict[str, bytes] = {}
        while True:
            rows = await self._read("read_records", to_bytes(key), section, first, last, PAGE_BYTES, True)
            records |= {to_text(bytes(label)): bytes(data) for _, label, data in rows if data is not None}
            if not rows or rows[-1][-1] is not None:
                return records
            first = bytes(rows[-1][0])

    async def list(self, owner: Owner, query: Query) -> Listing:
        """The transaction's own rows come first, and there is no total."""
        seen = await self._read("list_tasks", *changes.task_page(owner, query))
        versions = await self._reader.value("versions", [bytes(row[0]) for row in seen]) if seen else ()
        own = [
            Row(to_text(bytes(key)), kind, version, bytes(header), due_at)
            for (key, kind, version, header, due_at, *_), committed in zip(seen, versions, strict=True)
            if committed is None and version == 1  # any other was removed since the snapshot
        ]
        rows, _ = await self._committed.list(owner, query)
        return Listing([*own, *rows][: query.limit], None)

    async def _send_once_reserved(self, change: changes.Change, quota: Quota, holder: str, rows_made: str) -> str:
        outcome = await self._writer.write(change | {"operation": "reserve", "holder": holder, "number": rows_made})
        if outcome == "done":
            return await until_unlocked(partial(self._send, change | {"counted": 0}))
        if outcome == "over-quota" and int(rows_made):  # it may repeat a request of this very transaction
            return await until_unlocked(partial(self._send, change | {"counted": quota.most}))
        return outcome

    async def _send(self, change: changes.Change) -> str:
        statement = f"SELECT {self._server.schema}.create_in_transaction($1, $2)"
        [(outcome,)] = await self._ask(statement, self._writer.store_id, to_json(change).decode())
        if outcome == "elsewhere":
            raise self._elsewhere()
        return str(outcome)

    async def _read(self, function: str, *arguments: object) -> Rows:
        places = ", ".join(f"${number + 1}" for number in range(len(arguments)))
        return await self._ask(
            f"SELECT * FROM {self._server.schema}.{function}({places}) WHERE {_HAS_ROWS}", *arguments
        )

    async def _ask(self, statement: str, *values: object) -> Rows:
        """Other errors stay the driver's own, since the user's code may retry on one, as on a serialization failure."""
        try:
            return await self._execute(statement, values)
        except Exception as error:
            if sqlstate_of(error) in _NO_SUCH_SCHEMA_OR_FUNCTION:
                raise self._elsewhere() from None
            if sqlstate_of(error) == _NO_PRIVILEGE:
                raise SetupError(
                    f"The transaction's role may not write to the schema {self._server.schema}. Connect as the "
                    "store's role, or have an administrator run GRANT <the store's role> TO <this role>."
                ) from None
            raise

    def _elsewhere(self) -> SetupError:
        return SetupError(
            f"The transaction is in another database than the store, {self._server.url.shown}. "
            "A task can be started only in a transaction of the store's own database."
        )
