"""Notices that the files which a process has open are no longer the ones at the store's path.

SQLite goes on writing to a file that has been deleted, and all of that is gone when the process ends. So the writer
looks after each commit, before it acknowledges any of it.
"""

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Final

import apsw

from durabridge.contract import SetupError
from durabridge.logs import logger
from durabridge.stores.sqlite.presence import Presence

SUFFIXES: Final = ("", "-wal", "-shm")
_JOURNAL_MODE_AT: Final = 18  # in the file's header
_WAL_MODE: Final = b"\2"

_IF_MOVED: Final = "Then put the file back if it was moved, or else restore a backup, and start them again."
_IF_LOG_IS_GONE: Final = "Then start them again. Do not kill them: they save what they have acknowledged as they stop."
_IF_OVERWRITTEN: Final = "Then remove its -wal and -shm files, restore a backup, and start them again."


class FilesLost(Exception):
    """It lasts until the process ends, since there is no knowing what was done with the files meanwhile."""


class Files:
    """As they are when this is made, which must be while a connection has them open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.are_lost = False
        self.is_overwritten = False
        self._names = _names(path)
        self._inodes = _inodes(self._names)
        self._bytes = open_bytes(path)
        self._looking = threading.Lock()

    @property
    def mark(self) -> str:
        return _mark(self._inodes)

    def check(self) -> None:
        with self._looking:
            if not self.are_lost:
                self._look()
        if self.are_lost:
            raise FilesLost("The store's files were deleted, moved or replaced.")

    def close(self) -> None:
        self._bytes.xClose()

    def _look(self) -> None:
        inodes = _inodes(self._names)
        if inodes != self._inodes:
            name = next(name for name, now, then in zip(self._names, inodes, self._inodes, strict=True) if now != then)
            self._lose(
                f"{name} was deleted, moved or replaced", _IF_MOVED if name == self._names[0] else _IF_LOG_IS_GONE
            )
        elif self._bytes.xRead(1, _JOURNAL_MODE_AT) != _WAL_MODE:  # a backup is not in WAL mode, nor is an empty file
            self.is_overwritten = True
            self._lose(f"{self.path} was overwritten", _IF_OVERWRITTEN)

    def _lose(self, what: str, advice: str) -> None:
        self.are_lost = True
        logger.error("%s while in use, so every write is refused. Stop all processes of this store. %s", what, advice)


def refuse_other_files_in_use(path: Path) -> None:
    """Two processes with different files under one name would split the store in two, or corrupt it."""
    presence = Presence(path)
    # A process that is alive both before and after the look had its files open during it.
    marks = {holder: mark for holder, mark in presence.marks().items() if presence.is_alive(holder)}
    present = _mark(_inodes(_names(path)))
    if any(mark != present and presence.is_alive(holder) for holder, mark in marks.items()):
        raise SetupError(
            f"{path}, or its -wal or -shm file, was deleted, moved or replaced under a process that is still running. "
            "Stop that process first. Its log says what to do."
        )


def open_bytes(path: Path) -> apsw.VFSFile:
    """Through SQLite, since closing a descriptor of our own would drop this process's locks on the file."""
    return apsw.VFSFile("", str(path), [apsw.SQLITE_OPEN_MAIN_DB | apsw.SQLITE_OPEN_READWRITE, 0])


def size_of(*paths: str | Path) -> int:
    size = 0
    for path in paths:
        with suppress(OSError):
            size += os.path.getsize(path)
    return size


def _names(path: Path) -> list[str]:
    return [f"{path}{suffix}" for suffix in SUFFIXES]


def _inodes(names: list[str]) -> list[int | None]:
    return [_inode(name) for name in names]


def _inode(name: str) -> int | None:
    try:
        return os.stat(name).st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None


def _mark(inodes: list[int | None]) -> str:
    return ".".join(map(str, inodes))
