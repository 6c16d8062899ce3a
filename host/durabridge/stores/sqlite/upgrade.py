"""Takes a file from format 1 to format 2. That is one transaction, so a kill leaves the file in format 1."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Final

import apsw

from durabridge.contract import SetupError
from durabridge.logs import logger
from durabridge.stores import format_1
from durabridge.stores.interface import Access
from durabridge.stores.sqlite.connections import connect, connect_to_write, format_of
from durabridge.stores.sqlite.files import size_of
from durabridge.stores.sqlite.presence import Presence, locks_folder
from durabridge.stores.sqlite.schema import FORMAT, ROWS

CACHE_KIBIBYTES: Final = 32 * 1024


def upgrade_if_old(path: Path, access: Access) -> None:
    """Of several processes, one upgrades the file and the others wait, however long that takes."""
    lock = locks_folder(path) / "upgrade"
    # After a killed upgrade, even a read has to wait for whoever is recovering its long WAL.
    if not (path.is_file() and (lock.exists() or _is_old(path))):
        return
    if access == "read" and _is_old(path):
        raise format_1.NotUpgraded(path)
    try:
        with _holding(lock):
            if _is_old(path):
                _upgrade(path)
    except (apsw.ReadOnlyError, apsw.CantOpenError, OSError) as error:
        raise _failure(path, error, "Open it once as a user who may write to it and to its folder.") from error
    except (apsw.FullError, apsw.IOError) as error:
        megabytes = size_of(path) // 10**6 + 1
        advice = (
            f"It needs about {2 * megabytes} MB free beside the file, and {megabytes} MB in SQLITE_TMPDIR or TMPDIR."
        )
        raise _failure(path, error, advice) from error
    lock.unlink(missing_ok=True)


def _failure(path: Path, error: Exception, advice: str) -> SetupError:
    reason = error.strerror if isinstance(error, OSError) else error
    return SetupError(f"Cannot upgrade {path} from store format 1: {reason}. No task was changed. {advice}")


def _is_old(path: Path) -> bool:
    with closing(connect(path)) as db:
        return format_of(db, path) == 1


@contextmanager
def _holding(lock: Path) -> Iterator[None]:
    lock.parent.mkdir(mode=0o700, exist_ok=True)
    with closing(apsw.Connection(str(lock))) as db:
        if not _try_to_lock(db):
            logger.warning("Waiting for another process to upgrade the store.")
            while not _try_to_lock(db):
                time.sleep(0.05)
        yield


def _try_to_lock(db: apsw.Connection) -> bool:
    try:
        db.pragma("journal_mode", "OFF")
        db.execute("BEGIN IMMEDIATE")
    except apsw.BusyError:
        return False
    return True


def _upgrade(path: Path) -> None:
    with closing(connect_to_write(path)) as db:
        _refuse_old_processes(db, path)
        logger.warning("Upgrading %s to store format 2. Older versions of durabridge will refuse it.", path)
        db.pragma("cache_size", -CACHE_KIBIBYTES)
        db.execute("VACUUM")  # format 1 left the bytes of what it deleted in the file, having no `secure_delete`
        db.execute("BEGIN IMMEDIATE")
        _refuse_old_processes(db, path)
        _convert(db)
        db.pragma("user_version", FORMAT)
        db.execute("COMMIT")


def _refuse_old_processes(db: apsw.Connection, path: Path) -> None:
    """One that this misses can do no harm, since the table that it writes to will be gone."""
    presence = Presence(path)
    alive = sum(presence.is_alive(holder) for (holder,) in db.execute("SELECT id FROM holders"))
    if alive:
        raise SetupError(
            f"{path} is in store format 1, and {alive} process(es) of an older durabridge have it open. "
            "Stop them, and it is upgraded when it is next opened."
        )


def _convert(db: apsw.Connection) -> None:
    db.execute(
        """DROP TRIGGER count_new; DROP TRIGGER count_moved; DROP TRIGGER count_removed; DROP TABLE counts;
           ALTER TABLE inboxes RENAME TO old_inboxes;
           ALTER TABLE events RENAME COLUMN task TO row_id;
           ALTER TABLE records RENAME COLUMN task TO row_id;"""
    )
    _drop_indexes(db, "tasks")  # now, so that their pages are used again
    db.execute(ROWS)
    indexes = _drop_indexes(db, "rows")  # it is much quicker to sort afterwards
    db.executemany(
        """INSERT INTO rows (kind, state, queue, parent, tenant, actor, header, key,
                             id, conversation, idempotency_key, version, updated_at, due_at, lease, holder)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        _rows(db),
    )
    inboxes = db.execute("SELECT owner, updated_at, key FROM old_inboxes")
    db.executemany(
        "INSERT INTO inboxes VALUES (?, ?, ?, ?)",
        ((*format_1.owner_in(owner), updated_at, key) for owner, updated_at, key in inboxes),
    )
    db.execute("DROP TABLE tasks; DROP TABLE old_inboxes")
    db.execute(";".join(indexes))


def _drop_indexes(db: apsw.Connection, table: str) -> list[str]:
    """Returns the statements that made them."""
    sql = "SELECT name, sql FROM sqlite_schema WHERE type = 'index' AND tbl_name = ? AND sql IS NOT NULL"
    indexes = db.execute(sql, (table,)).fetchall()
    for name, _ in indexes:
        db.execute(f'DROP INDEX "{name}"')
    return [str(statement) for _, statement in indexes]


def _rows(db: apsw.Connection) -> Iterator[tuple[Any, ...]]:
    old = db.execute(
        """SELECT key, state, queue, owner, header,
                  id, conversation, idempotency_key, version, updated_at, due_at, lease, holder
           FROM tasks"""
    )
    for key, state, queue, owner, header, *unchanged in old:
        row = format_1.upgraded(key, state, queue)
        if row.parent:
            owner = db.execute("SELECT owner FROM tasks WHERE key = ?", (row.parent,)).get
            header = header or format_1.NEW_DELIVERY
        yield *row, *format_1.owner_in(owner), header, key, *unchanged
