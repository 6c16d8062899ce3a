"""The statements of a commit. They run on the writer's thread, inside its transaction."""

from collections.abc import Collection
from functools import cache
from typing import Any

import apsw

from durabridge.stores.model import Commit, ConversationTaken, Origin, OverQuota, Overtaken, Quota
from durabridge.stores.sqlite.listing import any_state


def create(commit: Commit, origin: Origin, quota: Quota | None, holder: str, db: apsw.Connection) -> str | Exception:
    """A refusal is returned, since raising it would roll back the whole batch."""
    states = quota.states if quota else ()
    earlier, is_taken, counted = db.execute(
        _what_is_in_the_way(len(states)),
        (commit.key, *origin.owner, origin.idempotency_key, origin.conversation, *states),
    ).get
    if earlier is not None:
        return str(earlier)
    if commit.guard and not db.execute("SELECT 1 FROM rows WHERE key = ? AND version = ?", commit.guard).get:
        return Overtaken()
    if is_taken:
        return ConversationTaken()
    if quota and counted >= quota.most:
        return OverQuota()
    lasting = (origin.kind, *origin.owner, origin.conversation, origin.idempotency_key, origin.parent)
    db.execute(
        """INSERT INTO rows (key, version, header, state, updated_at, queue, due_at, lease,
                             kind, tenant, actor, conversation, idempotency_key, parent, holder)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, if(?8 IS NOT NULL, ?))""",
        (*_columns(commit), *lasting, holder),
    )
    _write_parts(commit, db.last_insert_rowid(), db)
    return commit.key


def update(commit: Commit, holder: str, db: apsw.Connection) -> bool:
    row_id = _update_in_place(commit, db) or _update_and_reindex(commit, holder, db)
    if row_id:
        _write_parts(commit, row_id, db)
    return bool(row_id)


def _update_in_place(commit: Commit, db: apsw.Connection) -> Any:
    """Most commits of a run move nothing. SQLite rewrites each index of a column that is set, even to its old value."""
    if commit.lease is None or commit.lease != commit.expected_lease:
        return None
    # RETURNING would cost a temporary table.
    row_id = db.execute(
        """SELECT id FROM rows
           WHERE key = ? AND version = ? AND lease = ? AND state = ? AND updated_at = ? AND queue = ?""",
        (commit.key, commit.version - 1, commit.lease, commit.state, commit.updated_at, commit.queue),
    ).get
    if row_id:
        db.execute("UPDATE rows SET version = ?, header = ? WHERE id = ?", (commit.version, commit.header, row_id))
    return row_id


def _update_and_reindex(commit: Commit, holder: str, db: apsw.Connection) -> Any:
    return db.execute(
        """UPDATE rows
           SET version = ?2, header = ?3, state = ?4, updated_at = ?5, queue = ?6, lease = ?8,
               due_at = if(lease = ?8, due_at, ?7),
               holder = if(lease = ?8, holder, ?8 IS NOT NULL, ?10)
           WHERE key = ?1 AND version = ?2 - 1 AND lease IS ?9
           RETURNING id""",
        (*_columns(commit), commit.expected_lease, holder),
    ).get


def remove(key: str, version: int, unless_states: Collection[str], db: apsw.Connection) -> bool:
    is_removable = db.execute(
        f"""SELECT 1 FROM rows AS it WHERE key = ? AND version = ?
            AND NOT EXISTS (SELECT * FROM rows WHERE conversation = it.conversation AND {any_state(unless_states)})""",
        (key, version, *unless_states),
    ).get
    if not is_removable:
        return False
    removed = db.execute("DELETE FROM rows WHERE key = ?1 OR parent = ?1 RETURNING id", (key,)).fetchall()
    db.executemany("DELETE FROM events WHERE row_id = ?", removed)
    db.executemany("DELETE FROM records WHERE row_id = ?", removed)
    db.execute("DELETE FROM inboxes WHERE key = ?", (key,))
    return True


@cache
def _what_is_in_the_way(states: int) -> str:
    # A lookup for each state. For IN, SQLite would fill a temporary table each time.
    count = "ifnull((SELECT number FROM counts WHERE kind = 'task' AND state = ? AND tenant = ?2 AND actor = ?3), 0)"
    return f"""SELECT (SELECT key FROM rows WHERE key = ?1
                       UNION ALL SELECT key FROM rows WHERE tenant = ?2 AND actor = ?3 AND idempotency_key = ?4),
                      (SELECT tenant != ?2 OR actor != ?3 FROM rows WHERE conversation = ?5),
                      {" + ".join([count] * states) or 0}"""


def _columns(it: Commit) -> tuple[Any, ...]:
    return (it.key, it.version, it.header, it.state, it.updated_at, it.queue, it.due_at, it.lease)


def _write_parts(commit: Commit, row_id: int, db: apsw.Connection) -> None:
    if commit.events:
        db.executemany(
            "INSERT INTO events (row_id, id, data, lasting) VALUES (?, ?, ?, ?)",
            [(row_id, *event) for event in commit.events],
        )
    if commit.first_event > 1:
        db.execute("DELETE FROM events WHERE row_id = ? AND lasting = 0 AND id < ?", (row_id, commit.first_event))
    if commit.records:
        db.executemany(
            "INSERT OR REPLACE INTO records (row_id, section, name, data) VALUES (?, ?, ?, ?)",
            [(row_id, *address, data) for address, data in commit.records.items()],
        )
    if commit.inboxes is not None:
        db.execute("DELETE FROM inboxes WHERE key = ?", (commit.key,))
        db.executemany(
            "INSERT INTO inboxes VALUES (?, ?, ?, ?)",
            [(*owner, commit.updated_at, commit.key) for owner in commit.inboxes],
        )
    if commit.effects:
        db.executemany(
            """INSERT INTO rows (key, kind, queue, header, due_at, updated_at, parent, tenant, actor, version, state)
               SELECT ?1, ?2, ?3, ?4, ?5, ?6, key, tenant, actor, 1, '' FROM rows WHERE id = ?7
               ON CONFLICT (key) DO UPDATE SET version = version + 1, queue = ?3, due_at = ifnull(due_at, ?5)""",
            [(*effect, commit.updated_at, row_id) for effect in commit.effects],
        )
