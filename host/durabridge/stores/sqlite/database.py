"""A process's two connections to the file. Any failure of theirs is `Unavailable`.

Reads run on the event loop: in WAL mode they never wait for a writer, and a hop to a thread would cost more than the
read. Those that have no bound, of a row's records and of its events, go in batches, with a turn for the loop between.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final, TypeVar

import apsw

from durabridge.contract import Unavailable
from durabridge.stores.sqlite.files import FilesLost
from durabridge.stores.sqlite.writer import Writer

T = TypeVar("T")

BATCH_ROWS: Final = 2_000
BATCH_BYTES: Final = 4 * 1024 * 1024


class Database:
    def __init__(self, path: Path, reader: apsw.Connection, writer: Writer) -> None:
        self.path = path
        self.writer = writer
        self.reader = reader

    async def write(self, write: Callable[[apsw.Connection], T]) -> T:
        with unavailable_on_failure():
            return await self.writer.write(write)

    def read(self, sql: str, *parameters: Any) -> Sequence[Any]:
        try:
            return self.reader.execute(sql, parameters).fetchall()
        except apsw.Error as error:
            raise Unavailable from error

    async def read_in_batches(self, sql: str, key: str, selector: object, start: T) -> dict[T, bytes]:
        """`sql` selects names or ids with their data, in order, from the one in its third parameter."""
        found: dict[T, bytes] = {}
        resume_at = self._read_batch(found, sql, key, selector, start)
        while resume_at is not None:
            await asyncio.sleep(0)
            resume_at = self._read_batch(found, sql, key, selector, resume_at)
            if not self.read("SELECT 1 FROM rows WHERE key = ?", key):  # a part must not pass for the whole
                return {}
        return found

    def _read_batch(self, found: dict[T, bytes], sql: str, *parameters: Any) -> T | None:
        """Adds to `found`, and returns where the next batch starts, if there is one."""
        rows = size = 0
        name: T
        try:
            cursor: Any = self.reader.execute(sql, parameters)
            for name, data in cursor:
                if rows == BATCH_ROWS or size >= BATCH_BYTES:
                    cursor.close()  # or every other read would see the file as it was when this one began
                    return name
                found[name] = data
                rows += 1
                size += len(data)
        except apsw.Error as error:
            raise Unavailable from error
        return None


@contextmanager
def unavailable_on_failure() -> Iterator[None]:
    try:
        yield
    except (apsw.Error, OSError, FilesLost) as error:
        raise Unavailable from error
