"""The wrapper: a `Store` that encrypts what goes into another, and decrypts what comes out."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from copy import copy
from dataclasses import replace
from typing import Any

from durabridge.contract import Query
from durabridge.stores.borrowed import Execute
from durabridge.stores.encryption.admin import EncryptedAdmin
from durabridge.stores.encryption.cipher import Cipher
from durabridge.stores.encryption.keyring import Keyring
from durabridge.stores.encryption.keys import Key
from durabridge.stores.encryption.quarantine import Quarantine
from durabridge.stores.encryption.rows import RowCipher
from durabridge.stores.interface import Hints, Store
from durabridge.stores.model import Commit, Damaged, Due, Listing, Origin, Owner, Queue, Quota, Row, Section
from durabridge.stores.transactions import Admitting, JoinsTransactions


def encrypted(inner: Store, keyring: Keyring, keys: Sequence[Key]) -> Store:
    """Raises `SetupError` unless one of the keys opens the keyring."""
    kind = EncryptedStoreWithTransactions if isinstance(inner, JoinsTransactions) else EncryptedStore
    return kind(inner, keyring, keys)


class EncryptedStore:
    def __init__(self, inner: Store, keyring: Keyring, keys: Sequence[Key]) -> None:
        self._inner = inner
        self._rows = RowCipher(Cipher(keyring.data_key(keys).material))
        self._quarantine = Quarantine(inner.now)
        self.hints = EncryptedHints(inner.hints, self._rows)
        self.admin = EncryptedAdmin(inner, self._rows, keyring, keys)

    def now(self) -> float:
        return self._inner.now()

    async def create(self, commit: Commit, origin: Origin, quota: Quota | None = None) -> str:
        await self.admin.confirm_keyring_now_and_then()
        stored = await self._rows.encrypt_commit(commit)
        key = await self._inner.create(stored, self._rows.encrypt_origin(origin), quota)
        return self._rows.decrypt_key(key)

    async def commit(self, commit: Commit) -> bool:
        return await self._inner.commit(await self._rows.encrypt_commit(commit))

    async def remove(self, key: str, version: int, unless_conversation_has: Collection[str] = ()) -> bool:
        return await self._inner.remove(self._rows.encrypt_key(key), version, unless_conversation_has)

    async def get(self, key: str) -> Row | None:
        stored = await self._inner.get(self._rows.encrypt_key(key))
        with self._quarantine.watching():
            return stored and self._rows.decrypt_row(key, stored)

    async def records(self, key: str, section: Section, name: str | None = None) -> Mapping[str, bytes]:
        stored_name = None if name is None else self._rows.encrypt_name(key, section, name)
        stored = await self._inner.records(self._rows.encrypt_key(key), section, stored_name)
        with self._quarantine.watching():
            return await self._rows.decrypt_records(key, section, stored)

    async def events(self, key: str, after: int, limit: int, lasting_only: bool = False) -> Mapping[int, bytes]:
        stored = await self._inner.events(self._rows.encrypt_key(key), after, limit, lasting_only)
        with self._quarantine.watching():
            return await self._rows.decrypt_events(key, stored)

    async def list(self, owner: Owner, query: Query) -> Listing:
        """A damaged task is left out of its owner's list, but not of its conversation, on which later turns depend."""
        stored_owner = self._rows.encrypt_owner(owner)
        asked = replace(query, conversation_id=self._rows.encrypt_conversation(query.conversation_id))
        tolerated = (Damaged,) if query.conversation_id is None else ()
        while True:
            stored, total = await self._inner.list(stored_owner, asked)
            rows = []
            for row in stored:
                with suppress(*tolerated), self._quarantine.watching():
                    rows.append(self._rows.decrypt_row(self._rows.decrypt_key(row.key), row))
            if len(rows) >= query.limit or len(stored) < asked.limit:
                return Listing(rows[: query.limit], total)
            asked = replace(asked, limit=2 * asked.limit)  # the caller would take a short page for the last one

    async def queues(self) -> Mapping[Queue, float]:
        queues = {}
        for stored, due_at in (await self._inner.queues()).items():
            with suppress(Damaged), self._quarantine.watching():
                queues[stored._replace(name=self._rows.decrypt_queue(f"a {stored.kind}", stored.name))] = due_at
        return queues

    async def due(
        self, queue: Queue, limit: int, after: Due | None = None, owner: Owner | None = None
    ) -> Sequence[Due]:
        rows = self._rows
        stored_queue = queue._replace(name=rows.encrypt_queue(queue.name))
        stored_owner = owner and rows.encrypt_owner(owner)
        last = after and Due(after.due_at, rows.encrypt_key(after.key), rows.encrypt_owner(after.owner))
        found: dict[str, Due] = {}
        while room := limit - len(found):
            batch = await self._inner.due(stored_queue, room, last, stored_owner)
            found |= {it.key: it for it in map(self._due, batch) if it}
            if len(batch) < room:
                break
            last = batch[-1]
        return [*found.values()]

    def renew(self, leases: Collection[tuple[str, str]], seconds: float) -> None:
        self._inner.renew([(self._rows.encrypt_key(key), lease) for key, lease in leases], seconds)

    def _due(self, stored: Due) -> Due | None:
        key = self._rows.decrypt_key(stored.key)
        with suppress(Damaged), self._quarantine.watching():
            if key not in self._quarantine:
                return Due(stored.due_at, key, self._rows.decrypt_owner(key, stored.owner))
        return None


class EncryptedStoreWithTransactions(EncryptedStore):
    """Wraps a store that can also create a row inside a user's transaction."""

    _inner: Any

    def within(self, execute: Execute) -> Admitting:
        joined = copy(self)
        joined._inner = self._inner.within(execute)
        return joined


class EncryptedHints:
    def __init__(self, inner: Hints, rows: RowCipher) -> None:
        self._inner = inner
        self._rows = rows

    @property
    def poll_seconds(self) -> float:
        return self._inner.poll_seconds

    def watch(self, key: str, hint: Callable[[int], None]) -> AbstractContextManager[None]:
        return self._inner.watch(self._rows.encrypt_key(key), hint)

    async def wake(self, key: str) -> None:
        await self._inner.wake(self._rows.encrypt_key(key))

    async def wakes(self, limit: int) -> Sequence[str]:
        return [self._rows.decrypt_key(key) for key in await self._inner.wakes(limit)]
