"""What each part of a row is in an encrypted store, and the way back.

States, kinds, times, versions, leases and random keys stay as they are, since a store sorts or compares by them and
they hold nobody's words. Going back raises `Damaged` for what was altered, or moved from another place.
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
"""What a value costs beside its own length."""

_UPLOAD: Final = ".file"
_OURS: Final = re.compile(r"[0-9a-f]{34}(\.file)?")


class Rows:
    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher
        # The same few owners and queues come up in nearly every operation.
        self._encrypt_common = lru_cache(4096)(cipher.encrypt_name)
        self._decrypt_common = lru_cache(4096)(cipher.decrypt_name)

    def stored_key(self, key: str) -> str:
        """An upload's key is a hash of its content, by which a guess could be confirmed.

        The keyring's key is moved too, so that nothing from outside the wrapper reaches that row.
        """
        return self._stored_id(key, ("key",)) + _UPLOAD if key.endswith(_UPLOAD) or key == KEYRING else key

    def key(self, stored: str) -> str:
        with suppress(InvalidTag):  # then reading that row reports it
            if stored.endswith(_UPLOAD):
                return self._id(stored.removesuffix(_UPLOAD), ("key",))
        return stored

    def stored_tenant(self, tenant: str) -> str:
        return tenant and self._encrypt_common(tenant, ("tenant",))

    def stored_owner(self, owner: Owner) -> Owner:
        if owner == NOBODY:
            return owner
        return Owner(self.stored_tenant(owner.tenant), self._encrypt_common(owner.actor, ("actor", owner.tenant)))

    def owner(self, key: str, stored: Owner) -> Owner:
        if stored == NOBODY:
            return stored
        with _reading(key, "owner"):
            tenant = stored.tenant and self._decrypt_common(stored.tenant, ("tenant",))
            return Owner(tenant, self._decrypt_common(stored.actor, ("actor", tenant)))

    def stored_queue(self, name: str) -> str:
        return name and self._encrypt_common(name, ("queue",))

    def queue(self, key: str, stored: str) -> str:
        with _reading(key, "queue"):
            return stored and self._decrypt_common(stored, ("queue",))

    def stored_conversation(self, id: str | None) -> str | None:
        return None if id is None else self._stored_id(id, ("conversation",))

    def stored_name(self, key: str, section: Section, name: str) -> str:
        return self._cipher.encrypt_name(name, ("name", key, section))

    def stored_origin(self, origin: Origin) -> Origin:
        once = origin.idempotency_key
        return Origin(
            origin.kind,
            self.stored_owner(origin.owner),
            self.stored_conversation(origin.conversation),
            None if once is None else self._cipher.encrypt_name(once, ("idempotency key", *origin.owner)),
            origin.parent and self.stored_key(origin.parent),
        )

    def origin(self, key: str, stored: Origin) -> Origin:
        owner = self.owner(key, stored.owner)
        once = stored.idempotency_key
        with _reading(key, "origin"):
            return Origin(
                stored.kind,
                owner,
                stored.conversation and self._id(stored.conversation, ("conversation",)),
                once and self._cipher.decrypt_name(once, ("idempotency key", *owner)),
                stored.parent and self.key(stored.parent),
            )

    async def stored_commit(self, commit: Commit) -> Commit:
        key, encrypt = commit.key, self._cipher.encrypt
        events = [
            StoredEvent(it.id, encrypt(data, _event(key, it.id)), it.lasting)
            async for it, data in _paced((it, it.data) for it in commit.events)
        ]
        records = {
            (section, self.stored_name(key, section, name)): encrypt(data, _record(key, section, name))
            async for (section, name), data in _paced(commit.records.items())
        }
        return replace(
            commit,
            key=self.stored_key(key),
            header=encrypt(commit.header, _header(key)),
            queue=self.stored_queue(commit.queue),
            events=events,
            records=records,
            inboxes=commit.inboxes and [self.stored_owner(it) for it in commit.inboxes],
            effects=[self._stored_effect(it) for it in commit.effects],
            guard=commit.guard and commit.guard._replace(key=self.stored_key(commit.guard.key)),
        )

    async def commit(self, key: str, stored: Commit) -> Commit:
        """Of a dump, which has no effects."""
        events = await self.events(key, {it.id: it.data for it in stored.events})
        records = {}
        async for (section, stored_name), data in _paced(stored.records.items()):
            name, value = self._record(key, section, stored_name, data)
            records[section, name] = value
        return replace(
            stored,
            key=key,
            header=self._header(key, stored.header),
            queue=self.queue(key, stored.queue),
            events=[it._replace(data=events[it.id]) for it in stored.events],
            records=records,
            inboxes=stored.inboxes and sorted(self.owner(key, it) for it in stored.inboxes),
        )

    def row(self, key: str, stored: Row) -> Row:
        parent = stored.parent and self.key(stored.parent)
        try:
            return stored._replace(key=key, header=self._header(key, stored.header), parent=parent)
        except Damaged as damage:
            damage.version = stored.version
            raise

    async def records(self, key: str, section: Section, stored: Mapping[str, bytes]) -> dict[str, bytes]:
        return dict([self._record(key, section, name, data) async for name, data in _paced(stored.items())])

    async def events(self, key: str, stored: Mapping[int, bytes]) -> dict[int, bytes]:
        with _reading(key, "journal"):
            return {id: self._cipher.decrypt(data, _event(key, id)) async for id, data in _paced(stored.items())}

    def _header(self, key: str, stored: bytes) -> bytes:
        with _reading(key, "header"):
            return self._cipher.decrypt(stored, _header(key))

    def _record(self, key: str, section: Section, stored_name: str, stored: bytes) -> tuple[str, bytes]:
        with _reading(key, f"section {section!r}"):
            name = self._cipher.decrypt_name(stored_name, ("name", key, section))
            return name, self._cipher.decrypt(stored, _record(key, section, name))

    def _stored_effect(self, effect: Effect) -> Effect:
        header = self._cipher.encrypt(effect.header, _header(effect.key))
        return effect._replace(key=self.stored_key(effect.key), queue=self.stored_queue(effect.queue), header=header)

    def _stored_id(self, id: str, place: Place) -> str:
        """One of the engine's own keeps its first two digits, by which a sharded store finds the owner's shard."""
        shard = id[:2] if _OURS.fullmatch(id) else "--"
        return shard + self._cipher.encrypt_name(id, place)

    def _id(self, stored: str, place: Place) -> str:
        return self._cipher.decrypt_name(stored[2:], place)


def _header(key: str) -> Place:
    return ("header", key)


def _event(key: str, id: int) -> Place:
    return ("event", key, str(id))


def _record(key: str, section: Section, name: str) -> Place:
    return ("record", key, section, name)


@contextmanager
def _reading(key: str, what: str) -> Iterator[None]:
    try:
        yield
    except InvalidTag:
        raise Damaged(key, what) from None


async def _paced(values: Iterable[tuple[T, bytes]]) -> AsyncIterator[tuple[T, bytes]]:
    """Lets the event loop run meanwhile, however many there are."""
    cost = 0
    for address, data in values:
        if cost > SLICE_BYTES:
            cost = 0
            await asyncio.sleep(0)
        cost += len(data) + VALUE_BYTES
        yield address, data
