"""`durabridge keys`. A key comes from the environment, and never from an argument, which other users could see."""

import typer

from durabridge.cli.operating import on_store, refusals
from durabridge.cli.options import StoreUrl
from durabridge.cli.plain import say
from durabridge.contract import SetupError
from durabridge.stores import DEFAULT_URL, Store
from durabridge.stores.encryption import VARIABLE, EncryptedStore, keys_from, new_key_text

keys = typer.Typer(no_args_is_help=True, help="Make and rotate the key that encrypts a store.")


@keys.command()
def new() -> None:
    """Print a new random key, for DURABRIDGE_ENCRYPTION_KEY."""
    print(new_key_text())


@keys.command()
def rotate(store: StoreUrl = DEFAULT_URL) -> None:
    """Put the store under a new key, while it is in use. Set DURABRIDGE_ENCRYPTION_KEY to NEW,OLD."""

    async def rotated(opened: Store) -> str:
        assert isinstance(opened, EncryptedStore)
        return await opened.admin.rotate()

    with refusals():
        given = keys_from()
        if len(set(given)) < 2:
            raise SetupError(f"Set {VARIABLE} to the new key and the old one, in that order, with a comma between.")
    old_id = on_store(store, rotated, writes=True)
    new_id = given[0].id
    if old_id == new_id:
        say([f"The store is already under the first key, {new_id}. Nothing was changed. The new key goes first."])
    else:
        say([f"The store is now under the key {new_id}. The key {old_id} opens only backups from before now."])
