"""The statements of a commit. They run on the writer's thread, inside its transaction."""

from typing import Any, Final

import apsw

from durabridge.contract import TaskKey
from durabridge.stores.interface import UNFINISHED, Commit, ConversationTaken, Origin, OverQuota

# Not IN, for which SQLite would fill a temporary table each time.
_UNFINISHED: Final = " OR ".join(f"+state = '{state}'" for state in UNFINISHED)


def create(commit: Commit, origin: Origin, holder: str, db: apsw.Connection) -> TaskKey | Exception:
    """A refusal is returned, since raising it would roll back the whole batch."""
    earlier, conversation_owner, unfinished = db.execute(
        f"""SELECT (SELECT key FROM tasks WHERE key = ?1
                    UNION ALL SELECT key FROM tasks WHERE owner = ?2 AND idempotency_key = ?3),
                   (SELECT owner FROM tasks WHERE conversation = ?4),
                   (SELECT total(tasks) FROM counts WHERE owner = ?2 AND ({_UNFINISHED}))""",
        (commit.key, origin.owner, origin.idempotency_key, origin.conversation),
    ).get
    if earlier is not None:
        return str(earlier)
    if conversation_owner not in (None, origin.owner):
        return ConversationTaken()
    if origin.quota is not None and unfinished >= origin.quota:
        return OverQuota()
    db.execute(
        """INSERT INTO tasks (key, version, header, state, updated_at, queue, due_at,
                              lease, owner, conversation, idempotency_key, holder)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, if(?8 IS NOT NULL, ?))""",
        (*_columns(commit), commit.lease, origin.owner, origin.conversation, origin.idempotency_key, holder),
    )
    _write_parts(commit, db.last_insert_rowid(), db)
    return commit.key


def update(commit: Commit, holder: str, db: apsw.Connection) -> bool:
    task = db.execute(
        """UPDATE tasks
           SET version = ?2, header = ?3, state = ?4, updated_at = ?5, queue = ?6, lease = ?8,
               due_at = if(lease = ?8, due_at, ?7),
               holder = if(lease = ?8, holder, ?8 IS NOT NULL, ?10)
           WHERE key = ?1 AND version = ?2 - 1 AND lease IS ?9
           RETURNING id""",
        (*_columns(commit), commit.lease, commit.expected_lease, holder),
    ).get
    if task is not None:
        _write_parts(commit, task, db)
    return task is not None


def remove(key: TaskKey, version: int, db: apsw.Connection) -> bool:
    outbox = "key > ?1 || '.' AND key < ?1 || '/'"
    task = db.execute(
        f"""SELECT id FROM tasks AS it WHERE key = ?1 AND version = ?2
            AND NOT EXISTS (SELECT * FROM tasks WHERE {outbox} AND due_at IS NOT NULL)
            AND NOT EXISTS (SELECT * FROM tasks WHERE conversation = it.conversation AND ({_UNFINISHED}))""",
        (key, version),
    ).get
    if task is None:
        return False
    db.execute(f"DELETE FROM tasks WHERE key = ?1 OR ({outbox})", (key,))
    db.execute("DELETE FROM inboxes WHERE key = ?", (key,))
    db.execute("DELETE FROM events WHERE task = ?", (task,))
    db.execute("DELETE FROM records WHERE task = ?", (task,))
    return True


def _columns(commit: Commit) -> tuple[Any, ...]:
    return (commit.key, commit.version, commit.header, commit.state, commit.updated_at, commit.queue, commit.due_at)


def _write_parts(commit: Commit, task: int, db: apsw.Connection) -> None:
    if commit.events:
        db.executemany(
            "INSERT INTO events (task, id, data, lasting) VALUES (?, ?, ?, ?)",
            [(task, *event) for event in commit.events],
        )
    if commit.first_event > 1:
        db.execute("DELETE FROM events WHERE task = ? AND lasting = 0 AND id < ?", (task, commit.first_event))
    if commit.records:
        db.executemany(
            "INSERT OR REPLACE INTO records (task, section, name, data) VALUES (?, ?, ?, ?)",
            [(task, *address, data) for address, data in commit.records.items()],
        )
    if commit.inboxes is not None:
        db.execute("DELETE FROM inboxes WHERE key = ?", (commit.key,))
        db.executemany(
            "INSERT INTO inboxes VALUES (?, ?, ?)", [(owner, commit.updated_at, commit.key) for owner in commit.inboxes]
        )
    if commit.outbox:
        db.executemany(
            """INSERT INTO tasks (key, queue, due_at, updated_at, owner, version, state, header)
               VALUES (?1, ?2, ?3, ?3, '', 1, 'outbox', x'')
               ON CONFLICT (key) DO UPDATE SET version = version + 1, queue = ?2, due_at = ifnull(due_at, ?3)""",
            [(key, queue, commit.updated_at) for key, queue in commit.outbox.items()],
        )
