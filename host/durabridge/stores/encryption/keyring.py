"""The row that says whether a store is encrypted, and holds its data key under the operator's key.

The first process to write that row settles the question for the life of the store. A process without a key writes it
too, so one with a key and one without can never both start on a new store.
"""

import base64
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from cryptography.exceptions import InvalidTag
from pydantic import TypeAdapter

from durabridge.contract import SetupError
from durabridge.stores.encryption.cipher import Cipher
from durabridge.stores.encryption.keys import KEY_BYTES, VARIABLE, Key
from durabridge.stores.interface import Store
from durabridge.stores.model import NOBODY, Commit, Origin

KEYRING: Final = "encryption"
"""The row's key."""

RESTORE: Final = "Restore the store from a backup."
_DAMAGED: Final = f"The row {KEYRING!r}, which holds the store's data key, is damaged. {RESTORE}"


@dataclass(frozen=True, slots=True)
class Keyring:
    """All its fields are empty in a store that is not encrypted."""

    data_key_id: str = ""
    key_id: str = ""
    encrypted_data_key: str = ""

    @classmethod
    def new(cls, key: Key) -> "Keyring":
        return cls.holding(Key(secrets.token_bytes(KEY_BYTES)), key)

    @classmethod
    def holding(cls, data_key: Key, key: Key) -> "Keyring":
        encrypted = Cipher(key.material).encrypt(data_key.material, (KEYRING, data_key.id))
        return cls(data_key.id, key.id, base64.b64encode(encrypted).decode())

    def data_key(self, keys: Sequence[Key]) -> Key:
        """Raises `SetupError` unless one of the keys is this store's."""
        key = next((it for it in keys if it.id == self.key_id), None)
        if key is None:
            given = f"was given only {', '.join(it.id for it in keys)}" if keys else "was given no key"
            raise SetupError(
                f"The store is encrypted under the key with the id {self.key_id}, and this process {given}. "
                f"Set {VARIABLE} to the store's key."
            )
        try:
            encrypted = base64.b64decode(self.encrypted_data_key)
            return Key(Cipher(key.material).decrypt(encrypted, (KEYRING, self.data_key_id)))
        except (InvalidTag, ValueError):
            raise SetupError(_DAMAGED) from None


UNENCRYPTED: Final = Keyring()
_JSON: Final = TypeAdapter(Keyring)


async def read_keyring(store: Store) -> Keyring | None:
    row = await store.get(KEYRING)
    return _parse(row.header) if row else None


async def propose(store: Store, keyring: Keyring) -> Keyring:
    """Stores the keyring unless another process has stored one first. Returns whichever the store has."""
    await store.create(Commit(KEYRING, 1, _JSON.dump_json(keyring), store.now()), Origin("setting", NOBODY))
    settled = await read_keyring(store)
    if settled is None:
        raise SetupError(f"The store did not keep the row {KEYRING!r}, which was just written to it.")
    return settled


async def rotate(store: Store, keys: Sequence[Key]) -> str:
    """Put the data key under the first of the keys. Returns the id of the key that it was under."""
    while row := await store.get(KEYRING):
        old = _parse(row.header)
        new = Keyring.holding(old.data_key(keys), keys[0])
        commit = Commit(KEYRING, row.version + 1, _JSON.dump_json(new), store.now())
        if old.key_id == new.key_id or await store.commit(commit):
            return old.key_id
    raise SetupError(f"The row {KEYRING!r}, which holds the store's data key, is gone. {RESTORE}")


def _parse(header: bytes) -> Keyring:
    try:
        return _JSON.validate_json(header)
    except ValueError:
        raise SetupError(_DAMAGED) from None
