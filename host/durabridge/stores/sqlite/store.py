"""The core of the `Store` as SQL, and a process's part in keeping the file."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Final

import apsw

from durabridge.contract import Query, SetupError, Unavailable
from durabridge.stores.interface import ANYTHING_DUE, Access, Clock, Store
from durabridge.stores.model import Commit, Due, Listing, Origin, Owner, Queue, Quota, Row, Section
from durabridge.stores.sqlite import connections, listing, writes
from durabridge.stores.sqlite.admin import SqliteAdmin
from durabridge.stores.sqlite.database import Database, unavailable_on_failure
from durabridge.stores.sqlite.files import Files, FilesLost, refuse_other_files_in_use
from durabridge.stores.sqlite.hints import SqliteHints
from durabridge.stores.sqlite.presence import Presence
from durabridge.stores.sqlite.upgrade import upgrade_if_old
from durabridge.stores.sqlite.upkeep import Upkeep
from durabridge.stores.sqlite.writer import Writer

HINT_SECONDS: Final = 0.025
ROLL_CALL_SECONDS: Final = 0.5

_OF_ROW: Final = "row_id = (SELECT id FROM rows WHERE key = ?1)"


@asynccontextmanager
async def open_sqlite(path: Path, clock: Clock, access: Access) -> AsyncIterator[Store]:
    async with AsyncExitStack() as stack:
        with explaining(path):
            refuse_other_files_in_use(path)
            await asyncio.to_thread(upgrade_if_old, path, access)
            if access != "create":
                connections.connect_to_existing(path).close()
            store = await (_open_to_read if access == "read" else _open_to_write)(path, clock, stack)
        yield store


async def _open_to_read(path: Path, clock: Clock, stack: AsyncExitStack) -> "SqliteStore":
    db = stack.enter_context(closing(connections.connect(path)))
    db.pragma("query_only", True)
    reader = stack.enter_context(closing(connections.connect(path)))
    writer = stack.enter_context(closing(Writer(db, upkeep=None)))
    return SqliteStore(Database(path, reader, writer), Presence(path), clock, upkeep=None)


async def _open_to_write(path: Path, clock: Clock, stack: AsyncExitStack) -> "SqliteStore":
    db = stack.enter_context(closing(await asyncio.to_thread(connections.prepare, path)))
    reader = stack.enter_context(closing(connections.connect_to_existing(path)))
    files = stack.enter_context(closing(Files(path)))
    presence = stack.enter_context(closing(Presence(path, files.mark)))
    upkeep = Upkeep(db, files)
    writer = stack.enter_context(closing(Writer(db, upkeep)))
    presence.take_lock()
    # Registered only once the lock is held, so that nobody takes a starting process for a dead one.
    await writer.write(lambda db: db.execute("INSERT INTO holders VALUES (?)", (presence.id,)).get)
    store = SqliteStore(Database(path, reader, writer), presence, clock, upkeep)
    await stack.enter_async_context(store.taking_part())
    return store


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except (apsw.Error, OSError, FilesLost) as error:
        raise SetupError(f"Cannot open the store {path}: {_reason(path, error)}.") from error


def _reason(path: Path, error: Exception) -> object:
    if os.path.isdir(path):
        return "it is a folder"
    if isinstance(error, FileNotFoundError):
        return f"the folder {path.parent} does not exist"
    if isinstance(error, apsw.CantOpenError | apsw.ReadOnlyError) and not os.access(path.parent, os.W_OK):
        return "its folder is read-only, and SQLite needs to make files there even to read"
    if isinstance(error, apsw.BusyError):
        return "another process holds its write lock, and may be stopped or hung"
    return error.strerror if isinstance(error, OSError) else error


class SqliteStore:
    def __init__(self, db: Database, presence: Presence, clock: Clock, upkeep: Upkeep | None) -> None:
        self.now = clock
        self.hints = SqliteHints(db)
        self.admin = SqliteAdmin(db, presence, upkeep)
        self.db = db
        self.presence = presence

    @asynccontextmanager
    async def taking_part(self) -> AsyncIterator[None]:
        chores = [
            asyncio.create_task(_repeat(self.hints.look_for_changes, HINT_SECONDS)),
            asyncio.create_task(_repeat(self.call_the_roll, ROLL_CALL_SECONDS)),
            asyncio.create_task(_repeat(self.db.writer.fail_overdue, 1)),
        ]
        try:
            yield
        finally:
            with suppress(Unavailable):  # then the next process to open the store does it
                await self._retire(self.presence.id)
            for chore in chores:
                chore.cancel()
            await asyncio.wait(chores)

    async def create(self, commit: Commit, origin: Origin, quota: Quota | None = None) -> str:
        outcome = await self.db.write(partial(writes.create, commit, origin, quota, self.presence.id))
        if isinstance(outcome, Exception):
            raise outcome
        if commit.effects:
            await self.hints.wake(ANYTHING_DUE)
        return outcome

    async def commit(self, commit: Commit) -> bool:
        applied = await self.db.write(partial(writes.update, commit, self.presence.id))
        if applied:
            self.hints.watchers.committed(commit)
        if commit.effects:
            await self.hints.wake(ANYTHING_DUE)
        return applied

    async def remove(self, key: str, version: int, unless_conversation_has: Collection[str] = ()) -> bool:
        return await self.db.write(partial(writes.remove, key, version, unless_conversation_has))

    async def get(self, key: str) -> Row | None:
        rows = self.db.read(f"SELECT {listing.ROW} FROM rows WHERE key = ?", key)
        return Row(*rows[0]) if rows else None

    async def records(self, key: str, section: Section, name: str | None = None) -> Mapping[str, bytes]:
        whole = f"SELECT name, data FROM records WHERE {_OF_ROW} AND section = ?2"
        if name is None:
            return await self.db.read_in_batches(f"{whole} AND name >= ?3 ORDER BY name", key, section, start="")
        return dict(self.db.read(f"{whole} AND name = ?3", key, section, name))

    async def events(self, key: str, after: int, limit: int, lasting_only: bool = False) -> Mapping[int, bytes]:
        # SQLite merges the two stretches of the index. For IN, it would set up a temporary table and sort.
        stretch = f"SELECT id, data FROM events WHERE {_OF_ROW} AND id <= ?2 AND id >= ?3 AND lasting ="
        sql = f"{stretch} 1" if lasting_only else f"{stretch} 1 UNION ALL {stretch} 0"
        return await self.db.read_in_batches(f"{sql} ORDER BY id", key, after + limit, start=after + 1)

    async def list(self, owner: Owner, query: Query) -> Listing:
        sql, parameters = listing.page(owner, query)
        rows = [*map(Row._make, self.db.read(sql, *parameters))]
        if not query.count:
            return Listing(rows, None)
        sql, parameters = listing.total(owner, query)
        return Listing(rows, int(self.db.read(sql, *parameters)[0][0]))

    async def queues(self) -> Mapping[Queue, float]:
        return {Queue(kind, name): due_at for kind, name, due_at in self.db.read(listing.QUEUES)}

    async def due(
        self, queue: Queue, limit: int, after: Due | None = None, owner: Owner | None = None
    ) -> Sequence[Due]:
        sql, parameters = listing.due(queue, self.now(), limit, after, owner)
        return [Due(at, key, Owner(tenant, actor)) for at, key, tenant, actor in self.db.read(sql, *parameters)]

    def renew(self, leases: Collection[tuple[str, str]], seconds: float) -> None:
        def write(db: apsw.Connection) -> None:
            until = self.now() + seconds
            sql = "UPDATE rows SET due_at = ? WHERE key = ? AND lease = ?"
            db.executemany(sql, [(until, key, lease) for key, lease in leases])

        with unavailable_on_failure():
            self.db.writer.write_and_wait(write)

    async def call_the_roll(self) -> None:
        for holder, dead in self.admin.roll().items():
            if dead:
                await self._retire(holder)

    async def _retire(self, holder: str) -> None:
        """Make the rows that a process held due at once."""
        sql = "UPDATE rows SET due_at = min(due_at, ?1) WHERE holder = ?2"

        def write(db: apsw.Connection) -> None:
            db.execute(sql, (self.now(), holder))
            db.execute("DELETE FROM holders WHERE id = ?", (holder,))

        await self.db.write(write)
        with suppress(OSError):  # a leftover empty file does no harm
            self.presence.forget(holder)


async def _repeat(chore: Callable[[], Any], seconds: float) -> None:
    while True:
        with suppress(Unavailable):  # requests and workers report an outage
            await chore()
        await asyncio.sleep(seconds)
