"""Decides, when a store is opened, whether it is encrypted, and refuses it if the keys do not agree with that."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from typing import Final, Literal, TypeAlias

from durabridge.contract import SetupError, Unavailable
from durabridge.stores.encryption.cipher import MARK
from durabridge.stores.encryption.keyring import KEYRING, RESTORE, UNENCRYPTED, Keyring, propose, read_keyring
from durabridge.stores.encryption.keys import VARIABLE, Key, keys_from
from durabridge.stores.encryption.store import encrypted
from durabridge.stores.interface import Store, require_members
from durabridge.stores.model import Selection

Purpose: TypeAlias = Literal["serve", "write", "read", "copy"]
"""Why a store is opened, which decides what happens if it has no keyring yet.

With a key, `serve` and `write` make an empty store encrypted. Without one, `serve` marks the store as unencrypted for
good. `read` and `copy` write nothing. The source of a `copy` may be unencrypted although a key is set, since that key
is for the target.
"""

NOT_ENCRYPTED: Final = (
    "An encryption key is set, but this store was begun without one, and its data is not encrypted. "
    f"To encrypt it, stop every process and, with {VARIABLE} set, copy it to a new store: "
    "durabridge migrate FROM TO. To use it as it is, unset the key."
)

_is_opening: Final = ContextVar("is_opening_a_store", default=False)


@asynccontextmanager
async def protected(
    opening: AbstractAsyncContextManager[Store], keys: Sequence[Key] | None, purpose: Purpose
) -> AsyncIterator[Store]:
    """Opens the store, and wraps it if it is encrypted. Raises `SetupError`.

    If `keys` is None, the environment's are used. The exception is a nested call, as when an app's own store wraps
    one of ours: the outer call then encrypts, and this one must not do it a second time.
    """
    if keys is None and not _is_opening.get():
        keys = keys_from()
    async with AsyncExitStack() as stack:
        token = _is_opening.set(True)
        try:
            store = await stack.enter_async_context(opening)
        finally:
            _is_opening.reset(token)
        try:
            checked = store if keys is None else await _checked(store, keys, purpose)
        except Unavailable as error:
            raise SetupError(f"The store failed while it was being opened: {error.__cause__ or error}") from error
        yield checked


async def _checked(store: Store, keys: Sequence[Key], purpose: Purpose) -> Store:
    require_members(store)
    keyring = await read_keyring(store) or await _settle(store, keys, purpose)
    if keyring is None:
        return store
    if keyring != UNENCRYPTED:
        return encrypted(store, keyring, keys)
    if keys and purpose != "copy":
        raise SetupError(NOT_ENCRYPTED)
    return store


async def _settle(store: Store, keys: Sequence[Key], purpose: Purpose) -> Keyring | None:
    """Chooses the keyring of a store that has none. Returns None if that is left for a later process to do."""
    header = await _any_header(store)
    if header is None:
        if keys and purpose in ("serve", "write"):
            return await propose(store, Keyring.new(keys[0]))
    elif keyring := await read_keyring(store):  # another process has begun to use it meanwhile
        return keyring
    elif header.startswith(MARK):
        raise SetupError(
            f"The store is encrypted, but its row {KEYRING!r}, which holds the data key, is gone. {RESTORE}"
        )
    elif keys:
        return UNENCRYPTED
    return await propose(store, UNENCRYPTED) if purpose == "serve" else None


async def _any_header(store: Store) -> bytes | None:
    async for batch in store.admin.scan(Selection()):
        for listed in batch:
            if row := await store.get(listed.key):
                return row.header
    return None
