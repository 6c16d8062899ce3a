"""Tells which processes on this machine are alive, so that a dead one's leases need not run out.

Each open store locks an empty file of its own, and the operating system drops that lock when the process
dies. The lock is SQLite's: it works on every platform, and a forked child does not inherit it.
"""

import secrets
from contextlib import closing
from pathlib import Path

import apsw


def locks_folder(store_path: Path) -> Path:
    return store_path.with_name(f"{store_path.name}-locks")


class Presence:
    """`mark` says which files this process has open. It is part of the lock's name, for others to see."""

    def __init__(self, store_path: Path, mark: str = "") -> None:
        self.id = f"{secrets.token_hex(8)}-{mark}"
        self._folder = locks_folder(store_path)
        self._lock: apsw.Connection | None = None

    def take_lock(self) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._lock = apsw.Connection(str(self._folder / self.id))
        self._lock.set_busy_timeout(3000)  # a process that is opening the store may be looking at it just now
        self._lock.pragma("journal_mode", "OFF")
        self._lock.execute("BEGIN EXCLUSIVE")

    def marks(self) -> dict[str, str]:
        """Of each process that has a lock file, alive or not."""
        return {it.name: it.name.partition("-")[2] for it in self._folder.glob("*-*")}

    def has_died(self, holder: str) -> bool:
        """True only on proof. A lock file that cannot be seen proves nothing, so its leases run out."""
        return self._is_locked(holder) is False

    def is_alive(self, holder: str) -> bool:
        """True only on proof, too."""
        return self._is_locked(holder) is True

    def forget(self, holder: str) -> None:
        (self._folder / holder).unlink(missing_ok=True)

    def close(self) -> None:
        if self._lock:
            self._lock.close()

    def _is_locked(self, holder: str) -> bool | None:
        try:
            with closing(apsw.Connection(str(self._folder / holder), flags=apsw.SQLITE_OPEN_READONLY)) as db:
                db.pragma("user_version")
        except apsw.BusyError:
            return True
        except apsw.CantOpenError:
            return None
        return False
