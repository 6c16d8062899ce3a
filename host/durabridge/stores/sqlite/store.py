"""The `Store` operations as SQL.

Reads run on the event loop: in WAL mode they never wait for a writer, and a hop to a thread would cost
more than the read. Those that have no bound, of a task's records and of its content, go in batches, and the
loop gets a turn after each.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Final, TypeVar

import apsw

from durabridge.contract import Query, SetupError, TaskKey, Unavailable
from durabridge.stores.interface import (
    ANYTHING_DUE,
    Access,
    Clock,
    Commit,
    Listed,
    Listing,
    Origin,
    Row,
    Section,
    Store,
    StoredEvent,
)
from durabridge.stores.sqlite import listing, schema, writes
from durabridge.stores.sqlite.presence import Presence
from durabridge.stores.sqlite.writer import Writer
from durabridge.stores.watchers import Watchers

T = TypeVar("T")

HINT_SECONDS: Final = 0.025
ROLL_CALL_SECONDS: Final = 0.5
SCAN_BATCH: Final = 500
BATCH_ROWS: Final = 2_000
BATCH_BYTES: Final = 4 * 1024 * 1024

_TASK: Final = "task = (SELECT id FROM tasks WHERE key = ?1)"


@asynccontextmanager
async def open_sqlite(path: Path, clock: Clock, access: Access) -> AsyncIterator[Store]:
    async with AsyncExitStack() as stack:
        with explaining(path):
            if access != "create":
                schema.connect_to_existing(path).close()
            if access == "read":
                db = schema.connect(path)
                db.pragma("query_only", True)
            else:
                db = await asyncio.to_thread(schema.prepare, path)
            writer = stack.enter_context(closing(Writer(db)))
            reader = stack.enter_context(closing(schema.connect(path)))
            presence = stack.enter_context(closing(Presence(path)))
            if access != "read":
                presence.take_lock()
                # Registered only once the lock is held, so that nobody takes a starting process for a dead one.
                await writer.write(lambda db: db.execute("INSERT INTO holders VALUES (?)", (presence.id,)).get)
        store = SqliteStore(reader, writer, presence, clock)
        if access != "read":
            await stack.enter_async_context(store.taking_part())
        yield store


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except (apsw.Error, OSError) as error:
        raise SetupError(f"Cannot open the store {path}: {_reason(path, error)}.") from error


def _reason(path: Path, error: Exception) -> object:
    if os.path.isdir(path):
        return "it is a folder"
    if isinstance(error, FileNotFoundError):
        return f"the folder {path.parent} does not exist"
    if isinstance(error, apsw.BusyError):
        return "another process holds its write lock, and may be stopped or hung"
    return error.strerror if isinstance(error, OSError) else error


class SqliteStore:
    poll_seconds = 0.1  # wakes do not cross processes, and a look at the index costs microseconds

    def __init__(self, reader: apsw.Connection, writer: Writer, presence: Presence, clock: Clock) -> None:
        self._reader = reader
        self._writer = writer
        self._presence = presence
        self._watchers = Watchers()
        self._data_version = None
        self._woken = asyncio.Event()
        self.now = clock
        self.watch = self._watchers.watch

    @asynccontextmanager
    async def taking_part(self) -> AsyncIterator[None]:
        chores = [
            asyncio.create_task(_repeat(self._hint_at_changes, HINT_SECONDS)),
            asyncio.create_task(_repeat(self._call_the_roll, ROLL_CALL_SECONDS)),
            asyncio.create_task(_repeat(self._writer.fail_overdue, 1)),
        ]
        try:
            yield
        finally:
            with suppress(Unavailable):  # then the next process to open the store does it
                await self._retire(self._presence.id)
            for chore in chores:
                chore.cancel()
            await asyncio.wait(chores)

    async def create(self, commit: Commit, origin: Origin) -> TaskKey:
        outcome = await self._write(partial(writes.create, commit, origin, self._presence.id))
        if isinstance(outcome, Exception):
            raise outcome
        if commit.outbox:
            self._woken.set()
        return outcome

    async def commit(self, commit: Commit) -> bool:
        applied = await self._write(partial(writes.update, commit, self._presence.id))
        if applied:
            self._watchers.hint(commit.key, commit.version)
        if commit.outbox:
            self._woken.set()
        return applied

    async def remove(self, key: TaskKey, version: int) -> bool:
        return await self._write(partial(writes.remove, key, version))

    async def get(self, key: TaskKey) -> Row | None:
        rows = self._read("SELECT header, due_at, version, lease FROM tasks WHERE key = ?", key)
        return Row(*rows[0]) if rows else None

    async def records(self, key: TaskKey, section: Section, name: str | None = None) -> Mapping[str, bytes]:
        whole = f"SELECT name, data FROM records WHERE {_TASK} AND section = ?2"
        if name is None:
            return await self._read_in_batches(f"{whole} AND name >= ?3 ORDER BY name", key, section, start="")
        return dict(self._read(f"{whole} AND name = ?3", key, section, name))

    async def events(self, key: TaskKey, after: int, limit: int) -> Sequence[bytes]:
        # For IN or ORDER BY, SQLite would set up a temporary table, even for no rows.
        sql = f"SELECT id, data FROM events WHERE {_TASK} AND id > ?2 AND id <= ?3 AND lasting ="
        return [data for _, data in sorted(self._read(f"{sql} 0 UNION ALL {sql} 1", key, after, after + limit))]

    async def lasting_events(self, key: TaskKey, through: int) -> Sequence[bytes]:
        sql = f"SELECT id, data FROM events WHERE {_TASK} AND lasting = 1 AND id <= ?2 AND id >= ?3 ORDER BY id"
        return [*(await self._read_in_batches(sql, key, through, start=0)).values()]

    async def list(self, owner: str, query: Query) -> Listing:
        sql, parameters = listing.page(owner, query)
        rows = [Row(*row) for row in self._read(sql, *parameters)]
        if not query.count:
            return Listing(rows, None)
        sql, parameters = listing.total(owner, query)
        return Listing(rows, int(self._read(sql, *parameters)[0][0]))

    async def queues(self) -> Mapping[str, float]:
        # Hops from queue to queue in the index. GROUP BY would walk every sleeping task.
        sql = """WITH RECURSIVE names (name) AS (
                     SELECT ''
                     UNION ALL
                     SELECT (SELECT min(queue) FROM tasks WHERE queue > name AND due_at IS NOT NULL)
                     FROM names WHERE name IS NOT NULL
                 )
                 SELECT name, (SELECT min(due_at) FROM tasks WHERE queue = name AND due_at IS NOT NULL)
                 FROM names WHERE name > ''"""
        return dict(self._read(sql))

    async def due(self, queue: str, limit: int) -> Sequence[TaskKey]:
        sql = "SELECT key FROM tasks WHERE queue = ? AND due_at <= ? ORDER BY due_at LIMIT ?"
        return [key for (key,) in self._read(sql, queue, self.now(), limit)]

    def renew(self, leases: Collection[tuple[TaskKey, str]], seconds: float) -> None:
        def write(db: apsw.Connection) -> None:
            until = self.now() + seconds
            sql = "UPDATE tasks SET due_at = ? WHERE key = ? AND lease = ?"
            db.executemany(sql, [(until, key, lease) for key, lease in leases])

        with _unavailable_on_failure():
            self._writer.write_and_wait(write)

    async def wake(self, key: TaskKey) -> None:
        self._woken.set()

    async def wakes(self, limit: int) -> Sequence[TaskKey]:
        await self._woken.wait()
        self._woken.clear()
        return [ANYTHING_DUE]

    async def count_blocked(self) -> int:
        return int(self._read("SELECT count(*) FROM tasks WHERE state = 'blocked'")[0][0])

    async def scan(self, states: Collection[str]) -> AsyncIterator[Sequence[Listed]]:
        # On a connection of its own, or every other read would see the file as it was when this one began.
        with _unavailable_on_failure(), closing(schema.connect(Path(self._reader.filename))) as db:
            rows = db.execute(*listing.of_all_owners(states))
            while batch := [Listed(*row) for row in islice(rows, SCAN_BATCH)]:
                yield batch

    async def other_processes(self) -> int:
        return sum(not dead for dead in self._roll().values())

    async def all_keys(self) -> Sequence[str]:
        return [key for (key,) in self._read("SELECT key FROM tasks")]

    async def dump(self, key: str) -> tuple[Commit, Origin]:
        sql = """SELECT id, owner, conversation, idempotency_key,
                        version, header, state, updated_at, queue, due_at, lease
                 FROM tasks WHERE key = ?"""
        [(id, owner, conversation, idempotency_key, *row)] = self._read(sql, key)
        events = self._read("SELECT id, data, lasting FROM events WHERE task = ? ORDER BY id", id)
        records = self._read("SELECT section, name, data FROM records WHERE task = ?", id)
        commit = replace(
            Commit(key, *row),
            events=[StoredEvent(number, data, bool(lasting)) for number, data, lasting in events],
            records={(section, name): data for section, name, data in records},
            inboxes=sorted(inbox for (inbox,) in self._read("SELECT owner FROM inboxes WHERE key = ?", key)),
        )
        return commit, Origin(owner, conversation, idempotency_key)

    async def _hint_at_changes(self) -> None:
        """SQLite cannot call us when another process writes, but it can say cheaply whether one has."""
        await self._watchers.any.wait()
        if keys := self._watchers.keys():
            [(data_version,)] = self._read("PRAGMA data_version")
            if data_version != self._data_version:
                sql = "SELECT key, version FROM tasks WHERE key IN carray(?)"
                for key, version in self._read(sql, apsw.carray(keys)):
                    self._watchers.hint(key, version)
                self._data_version = data_version

    def _roll(self) -> Mapping[str, bool]:
        """The other processes, and whether each has died."""
        holders = self._read("SELECT id FROM holders WHERE id != ?", self._presence.id)
        with _unavailable_on_failure():
            return {holder: self._presence.has_died(holder) for (holder,) in holders}

    async def _call_the_roll(self) -> None:
        for holder, dead in self._roll().items():
            if dead:
                await self._retire(holder)

    async def _retire(self, holder: str) -> None:
        """Make the tasks that a process held due at once."""
        sql = "UPDATE tasks SET due_at = min(due_at, ?1) WHERE holder = ?2"

        def write(db: apsw.Connection) -> None:
            db.execute(sql, (self.now(), holder))
            db.execute("DELETE FROM holders WHERE id = ?", (holder,))

        await self._write(write)
        with suppress(OSError):  # a leftover empty file does no harm
            self._presence.forget(holder)

    def _read(self, sql: str, *parameters: Any) -> Sequence[Any]:
        try:
            return self._reader.execute(sql, parameters).fetchall()
        except apsw.Error as error:
            raise Unavailable from error

    async def _read_in_batches(self, sql: str, key: TaskKey, selector: object, start: T) -> dict[T, bytes]:
        """`sql` selects names or ids with their data, in order, from the one in its third parameter."""
        found: dict[T, bytes] = {}
        resume_at = self._read_batch(found, sql, key, selector, start)
        while resume_at is not None:
            await asyncio.sleep(0)
            if not self._read("SELECT 1 FROM tasks WHERE key = ?", key):  # a part must not pass for the whole
                return {}
            resume_at = self._read_batch(found, sql, key, selector, resume_at)
        return found

    def _read_batch(self, found: dict[T, bytes], sql: str, *parameters: Any) -> T | None:
        """Adds to `found`, and returns where the next batch starts, if there is one."""
        rows = size = 0
        name: T
        try:
            cursor: Any = self._reader.execute(sql, parameters)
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

    async def _write(self, write: Callable[[apsw.Connection], T]) -> T:
        with _unavailable_on_failure():
            return await self._writer.write(write)


@contextmanager
def _unavailable_on_failure() -> Iterator[None]:
    try:
        yield
    except (apsw.Error, TimeoutError) as error:
        raise Unavailable from error


async def _repeat(chore: Callable[[], Any], seconds: float) -> None:
    while True:
        with suppress(Unavailable):  # requests and workers report an outage
            await chore()
        await asyncio.sleep(seconds)
