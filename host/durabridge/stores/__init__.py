"""The `Store` interface, and the opening of a store by its URL."""

from contextlib import AbstractAsyncContextManager
from typing import Final

from durabridge.stores.drivers import locate_store
from durabridge.stores.findings import Finding
from durabridge.stores.interface import ANYTHING_DUE, Access, Admin, Clock, Hints, Location, Store
from durabridge.stores.model import (
    NOBODY,
    Commit,
    ConversationTaken,
    Due,
    Effect,
    Kind,
    Listed,
    Listing,
    Origin,
    OverQuota,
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
    "Due",
    "Effect",
    "Finding",
    "Hints",
    "Kind",
    "Listed",
    "Listing",
    "Location",
    "Origin",
    "OverQuota",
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
    "observe_store",
    "open_store",
]

DEFAULT_URL: Final = "sqlite:///durabridge.db"


def open_store(url: str, clock: Clock | None = None, *, create: bool = True) -> AbstractAsyncContextManager[Store]:
    """`clock` stands in for the store's own, in tests. Raises `SetupError`."""
    return locate_store(url).open(clock, "create" if create else "write")


def observe_store(url: str, clock: Clock | None = None) -> AbstractAsyncContextManager[Store]:
    """Only to read, and not to `watch`. It works while the store can take no write, and counts as no process."""
    return locate_store(url).open(clock, "read")


def describe_store(url: str) -> str:
    """The URL as it is safe and useful to print."""
    return locate_store(url).shown
