"""A copy of the file as it was at one commit, made while others go on writing."""

import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import apsw

from durabridge.contract import LISTED_STATES, SetupError
from durabridge.stores.sqlite import connections
from durabridge.stores.sqlite.files import SUFFIXES, refuse_other_files_in_use
from durabridge.stores.sqlite.store import explaining


def back_up(source: Path, target: Path, *, overwrite: bool = False) -> int:
    """Returns the number of tasks. `target` appears whole, checked and synced, or not at all. Raises `SetupError`."""
    with explaining(source):
        refuse_other_files_in_use(source)
        db = connections.connect_to_existing(source)
    try:
        with closing(db):
            _check_target(source, target, overwrite)
            # In a folder of its own, which also takes SQLite's journal, and nobody else can read.
            with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as folder:
                (copy := Path(folder) / "copy").touch(0o600)
                db.pragma("secure_delete", True)
                db.execute("VACUUM INTO ?", (str(copy),))  # one read transaction, which holds up no writer
                tasks = _finish(copy)
                _sync(copy)
                _publish(copy, target, overwrite)
        if sys.platform != "win32":
            _sync(target.parent)
    except (apsw.Error, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise SetupError(f"Cannot back up {source} to {target}: {reason}.") from error
    return tasks


def _check_target(source: Path, target: Path, overwrite: bool) -> None:
    if target.is_dir():
        raise SetupError(f"{target} is a folder. Name the file to write.")
    if not target.parent.is_dir():
        raise SetupError(f"The folder {target.parent} does not exist.")
    if str(target.resolve()) in (f"{source}{suffix}" for suffix in SUFFIXES):
        raise SetupError(f"{target} is the store itself.")
    for log in (Path(f"{target}-wal"), Path(f"{target}-journal")):
        if log.exists():
            raise SetupError(f"{log} is in the way: it is in use, or SQLite would apply it to the backup.")
    if os.path.lexists(target) and not overwrite:
        raise SetupError(f"{target} exists. Choose another name, or pass --force to replace it.")


def _finish(copy: Path) -> int:
    with closing(connections.connect(copy)) as db:
        # The store is not upgraded for a backup, so that there can be one for an older durabridge to go back to.
        rows = "tasks" if connections.format_of(db, copy) == 1 else "rows"
        # No process has the copy open, and nobody could ever prove these dead: their lock files are not beside it.
        db.pragma("secure_delete", True)  # it may be restored, and `scrub.py` relies on this
        with db:
            db.execute("DELETE FROM holders")
            db.execute(
                f"UPDATE {rows} SET holder = NULL, due_at = min(due_at, ?) WHERE holder IS NOT NULL", (time.time(),)
            )
        if (verdict := db.execute("PRAGMA integrity_check(1)").get) != "ok":
            raise SetupError(f"The copy is damaged, and was not kept: {verdict}")
        states = db.execute(f"SELECT state, count(*) FROM {rows} GROUP BY state")
        return sum(tasks for state, tasks in states if state in LISTED_STATES)


def _publish(copy: Path, target: Path, overwrite: bool) -> None:
    if not overwrite:
        try:
            return os.link(copy, target)  # unlike a rename, it fails if another backup got there first
        except OSError:  # that, or the file system has no links
            target.touch(0o600, exist_ok=False)
    return os.replace(copy, target)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
