"""Runs the queries that are not writes, on a few connections."""

from collections.abc import Sequence
from typing import Any, Final, TypeAlias

from durabridge.stores.postgres.changes import LAST_DIGEST, digest, to_bytes, to_text
from durabridge.stores.postgres.lanes import Lanes
from durabridge.stores.postgres.server import Server
from durabridge.stores.postgres.session import Rows, Session
from durabridge.stores.postgres.writer import Writer

CONNECTIONS: Final = 3
LAST_ID: Final = 2**63 - 1

_Query: TypeAlias = tuple[str, Sequence[object]]


class Reader:
    def __init__(self, server: Server, writer: Writer) -> None:
        self._server = server
        self._writer = writer
        self._lanes = Lanes(server, self._send, connections=CONNECTIONS, group_size=1)

    async def ask(self, sql: str, *parameters: object) -> Rows:
        rows = await self._lanes.submit((sql, parameters))
        if self._server.settled_doubts < self._server.doubts:
            await self._writer.heartbeat()
        return rows

    async def call(self, function: str, *arguments: object) -> Rows:
        """One of those in `sql/reads.sql`."""
        places = ", ".join(f"${number + 1}" for number in range(len(arguments)))
        return await self.ask(f"SELECT * FROM {self._server.schema}.{function}({places})", *arguments)

    async def value(self, function: str, *arguments: object) -> Any:
        [(value,)] = await self.call(function, *arguments)
        return value

    async def records(self, key: str, section: str, name: str | None = None) -> dict[str, bytes]:
        first, last = (b"", LAST_DIGEST) if name is None else (digest(name), digest(name))
        rows = await self._in_pages("read_records", key, section, first, last)
        return {to_text(name): data for _, name, data in rows}

    async def events(self, key: str, first: int, last: int, lasting_only: bool) -> Rows:
        """Each is its id, whether it is lasting, and its data."""
        return await self._in_pages("read_events", key, lasting_only, min(first, LAST_ID), min(last, LAST_ID))

    async def close(self) -> None:
        await self._lanes.close()

    async def _in_pages(self, function: str, key: str, selector: object, first: object, last: object) -> Rows:
        """So that no one query has to outlast the patience with a silent server, or holds up the event loop."""
        stored_key = to_bytes(key)
        rows = [*await self.call(function, stored_key, selector, last, first)]
        is_one_page = True
        while rows and rows[-1][-1] is None:
            is_one_page = False
            resume_at = rows.pop()[0]
            rows += await self.call(function, stored_key, selector, last, resume_at)
        if is_one_page or await self.value("versions", [stored_key]) != [None]:
            return rows
        return ()  # the row was removed meanwhile, and a part must not pass for the whole

    async def _send(self, session: Session, queries: Sequence[_Query]) -> Sequence[Rows]:
        return [await session.ask(sql, *parameters) for sql, parameters in queries]
