"""Reads a SQLite store URL."""

import os
import time
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from durabridge.contract import SetupError
from durabridge.stores.drivers import FORMS
from durabridge.stores.interface import Access, Clock, Store
from durabridge.stores.sqlite.store import open_sqlite


@dataclass(frozen=True, slots=True)
class SqliteFile:
    as_written: Path

    @property
    def path(self) -> Path:
        return self.as_written.resolve()

    @property
    def shown(self) -> str:
        return f"sqlite:///{self.path}"

    def open(self, clock: Clock | None, access: Access) -> AbstractAsyncContextManager[Store]:
        return open_sqlite(self.path, clock or time.time, access)


def parse(url: str) -> SqliteFile:
    scheme, _, rest = url.partition("://")
    if scheme.lower() != "sqlite":
        raise SetupError(f"There is no store for {scheme}:// URLs. {FORMS}")
    if rest in ("", "/", "/:memory:"):
        raise SetupError(f"The store URL names no file, and tasks in memory would not survive. {FORMS}")
    if not rest.startswith("/") or "?" in rest or "\0" in rest:
        raise SetupError(f"A SQLite store URL has three slashes, then a path, and no options. {FORMS}")
    return SqliteFile(Path(os.path.expanduser(rest[1:])))
