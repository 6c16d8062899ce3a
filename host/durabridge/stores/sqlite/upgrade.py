"""Takes a file from format 1 to format 2. It runs in one transaction, so a kill leaves the file as it was."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apsw

from durabridge.contract import SetupError
from durabridge.logs import logger
from durabridge.stores import format_1
from durabridge.stores.sqlite.presence import Presence
from durabridge.stores.sqlite.schema import ROWS


def upgrade_format_1(db: apsw.Connection, path: Path) -> None:
    """An old process that this misses can do no harm, since the table that it writes to is gone."""
    presence = Presence(path)
    if alive := sum(presence.is_alive(holder) for (holder,) in db.execute("SELECT id FROM holders")):
        raise SetupError(
            f"{path} is in store format 1, and {alive} process(es) of an older durabridge have it open. "
            "Stop them, and it is upgraded when it is next opened."
        )
    logger.warning("Upgrading %s to store format 2. Older versions of durabridge will refuse it.", path)
    db.execute(
        """DROP TRIGGER count_new; DROP TRIGGER count_moved; DROP TRIGGER count_removed; DROP TABLE counts;
           ALTER TABLE inboxes RENAME TO old_inboxes;
           ALTER TABLE events RENAME COLUMN task TO row_id;
           ALTER TABLE records RENAME COLUMN task TO row_id;"""
    )
    db.execute(ROWS)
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
