"""The file's format.

Every commit rewrites one small row of `rows`. All that grows (events, records) is in tables of its own, so a commit
costs the same however much a task holds. `rows_due` is the due index: a queued task is due now, a sleeping one at its
timer, a leased one when the lease runs out, and a finished one, for retention, when it ended. Triggers keep `counts`,
so that a total or a quota reads no task.
"""

from typing import Final

APPLICATION_ID: Final = int.from_bytes(b"dura")
FORMAT: Final = 2

ROWS: Final = """
    CREATE TABLE rows (
        id INTEGER PRIMARY KEY,
        key TEXT NOT NULL UNIQUE,
        kind TEXT NOT NULL,
        tenant TEXT NOT NULL,
        actor TEXT NOT NULL,
        conversation TEXT,
        idempotency_key TEXT,
        parent TEXT,
        version INTEGER NOT NULL,
        state TEXT NOT NULL,
        updated_at REAL NOT NULL,
        queue TEXT NOT NULL,
        due_at REAL,
        lease TEXT,
        holder TEXT,  -- the process that took the lease
        header BLOB NOT NULL
    ) STRICT;
    CREATE UNIQUE INDEX rows_retried ON rows (tenant, actor, idempotency_key) WHERE idempotency_key IS NOT NULL;
    CREATE INDEX rows_listed ON rows (kind, state, tenant, actor, updated_at, key);
    CREATE INDEX rows_in_conversation ON rows (conversation, state, updated_at, key) WHERE conversation IS NOT NULL;
    CREATE INDEX rows_of_parent ON rows (parent) WHERE parent IS NOT NULL;
    CREATE INDEX rows_due ON rows (kind, queue, due_at, key) WHERE due_at IS NOT NULL;
    CREATE INDEX rows_due_for ON rows (tenant, actor, kind, queue, due_at, key) WHERE due_at IS NOT NULL;
    CREATE INDEX rows_held ON rows (holder) WHERE holder IS NOT NULL;

    CREATE TABLE inboxes (
        tenant TEXT NOT NULL,
        actor TEXT NOT NULL,
        updated_at REAL NOT NULL,
        key TEXT NOT NULL,
        PRIMARY KEY (tenant, actor, updated_at, key)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX inboxes_of_row ON inboxes (key);

    CREATE TABLE counts (
        kind TEXT NOT NULL,
        state TEXT NOT NULL,
        tenant TEXT NOT NULL,
        actor TEXT NOT NULL,
        number INTEGER NOT NULL,
        PRIMARY KEY (kind, state, tenant, actor)
    ) STRICT, WITHOUT ROWID;
    CREATE TRIGGER count_new AFTER INSERT ON rows BEGIN
        INSERT INTO counts VALUES (new.kind, new.state, new.tenant, new.actor, 1)
        ON CONFLICT DO UPDATE SET number = number + 1;
    END;
    CREATE TRIGGER count_moved AFTER UPDATE OF state ON rows WHEN new.state != old.state BEGIN
        UPDATE counts SET number = number - 1
        WHERE kind = old.kind AND state = old.state AND tenant = old.tenant AND actor = old.actor;
        INSERT INTO counts VALUES (new.kind, new.state, new.tenant, new.actor, 1)
        ON CONFLICT DO UPDATE SET number = number + 1;
    END;
    CREATE TRIGGER count_removed AFTER DELETE ON rows BEGIN
        UPDATE counts SET number = number - 1
        WHERE kind = old.kind AND state = old.state AND tenant = old.tenant AND actor = old.actor;
    END;
    CREATE TRIGGER count_ran_out AFTER UPDATE ON counts WHEN new.number = 0 BEGIN
        DELETE FROM counts WHERE kind = new.kind AND state = new.state AND tenant = new.tenant AND actor = new.actor;
    END;
    """

PARTS: Final = """
    CREATE TABLE events (
        row_id INTEGER NOT NULL,
        lasting INTEGER NOT NULL,  -- before id, so that a read passes over no progress events
        id INTEGER NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (row_id, lasting, id)
    ) STRICT, WITHOUT ROWID;

    CREATE TABLE records (
        row_id INTEGER NOT NULL,
        section TEXT NOT NULL,
        name TEXT NOT NULL,
        data BLOB NOT NULL,
        UNIQUE (row_id, section, name)
    ) STRICT;

    CREATE TABLE holders (id TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
    """
