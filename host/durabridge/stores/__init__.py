"""The `Store` interface, and the opening of a store by its URL."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Final

from durabridge.contract import SetupError
from durabridge.stores.drivers import locate_store
from durabridge.stores.encryption import Key, protected
from durabridge.stores.format_1 import NotUpgraded
from durabridge.stores.interface import ANYTHING_DUE, Access, Admin, Clock, Hints, Location, Store
from durabridge.stores.model import (
    NOBODY,
    Commit,
    ConversationTaken,
    Damaged,
    Due,
    Effect,
    Finding,
    GuardRow,
    Kind,
    Listed,
    Listing,
    Origin,
    OverQuota,
    Overtaken,
    Owner,
    Queue,
    Quota,
    Records,
    Row,
    Section,
    Selection,
    StoredEvent,
)

__all__ = [
    "ANYTHING_DUE",
    "DEFAULT_URL",
    "NOBODY",
    "Access",
    "Admin",
    "Clock",
    "Commit",
    "ConversationTaken",
    "Damaged",
    "Due",
    "Effect",
    "Finding",
    "GuardRow",
    "Hints",
    "Kind",
    "Listed",
    "Listing",
    "Location",
    "Origin",
    "OverQuota",
    "Overtaken",
    "Owner",
    "Queue",
    "Quota",
    "Records",
    "Row",
    "Section",
    "Selection",
    "Store",
    "StoredEvent",
    "describe_store",
    "locate_store",
    "needs_upgrade",
    "observe_store",
    "observe_to_copy",
    "open_store",
    "upgrade_store",
]

DEFAULT_URL: Final = "sqlite:///durabridge.db"


def open_store(
    url: str, clock: Clock | None = None, *, create: bool = True, keys: Sequence[Key] | None = None
) -> AbstractAsyncContextManager[Store]:
    """Tests may pass a `clock` to replace the store's. `keys` defaults to the environment's. Raises `SetupError`."""
    return protected(locate_store(url).open(clock, "create" if create else "write"), keys, "write")


def observe_to_copy(url: str) -> AbstractAsyncContextManager[Store]:
    """Opens the source of a migration. It may be unencrypted though a key is set, since migrating is how to encrypt."""
    return protected(locate_store(url).open(None, "read"), None, "copy")


def observe_store(
    url: str, clock: Clock | None = None, *, keys: Sequence[Key] | None = None
) -> AbstractAsyncContextManager[Store]:
    """Opens a store read-only and without hints. This works even while the database refuses writes."""
    return protected(locate_store(url).open(clock, "read"), keys, "read")


async def needs_upgrade(url: str) -> bool:
    """Also False if the store does not exist or cannot be opened."""
    try:
        async with locate_store(url).open(None, "read"):
            return False
    except SetupError as error:
        return isinstance(error, NotUpgraded)


async def upgrade_store(url: str) -> bool:
    """Returns False if the store was already in the current format. Raises `SetupError`."""
    location = locate_store(url)
    try:
        async with location.open(None, "read"):
            return False
    except NotUpgraded:
        async with location.open(None, "write"):
            return True


def describe_store(url: str) -> str:
    """The URL as it is safe and useful to print."""
    return locate_store(url).shown
