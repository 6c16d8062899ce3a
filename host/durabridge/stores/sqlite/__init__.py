"""The SQLite store: one file, shared by any number of processes on one machine."""

from durabridge.stores.sqlite.store import open_sqlite

__all__ = ["open_sqlite"]
