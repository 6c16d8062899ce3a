"""Overwrites what is left of removed rows, while other processes go on writing.

Every connection that writes has `secure_delete` on, so SQLite zeroes each cell and each page that it frees. That misses
two places. One is the WAL, which has earlier versions of pages. The other is the gap in the middle of a b-tree page:
when SQLite (up to 3.54 at least) moves cells to balance a tree, it leaves copies there, which outlive the row. VACUUM
would clear them, but holds the write lock while it copies the whole file. So this zeroes the gaps in place, a stretch
of the file at a time.

The file format (https://sqlite.org/fileformat2.html) gives the gap no meaning, so no reader is disturbed, and a crash
cannot leave a page half right. What must not happen is that a checkpoint replaces a page between our reading it and
writing to it. None can while we hold the write lock and all of the WAL has been copied to the file.
"""

import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Final

import apsw

from durabridge.contract import Unavailable
from durabridge.stores.sqlite.connections import connect, connect_to_write
from durabridge.stores.sqlite.files import open_bytes
from durabridge.stores.sqlite.schema import FORMAT

TURN_SECONDS: Final = 0.2
PAUSE_SECONDS: Final = 0.15  # a writer that waits for the lock tries every 0.1 s
READER_SECONDS: Final = 1.0  # writers wait meanwhile
TRUNCATE_SECONDS: Final = 5.0

DONE: Final = "The bytes of the removed rows were overwritten in the file and its -wal. Backups still have them."
PREVENTED: Final = (
    "The bytes of the removed rows may still be in the file and its -wal, because another program is in the middle "
    "of reading it, such as a backup or a sqlite3 shell. Run this again when that has finished."
)

# By a page's first byte. Any other page starts with a page number, whose first byte is 0 or 1 below _MOST_PAGES.
_HEADER_BYTES: Final = {2: 12, 5: 12, 10: 8, 13: 8}
_MOST_PAGES: Final = 2**25
_LOCK_BYTES_AT: Final = 2**30
_WAL_HEADER_BYTES: Final = 32
_FRAME_HEADER_BYTES: Final = 24


class _ReaderInTheWay(Exception):
    pass


def scrub(path: Path) -> str:
    with ExitStack() as stack:
        writer = stack.enter_context(closing(connect_to_write(path)))
        reader = stack.enter_context(closing(connect(path)))
        file = open_bytes(path)
        stack.callback(file.xClose)
        try:
            if writer.pragma("auto_vacuum") or writer.pragma("page_count") >= _MOST_PAGES:
                writer.execute("VACUUM")  # in such a file, the first byte does not tell what a page is
            else:
                _Sweep(path, writer, reader, file).run()
            _checkpoint(reader, apsw.SQLITE_CHECKPOINT_TRUNCATE, TRUNCATE_SECONDS)
        except _ReaderInTheWay:
            raise Unavailable(PREVENTED) from None
    return DONE


class _Sweep:
    def __init__(self, path: Path, writer: apsw.Connection, reader: apsw.Connection, file: apsw.VFSFile) -> None:
        self._path = path
        self._writer = writer
        self._reader = reader
        self._file = file
        self._page_bytes: int = writer.pragma("page_size")
        self._next_page = 2  # the first has only the schema

    def run(self) -> None:
        while not self._take_a_turn():
            time.sleep(PAUSE_SECONDS)
        self._reader.execute("ROLLBACK")

    def _take_a_turn(self) -> bool:
        """True if it came to the end of the file."""
        self._writer.execute("BEGIN IMMEDIATE")
        if self._reader.in_transaction:
            self._reader.execute("ROLLBACK")
        frames = _checkpoint(self._reader, apsw.SQLITE_CHECKPOINT_PASSIVE, READER_SECONDS)
        last_page = self._writer.pragma("page_count")
        # Balancing also swaps page numbers, so a page that is still to do may have moved behind us since the last turn.
        for page in set(self._pages_in_wal(frames)):
            if 1 < page < self._next_page:
                self._zero_gap(page)
        until = time.monotonic() + TURN_SECONDS
        while self._next_page <= last_page:
            self._zero_gap(self._next_page)
            self._next_page += 1
            if time.monotonic() > until:
                break
        # While this snapshot is held, every page that others write stays in the WAL, where the next turn finds it.
        self._reader.execute("BEGIN; SELECT count(*) FROM sqlite_schema").fetchall()
        # A commit makes every other connection drop its cache, from which it would write the old gaps back.
        self._writer.pragma("user_version", FORMAT)
        self._writer.execute("COMMIT")
        self._file.xSync(apsw.SQLITE_SYNC_FULL)
        return bool(self._next_page > last_page)

    def _zero_gap(self, page: int) -> None:
        offset = (page - 1) * self._page_bytes
        if offset == _LOCK_BYTES_AT:
            return
        data = self._file.xRead(self._page_bytes, offset)
        if len(data) < self._page_bytes or data[0] not in _HEADER_BYTES:
            return
        cells, content_at = struct.unpack_from(">HH", data, 3)
        start = _HEADER_BYTES[data[0]] + 2 * cells
        gap = data[start : content_at or 65536]
        zeros = bytes(len(gap))
        if gap != zeros:
            self._file.xWrite(zeros, offset + start)

    def _pages_in_wal(self, frames: int) -> Iterator[int]:
        with open(f"{self._path}-wal", "rb", buffering=0) as wal:  # SQLite keeps no lock on this one
            for frame in range(frames):
                wal.seek(_WAL_HEADER_BYTES + frame * (_FRAME_HEADER_BYTES + self._page_bytes))
                yield int.from_bytes(wal.read(4))


def _checkpoint(db: apsw.Connection, mode: int, seconds: float) -> int:
    """Copies the whole WAL to the file, and returns how many frames it has."""
    db.set_busy_timeout(500)
    db.pragma("user_version")  # a connection opens the WAL at its first read
    deadline = time.monotonic() + seconds
    while True:
        try:
            frames, copied = db.wal_checkpoint(mode=mode)
            if frames == copied:
                return frames
        except apsw.BusyError:
            pass
        if time.monotonic() > deadline:
            raise _ReaderInTheWay
        time.sleep(PAUSE_SECONDS if mode == apsw.SQLITE_CHECKPOINT_TRUNCATE else 0.005)
