"""Checks the file, and the disk under it. It writes nothing."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Final

import apsw

from durabridge.stores.model import Finding
from durabridge.stores.sqlite import connections
from durabridge.stores.sqlite.files import size_of

MOUNTS: Final = Path("/proc/self/mounts")
LITTLE_SPACE: Final = 100 * 10**6
_REMOTE: Final = ("nfs", "nfs4", "cifs", "smb3", "fuse.sshfs", "fuse.s3fs", "fuse.gcsfuse", "ceph", "glusterfs")
_IN_MEMORY: Final = ("tmpfs", "ramfs")


def examine(path: Path) -> Iterator[Finding]:
    with closing(connections.connect(path)) as db:
        yield _integrity(db)
        yield _write_lock(db)
    yield _durability(path)
    free = shutil.disk_usage(path).free
    size = size_of(path, f"{path}-wal")
    space = f"The store takes {size / 1e6:,.1f} MB, and its disk has {free / 1e6:,.0f} MB free."
    yield Finding("fault" if free < LITTLE_SPACE else "ok", "space", space)
    if os.name == "posix" and (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
        yield Finding("warning", "privacy", f"The file has mode {mode:o}, so others may read every task. Use 600.")


def _integrity(db: apsw.Connection) -> Finding:
    try:
        verdict = db.execute("PRAGMA quick_check(1)").get
    except apsw.Error as error:
        verdict = str(error)
    if verdict == "ok":
        return Finding("ok", "integrity", "The file passes SQLite's quick check.")
    return Finding("fault", "integrity", f"The file is damaged. Restore a backup. {verdict}")


def _write_lock(db: apsw.Connection) -> Finding:
    if db.readonly("main"):
        return Finding("fault", "writes", "This user may not write to the file.")
    try:
        db.execute("BEGIN IMMEDIATE; ROLLBACK")
    except apsw.BusyError:
        text = (
            "Another process holds the write lock, so no task moves. Look for one that is stopped, or a sqlite3 shell."
        )
        return Finding("fault", "writes", text)
    except apsw.Error as error:
        return Finding("fault", "writes", f"The file takes no writes: {error}.")
    return Finding("ok", "writes", "The write lock is to be had.")


def _durability(path: Path) -> Finding:
    """Each process sets SQLite's own options as it opens the file, so only the disk can be wrong."""
    kind = _file_system(path)
    if kind in _REMOTE:
        return Finding("fault", "durability", f"The file is on {kind}, where SQLite's locks fail. Use a local disk.")
    if kind in _IN_MEMORY:
        return Finding("warning", "durability", f"The file is on {kind}, in memory: a reboot loses every task.")
    return Finding("ok", "durability", f"Every commit is synced to disk{f' ({kind})' if kind else ''}.")


def _file_system(path: Path) -> str | None:
    """Known on Linux only."""
    if not MOUNTS.exists():
        return None
    mounts = (line.split(" ")[1:3] for line in MOUNTS.read_text(errors="replace").splitlines())
    kinds = {Path(folder.replace(r"\040", " ")): kind for folder, kind in mounts}
    return next((kinds[it] for it in (path, *path.parents) if it in kinds), None)
