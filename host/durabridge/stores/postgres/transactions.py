"""Creates a row inside a transaction of the user's own, on the user's connection.

That is one statement with two text parameters and a text result, so that any driver can send it. A refusal comes back
as that result, and leaves the transaction as it was. Whatever the transaction's snapshot cannot tell is read on one of
the store's own connections.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final, TypeAlias

import psycopg
from psycopg.rows import scalar_row
from pydantic_core import to_json

from durabridge.contract import SetupError
from durabridge.stores.model import Commit, Origin, Quota
from durabridge.stores.postgres import changes
from durabridge.stores.postgres.reader import Reader
from durabridge.stores.postgres.server import Server
from durabridge.stores.postgres.writer import Writer, until_unlocked

Send: TypeAlias = Callable[[str, str, str], Awaitable[str]]
"""Runs `SELECT function(first, second)` in the user's transaction. It is given those three."""

_NO_SUCH_SCHEMA_OR_FUNCTION: Final = ("3F000", "42883")


class Transactions:
    def __init__(self, server: Server, identity: str, reader: Reader, writer: Writer) -> None:
        self._server = server
        self._identity = identity
        self._reader = reader
        self._writer = writer

    async def create(self, transaction: object, commit: Commit, origin: Origin, quota: Quota | None) -> str:
        send = _sender(transaction)
        change = changes.to_create(commit, origin, quota)
        outcome = await self._send(send, change)
        if quota and outcome == "uncounted":
            states = [str(state) for state in set(quota.states)]
            counted = await self._reader.value("tally", changes.owner_digest(origin.owner), states)
            outcome = await self._send(send, change | {"counted": counted})
        if outcome in ("unseen", "over-quota"):  # the same request may have been accepted since the snapshot
            key = await self._reader.value("earlier_key", changes.to_bytes(commit.key), changes.request_digest(origin))
            outcome = f"exists {key.hex()}" if key else outcome
        if outcome.startswith("exists"):  # the user's transaction may write nothing, and so wait for no standby
            await self._writer.heartbeat()
        return changes.created_key(commit, outcome)

    async def _send(self, send: Send, change: changes.Change) -> str:
        function = f"{self._server.schema}.create_in_transaction"
        try:
            outcome = await until_unlocked(partial(send, function, self._identity, to_json(change).decode()))
        except Exception as error:
            if getattr(error, "sqlstate", None) in _NO_SUCH_SCHEMA_OR_FUNCTION:
                raise self._elsewhere() from error
            raise
        if outcome == "elsewhere":
            raise self._elsewhere()
        return outcome

    def _elsewhere(self) -> SetupError:
        return SetupError(
            f"The transaction is in another database than the store, {self._server.url.shown}. "
            "A task can be started only in a transaction of the store's own database."
        )


def _sender(transaction: object) -> Send:
    if isinstance(transaction, psycopg.AsyncConnection):
        return partial(_send_with_psycopg, transaction)
    raise TypeError(f"The transaction must be a psycopg AsyncConnection, not {type(transaction).__name__}.")


async def _send_with_psycopg(connection: psycopg.AsyncConnection[object], function: str, *arguments: str) -> str:
    # A cursor of our own, since the connection may be set to make other kinds of cursor and of row.
    async with psycopg.AsyncCursor(connection, row_factory=scalar_row) as cursor:
        await cursor.execute(f"SELECT {function}(%s, %s)", arguments, prepare=False)
        return str(await cursor.fetchone())
