"""What the writer's thread does for the file between transactions."""

from contextlib import suppress
from typing import Final

import apsw

from durabridge.stores.sqlite.connections import WAL_BYTES, waiting_at_most
from durabridge.stores.sqlite.files import Files, FilesLost, size_of

UPKEEP_SECONDS: Final = 0.5
TRIAL_BYTES: Final = 256 * 1024
PATIENCE_MILLISECONDS: Final = 20  # for a lock, since writes wait meanwhile

_NOT_THE_WRITES_FAULT: Final = (apsw.FullError, apsw.IOError, apsw.BusyError, apsw.ReadOnlyError, TimeoutError)


class Upkeep:
    """`trouble` is why a write last failed, until a trial write succeeds. A small write that fits proves nothing."""

    def __init__(self, db: apsw.Connection, files: Files) -> None:
        self.files = files
        self.trouble: Exception | None = None
        self._db = db
        self._is_saved = False

    def note(self, error: Exception) -> None:
        if isinstance(error, _NOT_THE_WRITES_FAULT):
            self.trouble = error
        elif isinstance(error, FilesLost):
            self.tend()  # at once, since whoever sees the refusal may kill this process

    def tend(self) -> None:
        """Whatever fails is tried again next time."""
        with suppress(apsw.Error, OSError), waiting_at_most(self._db, PATIENCE_MILLISECONDS):
            try:
                self.files.check()
            except FilesLost:
                self._save_what_was_acknowledged()
                return
            if self.trouble or size_of(f"{self.files.path}-wal") > WAL_BYTES:
                with suppress(apsw.Error):
                    self._empty_the_wal()
            if self.trouble:
                self._try_a_write()
                self.trouble = None

    def _save_what_was_acknowledged(self) -> None:
        """The open files still work. This leaves the main one whole, and no log to be applied to another file."""
        # At its close SQLite would delete the -wal and -shm by name, and those may be another store's by then.
        self._db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        if not (self._is_saved or self.files.is_overwritten):
            self._empty_the_wal()
            self._is_saved = True

    def _empty_the_wal(self) -> None:
        self._db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)

    def _try_a_write(self) -> None:
        """No row has the id 0."""
        self._db.execute("INSERT OR REPLACE INTO records VALUES (0, '', '', zeroblob(?))", (TRIAL_BYTES,))
        self._db.execute("DELETE FROM records WHERE row_id = 0")
