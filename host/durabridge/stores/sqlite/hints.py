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
        self._transaction = db.writer.last_transaction
        self._woken = asyncio.Event()

    async def wake(self, key: str) -> None:
        self._woken.set()

    async def wakes(self, limit: int) -> Sequence[str]:
        await self._woken.wait()
        self._woken.clear()
        return [ANYTHING_DUE]

    async def look_for_changes(self) -> None:
        await self.watchers.any.wait()
        if self._was_alone():
            return
        [(data_version,)] = self._db.read("PRAGMA data_version")
        keys = self.watchers.keys()
        if keys and data_version != self._data_version:
            for key, version in self._db.read(
                "SELECT key, version FROM rows WHERE key IN carray(?)", apsw.carray(keys)
            ):
                self.watchers.hint(key, version)
            self._data_version = data_version

    def _was_alone(self) -> bool:
        """Whether our writer has been at work since the last look, and found that nobody else had written.

        Watchers hear of our own commits as they are made. Whatever others wrote since is found at the next look.
        """
        earlier, latest = self._transaction, self._db.writer.last_transaction
        self._transaction = latest
        return latest.number > earlier.number and latest.others_version == earlier.others_version
