"""Encrypts and decrypts each part of a row.

States, kinds, times, versions, leases and random keys stay in the clear, since a store sorts or compares by them and
they hold no user data. Decrypting raises `Damaged` for anything that was altered, or moved from another place.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from typing import Final, TypeVar

from cryptography.exceptions import InvalidTag

from durabridge.stores.encryption.cipher import Cipher, Place
from durabridge.stores.encryption.keyring import KEYRING
from durabridge.stores.model import NOBODY, Commit, Damaged, Effect, Origin, Owner, Row, Section, StoredEvent

T = TypeVar("T")

SLICE_BYTES: Final = 4_000_000
"""About as much as is encrypted or decrypted between two turns of the event loop."""
VALUE_BYTES: Final = 20_000
"""The fixed cost of each value, in bytes, which is added to its length."""

_UPLOAD: Final = ".file"
_OURS: Final = re.compile(r"[0-9a-f]{34}(\.file)?")


class RowCipher:
    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher
        # The same few owners and queues come up in nearly every operation.
        self._encrypt_common = lru_cache(4096)(cipher.encrypt_name)
        self._decrypt_common = lru_cache(4096)(cipher.decrypt_name)

    def encrypt_key(self, key: str) -> str:
        """Most keys are random. An upload's is a hash of its content, which would let a reader confirm a guess.

        The keyring's key is encrypted too, so that nothing from outside the wrapper reaches that row.
        """
        if key.endswith(_UPLOAD) or key == KEYRING:
            return self._encrypt_id(key, ("key",)) + _UPLOAD
        return key

    def decrypt_key(self, stored: str) -> str:
        with suppress(InvalidTag):  # then reading that row reports it
            if stored.endswith(_UPLOAD):
                return self._decrypt_id(stored.removesuffix(_UPLOAD), ("key",))
        return stored

    def encrypt_tenant(self, tenant: str) -> str:
        return tenant and self._encrypt_common(tenant, ("tenant",))

    def encrypt_owner(self, owner: Owner) -> Owner:
        if owner == NOBODY:
            return owner
        return Owner(self.encrypt_tenant(owner.tenant), self._encrypt_common(owner.actor, ("actor", owner.tenant)))

    def decrypt_owner(self, key: str, stored: Owner) -> Owner:
        if stored == NOBODY:
            return stored
        with _reading(key, "owner"):
            tenant = stored.tenant and self._decrypt_common(stored.tenant, ("tenant",))
            return Owner(tenant, self._decrypt_common(stored.actor, ("actor", tenant)))

    def encrypt_queue(self, name: str) -> str:
        return name and self._encrypt_common(name, ("queue",))

    def decrypt_queue(self, key: str, stored: str) -> str:
        with _reading(key, "queue"):
            return stored and self._decrypt_common(stored, ("queue",))

    def encrypt_conversation(self, id: str | None) -> str | None:
        return None if id is None else self._encrypt_id(id, ("conversation",))

    def encrypt_name(self, key: str, section: Section, name: str) -> str:
        return self._cipher.encrypt_name(name, ("name", key, section))

    def encrypt_origin(self, origin: Origin) -> Origin:
        once = origin.idempotency_key
        return Origin(
            origin.kind,
            self.encrypt_owner(origin.owner),
            self.encrypt_conversation(origin.conversation),
            None if once is None else self._cipher.encrypt_name(once, ("idempotency key", *origin.owner)),
            origin.parent and self.encrypt_key(origin.parent),
        )

    def decrypt_origin(self, key: str, stored: Origin) -> Origin:
        owner = self.decrypt_owner(key, stored.owner)
        once = stored.idempotency_key
        with _reading(key, "origin"):
            return Origin(
                stored.kind,
                owner,
                stored.conversation and self._decrypt_id(stored.conversation, ("conversation",)),
                once and self._cipher.decrypt_name(once, ("idempotency key", *owner)),
                stored.parent and self.decrypt_key(stored.parent),
            )

    async def encrypt_commit(self, commit: Commit) -> Commit:
        key, encrypt = commit.key, self._cipher.encrypt
        events = [
            StoredEvent(it.id, encrypt(data, _event_place(key, it.id)), it.lasting)
            async for it, data in _paced((it, it.data) for it in commit.events)
        ]
        records = {
            (section, self.encrypt_name(key, section, name)): encrypt(data, _record_place(key, section, name))
            async for (section, name), data in _paced(commit.records.items())
        }
        return replace(
            commit,
            key=self.encrypt_key(key),
            header=encrypt(commit.header, _header_place(key)),
            queue=self.encrypt_queue(commit.queue),
            events=events,
            records=records,
            inboxes=commit.inboxes and [self.encrypt_owner(it) for it in commit.inboxes],
            effects=[self._encrypt_effect(it) for it in commit.effects],
            guard=commit.guard and commit.guard._replace(key=self.encrypt_key(commit.guard.key)),
        )

    async def decrypt_commit(self, key: str, stored: Commit) -> Commit:
        """Only for the result of a `dump`, which has no effects."""
        events = await self.decrypt_events(key, {it.id: it.data for it in stored.events})
        records = {}
        async for (section, stored_name), data in _paced(stored.records.items()):
            name, value = self._decrypt_record(key, section, stored_name, data)
            records[section, name] = value
        return replace(
            stored,
            key=key,
            header=self._decrypt_header(key, stored.header),
            queue=self.decrypt_queue(key, stored.queue),
            events=[it._replace(data=events[it.id]) for it in stored.events],
            records=records,
            inboxes=stored.inboxes and sorted(self.decrypt_owner(key, it) for it in stored.inboxes),
        )

    def decrypt_row(self, key: str, stored: Row) -> Row:
        parent = stored.parent and self.decrypt_key(stored.parent)
        try:
            return stored._replace(key=key, header=self._decrypt_header(key, stored.header), parent=parent)
        except Damaged as damage:
            damage.version = stored.version
            raise

    async def decrypt_records(self, key: str, section: Section, stored: Mapping[str, bytes]) -> dict[str, bytes]:
        return dict([self._decrypt_record(key, section, name, data) async for name, data in _paced(stored.items())])

    async def decrypt_events(self, key: str, stored: Mapping[int, bytes]) -> dict[int, bytes]:
        with _reading(key, "journal"):
            return {id: self._cipher.decrypt(data, _event_place(key, id)) async for id, data in _paced(stored.items())}

    def _decrypt_header(self, key: str, stored: bytes) -> bytes:
        with _reading(key, "header"):
            return self._cipher.decrypt(stored, _header_place(key))

    def _decrypt_record(self, key: str, section: Section, stored_name: str, stored: bytes) -> tuple[str, bytes]:
        with _reading(key, f"section {section!r}"):
            name = self._cipher.decrypt_name(stored_name, ("name", key, section))
            return name, self._cipher.decrypt(stored, _record_place(key, section, name))

    def _encrypt_effect(self, effect: Effect) -> Effect:
        header = self._cipher.encrypt(effect.header, _header_place(effect.key))
        return effect._replace(key=self.encrypt_key(effect.key), queue=self.encrypt_queue(effect.queue), header=header)

    def _encrypt_id(self, id: str, place: Place) -> str:
        """An id that the engine made keeps its first two digits, by which a sharded store finds the owner's shard."""
        shard = id[:2] if _OURS.fullmatch(id) else "--"
        return shard + self._cipher.encrypt_name(id, place)

    def _decrypt_id(self, stored: str, place: Place) -> str:
        return self._cipher.decrypt_name(stored[2:], place)


def _header_place(key: str) -> Place:
    return ("header", key)


def _event_place(key: str, id: int) -> Place:
    return ("event", key, str(id))


def _record_place(key: str, section: Section, name: str) -> Place:
    return ("record", key, section, name)


@contextmanager
def _reading(key: str, what: str) -> Iterator[None]:
    try:
        yield
    except InvalidTag:
        raise Damaged(key, what) from None


async def _paced(values: Iterable[tuple[T, bytes]]) -> AsyncIterator[tuple[T, bytes]]:
    """Yields to the event loop after every `SLICE_BYTES`, so that a large row does not block it."""
    cost = 0
    for address, data in values:
        if cost > SLICE_BYTES:
            cost = 0
            await asyncio.sleep(0)
        cost += len(data) + VALUE_BYTES
        yield address, data
