"""Opens the file, and creates it."""

import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

import apsw

from durabridge.contract import SetupError
from durabridge.stores.sqlite.schema import APPLICATION_ID, FORMAT, PARTS, ROWS

BUSY_SECONDS: Final = 3
WAL_BYTES: Final = 8 * 1024 * 1024
"""Twice the size at which SQLite starts the WAL over, if no reader is in the way. A larger one is cut back."""


def connect(path: Path) -> apsw.Connection:
    db = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)
    db.set_busy_timeout(BUSY_SECONDS * 1000)
    return db


def connect_to_existing(path: Path) -> apsw.Connection:
    """It needs no write lock, and leaves a file that is not yet a store as it is."""
    if not path.exists():
        raise SetupError(f"There is no store at {path}.")
    db = connect(path)
    try:
        if not format_of(db, path):
            raise SetupError(f"There is no store at {path}: the file is empty.")
    except BaseException:
        db.close()
        raise
    return db


def connect_to_write(path: Path) -> apsw.Connection:
    """Its commits are synced to disk, and it zeroes what it frees, which `scrub.py` relies on."""
    db = connect(path)
    try:
        format_of(db, path)  # before any write, so that a file that is not ours stays as it is
        if db.readonly("main"):
            raise PermissionError(errno.EACCES, "this user may not write to it")
        _use_wal(db)
        db.pragma("synchronous", "FULL")
        db.pragma("fullfsync", True)
        db.pragma("secure_delete", True)
        db.pragma("journal_size_limit", WAL_BYTES)
    except BaseException:
        db.close()
        raise
    return db


def prepare(path: Path) -> apsw.Connection:
    """Create the store if there is none, and return a connection to write with."""
    # Only a new file is opened here: closing a descriptor of one in use would drop SQLite's locks on it.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    db = connect_to_write(path)
    try:
        db.pragma("temp_store", "MEMORY")  # or a batch's statement journal spills into a file
        db.execute("BEGIN IMMEDIATE")
        if not format_of(db, path):
            db.execute(ROWS + PARTS)
            db.pragma("application_id", APPLICATION_ID)
            db.pragma("user_version", FORMAT)
        db.execute("COMMIT")
    except BaseException:
        db.close()
        raise
    return db


@contextmanager
def waiting_at_most(db: apsw.Connection, milliseconds: int) -> Iterator[None]:
    """For a lock that another connection holds."""
    usual = db.pragma("busy_timeout")
    db.set_busy_timeout(milliseconds)
    try:
        yield
    finally:
        db.set_busy_timeout(usual)


def format_of(db: apsw.Connection, path: Path) -> int:
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
    ).get
    if application != APPLICATION_ID and (application or version or tables):
        raise SetupError(f"{path} is another program's database. Give durabridge a file of its own.")
    if version > FORMAT:
        raise SetupError(
            f"{path} is in store format {version}, and this durabridge reads up to format {FORMAT}. Upgrade durabridge."
        )
    return int(version)


def _use_wal(db: apsw.Connection) -> None:
    # When two processes switch a new file at once, SQLite fails one without waiting for the lock.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.pragma("journal_mode", "WAL")
            return
        except apsw.BusyError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)
