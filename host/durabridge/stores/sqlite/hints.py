"""SQLite cannot call us when another process writes, but it can say cheaply whether one has."""

import asyncio
from collections.abc import Sequence

import apsw

from durabridge.stores.interface import ANYTHING_DUE
from durabridge.stores.sqlite.database import Database
from durabridge.stores.watchers import Watchers


class SqliteHints:
    poll_seconds = 0.1  # wakes do not cross processes, and a look at the index costs microseconds

    def __init__(self, db: Database) -> None:
        self.watchers = Watchers()
        self.watch = self.watchers.watch
        self._db = db
        self._data_version = None
        self._woken = asyncio.Event()

    async def wake(self, key: str) -> None:
        self._woken.set()

    async def wakes(self, limit: int) -> Sequence[str]:
        await self._woken.wait()
        self._woken.clear()
        return [ANYTHING_DUE]

    async def look_for_changes(self) -> None:
        await self.watchers.any.wait()
        if keys := self.watchers.keys():
            [(data_version,)] = self._db.read("PRAGMA data_version")
            if data_version != self._data_version:
                sql = "SELECT key, version FROM rows WHERE key IN carray(?)"
                for key, version in self._db.read(sql, apsw.carray(keys)):
                    self.watchers.hint(key, version)
                self._data_version = data_version
