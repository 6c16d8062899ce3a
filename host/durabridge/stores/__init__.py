"""The `Store` interface, and the choice of a store by URL."""

import time
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Final

from durabridge.contract import SetupError
from durabridge.stores.interface import (
    Clock,
    Commit,
    ConversationTaken,
    Listing,
    Origin,
    OverQuota,
    Records,
    Row,
    Section,
    Store,
    StoredEvent,
)
from durabridge.stores.sqlite import open_sqlite

__all__ = [
    "DEFAULT_URL",
    "Clock",
    "Commit",
    "ConversationTaken",
    "Listing",
    "Origin",
    "OverQuota",
    "Records",
    "Row",
    "Section",
    "Store",
    "StoredEvent",
    "describe_store",
    "open_store",
]

DEFAULT_URL: Final = "sqlite:///durabridge.db"
_FORMS: Final = "Use sqlite:///relative/path.db or sqlite:////absolute/path.db."


def open_store(url: str, clock: Clock = time.time) -> AbstractAsyncContextManager[Store]:
    return open_sqlite(_sqlite_path(url), clock)


def describe_store(url: str) -> str:
    """The URL as it is safe and useful to print."""
    return f"sqlite:///{_sqlite_path(url)}"


def _sqlite_path(url: str) -> Path:
    """An error repeats no more of a URL than its scheme, since the rest may hold a password."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        raise SetupError(f"The store must be given as a URL. {_FORMS}")
    if scheme.lower() != "sqlite":
        raise SetupError(f"There is no store for {scheme}:// URLs. {_FORMS}")
    if rest in ("", "/", "/:memory:"):
        raise SetupError(f"The store URL names no file, and tasks in memory would not survive. {_FORMS}")
    if not rest.startswith("/") or "?" in rest:
        raise SetupError(f"A SQLite store URL has three slashes, then a path, and no options. {_FORMS}")
    return Path(rest[1:]).expanduser().resolve()
