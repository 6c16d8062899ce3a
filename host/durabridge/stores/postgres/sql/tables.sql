-- Format 2 of the PostgreSQL store.
--
-- A row of the store's model is a row of `rows`, which every commit updates, and one of `origins`, which never
-- changes. All that grows is in `events` and `records`, so a commit costs the same however much a task holds. A step
-- changes no indexed column, so its update stays on its page (a HOT update) and touches no index of `rows`.
--
-- Users' text may hold NUL and be longer than an index entry. It is therefore kept as bytea, and indexed by a digest
-- that the client computes. An `owner` is the tenant's digest and then the actor's, so a tenant is a range of owners.
--
-- Each operation is one call of a routine in `writes.sql` or `reads.sql`. That gives three things. The server caches
-- the plans, although a pooler allows no prepared statements. A routine brings its own settings, so no session state is
-- needed. And a write commits without a further word from the client, so a frozen client holds no lock.
--
-- Nothing is locked to keep an invariant that a constraint can keep. Constraints see other transactions at every
-- isolation level, and make a writer wait only for one that truly conflicts. That is what lets a task be started in a
-- user's transaction, which may stay open for minutes.
--
-- `schema.py` fills in the placeholders, which begin with a colon. The settings forbid the plans that are cheap only
-- while a table is small, since a cached plan outlives that.

CREATE TABLE durabridge (
    format integer NOT NULL,
    id uuid NOT NULL DEFAULT gen_random_uuid()
);
INSERT INTO durabridge (format) VALUES (2);

CREATE TABLE rows (
    version bigint NOT NULL,
    first_event bigint NOT NULL DEFAULT 1,
    updated_at float8 NOT NULL,
    due_at float8,
    key bytea PRIMARY KEY,
    kind text COLLATE "C" NOT NULL,
    owner bytea NOT NULL,
    parent bytea,
    state text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    lease bytea,
    header bytea NOT NULL
) WITH (
    fillfactor = 70,
    toast_tuple_target = 4000,
    -- Each task that starts leaves a dead entry at the head of the due index, which only a vacuum takes away.
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 2000,
    vacuum_index_cleanup = on,
    vacuum_truncate = off  -- it would lock the table
);
-- The condition is always true. It keeps the planner from using this index for a query that does not repeat it.
CREATE INDEX rows_listed ON rows (kind, state, owner, updated_at, key) WHERE kind <> '';
CREATE INDEX rows_due ON rows (kind, queue, due_at, key) WHERE due_at IS NOT NULL;
CREATE INDEX rows_due_by_owner ON rows (kind, queue, owner, due_at, key) WHERE due_at IS NOT NULL;
CREATE INDEX rows_of_parent ON rows (parent) WHERE parent IS NOT NULL;

CREATE TABLE origins (
    key bytea PRIMARY KEY,
    tenant bytea NOT NULL,
    actor bytea NOT NULL,
    conversation bytea,
    idempotency_key bytea,
    request_digest bytea,  -- of the owner and the idempotency key
    -- These two are 128-bit digests and no addresses. Of the built-in types only inet has both = and <> in GiST.
    conversation_digest inet,
    owner_digest inet,
    CONSTRAINT one_owner_for_a_conversation
        EXCLUDE USING gist (conversation_digest inet_ops WITH =, owner_digest inet_ops WITH <>)
        WHERE (conversation_digest IS NOT NULL)
) WITH (vacuum_truncate = off);
CREATE UNIQUE INDEX origins_of_request ON origins (request_digest) WHERE request_digest IS NOT NULL;

CREATE TABLE events (
    id bigint NOT NULL,
    lasting boolean NOT NULL,
    key bytea NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (key, lasting, id)  -- so that a read of a task's content passes over no progress events
) WITH (vacuum_truncate = off);

CREATE TABLE records (
    key bytea NOT NULL,
    section text COLLATE "C" NOT NULL,
    name_digest bytea NOT NULL,
    name bytea NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (key, section, name_digest)
) WITH (vacuum_truncate = off);

-- Compression would hold up a whole group of commits, and gains nothing on files or on encrypted values.
ALTER TABLE rows ALTER header SET STORAGE EXTERNAL;
ALTER TABLE events ALTER data SET STORAGE EXTERNAL;
ALTER TABLE records ALTER data SET STORAGE EXTERNAL;

CREATE TABLE inboxes (
    updated_at float8 NOT NULL,
    key bytea NOT NULL,
    owner bytea NOT NULL,
    tenant bytea NOT NULL,
    actor bytea NOT NULL
) WITH (vacuum_truncate = off);
CREATE INDEX inboxes_of_task ON inboxes (key);
CREATE INDEX inboxes_listed ON inboxes (owner, updated_at, key) WHERE owner <> '';

-- An owner's number of tasks in a state is the sum of a few slots. A writer adds to one that nobody has locked, and
-- makes another if there is none, so writers never wait for each other.
--
-- While any transaction stays open, a slot's old versions cannot be cleaned up, and a plain lookup would read them all.
-- So each version has a higher `edition`, and a slot is looked up from that end of the index.
CREATE TABLE tallies (
    slot bigint GENERATED ALWAYS AS IDENTITY,
    edition bigint NOT NULL DEFAULT 0,
    tasks bigint NOT NULL,
    state text COLLATE "C" NOT NULL,
    owner bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.01, vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE INDEX tallies_of_state ON tallies (state, owner, slot, edition);

-- A user's transaction may be unable to see the newest version of a slot, so it notes each of its tasks here. The next
-- heartbeat moves them to the tallies.
CREATE TABLE untallied (
    state text COLLATE "C" NOT NULL,
    owner bytea NOT NULL
) WITH (vacuum_truncate = off);
CREATE INDEX untallied_of_owner ON untallied (owner);

-- Those that have the store open to write. Behind a pooler, the server's own list of sessions would not tell.
CREATE TABLE processes (
    id uuid PRIMARY KEY,
    expires_at timestamptz NOT NULL
) WITH (fillfactor = 30, vacuum_truncate = off);
