"""Runs the queries that are not writes, on a few connections.

Reads of single rows are many and small, so those that queue up for the same function go as one statement.
"""

from collections.abc import Hashable, Sequence
from itertools import count
from typing import Any, Final, NamedTuple

from durabridge.stores.postgres.changes import name_range, to_bytes, to_text
from durabridge.stores.postgres.lanes import Lanes
from durabridge.stores.postgres.server import Server
from durabridge.stores.postgres.session import Session
from durabridge.stores.postgres.wire import Rows
from durabridge.stores.postgres.writer import Writer

CONNECTIONS: Final = 3
GROUP_SIZE: Final = 100
FIRST_PAGE_BYTES: Final = 128_000
PAGE_BYTES: Final = 4_000_000
LAST_ID: Final = 2**63 - 1


class _Query(NamedTuple):
    text: str
    """A statement, or the name of a function in `sql/reads.sql`."""
    parameters: Sequence[object]


class Reader:
    def __init__(self, server: Server, writer: Writer) -> None:
        self._server = server
        self._writer = writer
        self._lanes = Lanes(server, self._send, connections=CONNECTIONS, group_size=GROUP_SIZE)

    async def ask(self, sql: str, *parameters: object) -> Rows:
        return await self._submit(_Query(sql, parameters), group=object())

    async def call(self, function: str, *arguments: object) -> Rows:
        return await self._submit(_Query(function, arguments), group=object())

    async def call_in_group(self, function: str, *arguments: object) -> Rows:
        """Shares a statement with other calls of the function. So it must be quick, and fail on no argument."""
        return await self._submit(_Query(function, arguments), group=function)

    async def value(self, function: str, *arguments: object) -> Any:
        [(value,)] = await self.call(function, *arguments)
        return value

    async def records(self, key: str, section: str, name: str | None = None) -> dict[str, bytes]:
        rows = await self._in_pages("read_records", key, section, *name_range(name))
        return {to_text(name): data for _, name, data in rows}

    async def events(self, key: str, first: int, last: int, lasting_only: bool) -> Rows:
        """Each is its id, whether it is lasting, and its data."""
        first, last = (max(0, min(id, LAST_ID)) for id in (first, last))
        return await self._in_pages("read_events", key, lasting_only, first, last)

    async def close(self) -> None:
        await self._lanes.close()

    async def _in_pages(self, function: str, key: str, selector: object, first: object, last: object) -> Rows:
        """Reads in pages, so that no query runs into the timeout or blocks the event loop.

        If there is more, a page ends with a row that has no data, and whose first column says where to resume.
        """
        stored_key = to_bytes(key)
        rows = [*await self.call_in_group(function, stored_key, selector, first, last, FIRST_PAGE_BYTES, False)]
        is_one_page = True
        while rows and rows[-1][-1] is None:
            is_one_page = False
            resume_at = rows.pop()[0]
            rows += await self.call(function, stored_key, selector, resume_at, last, PAGE_BYTES, True)
        if is_one_page or await self.value("versions", [stored_key]) != [None]:
            return rows
        return ()  # the row was removed meanwhile, so some pages may be missing

    async def _submit(self, query: _Query, group: Hashable) -> Rows:
        rows = await self._lanes.submit(query, group=group)
        if self._server.settled_doubts < self._server.doubts:  # the standby may lack what was read (see server.py)
            await self._writer.heartbeat()
        return rows

    async def _send(self, session: Session, queries: Sequence[_Query]) -> Sequence[Rows]:
        text, parameters = queries[0]
        if not text.isidentifier():
            return [await session.ask(text, *parameters)]
        numbers = count(1)
        selects = []
        for index in range(len(queries)):
            placeholders = ", ".join(f"${next(numbers)}" for _ in parameters)
            selects.append(f"SELECT {index}, * FROM {self._server.schema}.{text}({placeholders})")
        arguments = [argument for query in queries for argument in query.parameters]
        replies: list[list[tuple[Any, ...]]] = [[] for _ in queries]
        for row in await session.ask(" UNION ALL ".join(selects), *arguments):
            replies[row[0]].append(row[1:])
        return replies
