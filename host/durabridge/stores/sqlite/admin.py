"""What operators need of the file."""

import errno
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Final

from durabridge.contract import Unavailable
from durabridge.stores.model import Commit, Finding, Listed, Origin, Owner, Selection, StoredEvent
from durabridge.stores.sqlite import health, listing
from durabridge.stores.sqlite.connections import connect
from durabridge.stores.sqlite.database import Database, unavailable_on_failure
from durabridge.stores.sqlite.presence import Presence
from durabridge.stores.sqlite.scrub import scrub
from durabridge.stores.sqlite.upkeep import Upkeep

SCAN_BATCH: Final = 500
LEAST_FREE_BYTES: Final = 1024 * 1024


class SqliteAdmin:
    def __init__(self, db: Database, presence: Presence, upkeep: Upkeep | None) -> None:
        self._upkeep = upkeep
        self._db = db
        self._presence = presence

    async def check_ready(self) -> None:
        self._db.read("SELECT 1 FROM rows LIMIT 1")
        with unavailable_on_failure():
            if shutil.disk_usage(self._path()).free < LEAST_FREE_BYTES:
                raise OSError(errno.ENOSPC, "The disk is full")
        if self._upkeep and self._upkeep.trouble:
            raise Unavailable from self._upkeep.trouble

    async def count(self, state: str) -> int:
        return int(self._db.read("SELECT total(number) FROM counts WHERE kind = 'task' AND state = ?", state)[0][0])

    async def scan(self, selection: Selection) -> AsyncIterator[Sequence[Listed]]:
        # On a connection of its own, or every other read would see the file as it was when this one began.
        with unavailable_on_failure(), closing(connect(self._path())) as db:
            rows = db.execute(*listing.selected(selection))
            while batch := [Listed(*row) for row in islice(rows, SCAN_BATCH)]:
                yield batch

    async def dump(self, key: str) -> tuple[Commit, Origin]:
        read = self._db.read
        sql = """SELECT id, kind, tenant, actor, conversation, idempotency_key, parent,
                        version, header, updated_at, state, queue, due_at, lease
                 FROM rows WHERE key = ?"""
        [(id, kind, tenant, actor, conversation, idempotency_key, parent, *row)] = read(sql, key)
        events = read("SELECT id, data, lasting FROM events WHERE row_id = ? ORDER BY id", id)
        records = read("SELECT section, name, data FROM records WHERE row_id = ?", id)
        commit = replace(
            Commit(key, *row),
            events=[StoredEvent(number, data, bool(lasting)) for number, data, lasting in events],
            records={(section, name): data for section, name, data in records},
            inboxes=sorted(Owner(*it) for it in read("SELECT tenant, actor FROM inboxes WHERE key = ?", key)),
        )
        return commit, Origin(kind, Owner(tenant, actor), conversation, idempotency_key, parent)

    async def other_processes(self) -> int:
        """A copy of the file names processes too, and nobody could prove those dead."""
        return sum(map(self._presence.is_alive, self.roll()))

    async def scrub(self) -> str:
        with unavailable_on_failure():
            return await scrub(self._db.writer)

    async def examine(self) -> Sequence[Finding]:
        return list(health.examine(self._db.path))

    def roll(self) -> Mapping[str, bool]:
        """The other processes, and whether each has died."""
        holders = self._db.read("SELECT id FROM holders WHERE id != ?", self._presence.id)
        with unavailable_on_failure():
            return {holder: self._presence.has_died(holder) for (holder,) in holders}

    def _path(self) -> Path:
        """For opening it again, which must not mix the files that are open with others."""
        if self._upkeep:
            self._upkeep.files.check()
        return self._db.path
