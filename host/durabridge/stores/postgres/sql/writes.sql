-- The routines that write. `changes.py` makes the JSON that these types are filled from. Headers and data are base64.

CREATE TYPE new_event AS (id bigint, data text, lasting boolean);
CREATE TYPE new_record AS (section text, name_digest bytea, name bytea, data text);
CREATE TYPE new_inbox AS (owner bytea, tenant bytea, actor bytea);
CREATE TYPE effect AS (key bytea, kind text, queue text, header text, due_at float8);
CREATE TYPE addition AS (
    key bytea, version bigint, lease bytea, section text, name_digest bytea, name bytea, data text
);
CREATE TYPE change AS (
    operation text,
    key bytea, version bigint, header text, updated_at float8, state text, queue text, due_at float8,
    lease bytea, expected_lease bytea, first_event bigint,
    events new_event[], records new_record[], inboxes new_inbox[], effects effect[],
    kind text, owner bytea, parent bytea, tenant bytea, actor bytea, conversation bytea, idempotency_key bytea,
    request_digest bytea, conversation_digest inet, owner_digest inet,
    quota bigint, counted bigint, holder xid8, number bigint, guard_key bytea, guard_version bigint,
    states text[]  -- those of the quota, or those that keep a conversation from removal
);

CREATE FUNCTION add_to_tally(of_owner bytea, of_state text, more bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    free_slot tid;
BEGIN
    SELECT free.ctid INTO free_slot
    FROM slots(of_owner, of_state), LATERAL (SELECT ctid FROM tallies WHERE ctid = place FOR UPDATE SKIP LOCKED) AS free
    LIMIT 1;
    IF FOUND THEN
        UPDATE tallies SET tasks = tasks + more, edition = edition + 1 WHERE ctid = free_slot;
    ELSE
        INSERT INTO tallies (tasks, state, owner) VALUES (more, of_state, of_owner);
    END IF;
END $$;

-- It returns the outcome, because a call in an expression costs less than a PERFORM.
CREATE FUNCTION write_parts(it change, of_owner bytea) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    effect effect;
BEGIN
    IF it.events IS NOT NULL THEN
        INSERT INTO events (id, lasting, key, data)
        SELECT id, lasting, it.key, decode(data, 'base64') FROM unnest(it.events) WHERE lasting OR id >= it.first_event;
    END IF;
    IF it.records IS NOT NULL THEN
        INSERT INTO records (key, section, name_digest, name, data)
        SELECT it.key, section, name_digest, name, decode(data, 'base64') FROM unnest(it.records)
        ON CONFLICT (key, section, name_digest) DO UPDATE SET data = excluded.data;
    END IF;
    IF it.inboxes IS NOT NULL THEN
        INSERT INTO inboxes (updated_at, key, owner, tenant, actor)
        SELECT it.updated_at, it.key, owner, tenant, actor FROM unnest(it.inboxes);
    END IF;
    FOREACH effect IN ARRAY coalesce(it.effects, '{}') LOOP
        UPDATE rows SET version = version + 1, queue = effect.queue, due_at = coalesce(due_at, effect.due_at)
        WHERE key = effect.key;
        CONTINUE WHEN FOUND;
        INSERT INTO rows (version, updated_at, due_at, key, kind, owner, parent, state, queue, header)
        VALUES (1, it.updated_at, effect.due_at, effect.key, effect.kind, of_owner, it.key, '', effect.queue,
                decode(effect.header, 'base64'));
        INSERT INTO origins (key, tenant, actor) SELECT effect.key, tenant, actor FROM origins WHERE key = it.key;
    END LOOP;
    RETURN 'done';
END $$;

-- It reads nothing, so it gives a serializable transaction no reason to fail. The constraints do the checking.
CREATE FUNCTION insert_row(it change) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO rows (version, updated_at, due_at, key, kind, owner, parent, state, queue, lease, header)
    VALUES (it.version, it.updated_at, it.due_at, it.key, it.kind, it.owner, it.parent, it.state, it.queue, it.lease,
            decode(it.header, 'base64'));
    INSERT INTO origins
    VALUES (it.key, it.tenant, it.actor, it.conversation, it.idempotency_key,
            it.request_digest, it.conversation_digest, it.owner_digest);
    PERFORM write_parts(it, it.owner);
END $$;

-- A request that was accepted before gets its row, whatever would refuse it now.
CREATE FUNCTION unless_repeated(it change, refusal text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce('exists ' || encode(earlier_key(it.key, it.request_digest), 'hex'), refusal);
END $$;

CREATE FUNCTION create_row(it change) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF it.guard_key IS NOT NULL THEN
        PERFORM FROM rows WHERE key = it.guard_key AND version = it.guard_version FOR SHARE;
        IF NOT FOUND THEN
            RETURN unless_repeated(it, 'overtaken');
        END IF;
    END IF;
    IF is_over_quota(it) THEN
        RETURN unless_repeated(it, 'over-quota');
    END IF;
    PERFORM insert_row(it);
    IF it.kind = 'task' THEN
        PERFORM add_to_tally(it.owner, it.state, 1);
    END IF;
    RETURN 'done';
END $$;

CREATE FUNCTION commit_row(it change) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    was record;
BEGIN
    -- Only a commit changes these, and it changes the version too. So they are still true if the update applies.
    SELECT kind, owner, state, first_event INTO was FROM rows WHERE key = it.key AND version = it.version - 1;
    IF NOT FOUND THEN
        RETURN 'stale';
    END IF;
    UPDATE rows
    SET version = it.version, header = decode(it.header, 'base64'), updated_at = it.updated_at, state = it.state,
        queue = it.queue, lease = it.lease, first_event = it.first_event,
        due_at = CASE WHEN lease = it.lease THEN due_at ELSE it.due_at END
    WHERE key = it.key AND version = it.version - 1 AND lease IS NOT DISTINCT FROM it.expected_lease;
    IF NOT FOUND THEN
        RETURN 'stale';
    END IF;
    IF it.first_event > was.first_event THEN
        DELETE FROM events WHERE key = it.key AND lasting = false AND id >= was.first_event AND id < it.first_event;
    END IF;
    IF it.inboxes IS NOT NULL THEN
        DELETE FROM inboxes WHERE key = it.key;
    END IF;
    IF was.kind = 'task' AND was.state <> it.state THEN
        PERFORM add_to_tally(was.owner, was.state, -1), add_to_tally(was.owner, it.state, 1);
    END IF;
    RETURN write_parts(it, was.owner);
END $$;

-- A commit that only adds one record. A task waits for one at each step, and as a `change` it would cost half as much
-- again.
CREATE FUNCTION add_record(it addition) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    UPDATE rows SET version = it.version
    WHERE key = it.key AND version = it.version - 1 AND lease IS NOT DISTINCT FROM it.lease;
    IF NOT FOUND THEN
        RETURN 'stale';
    END IF;
    INSERT INTO records VALUES (it.key, it.section, it.name_digest, it.name, decode(it.data, 'base64'))
    ON CONFLICT (key, section, name_digest) DO UPDATE SET data = excluded.data;
    RETURN 'done';
END $$;

CREATE FUNCTION remove_row(it change) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    doomed bytea;
    was record;
BEGIN
    PERFORM FROM rows WHERE key = it.key AND version = it.version FOR UPDATE;
    IF NOT FOUND THEN
        RETURN 'stale';
    END IF;
    IF it.states <> '{}' AND EXISTS (
        SELECT FROM turns((SELECT conversation_digest FROM origins WHERE key = it.key)) WHERE state = ANY (it.states)
    ) THEN
        RETURN 'stale';
    END IF;
    FOREACH doomed IN ARRAY it.key || ARRAY(SELECT key FROM rows WHERE parent = it.key) LOOP
        DELETE FROM rows WHERE key = doomed RETURNING kind, owner, state INTO was;
        DELETE FROM origins WHERE key = doomed;
        DELETE FROM events WHERE key = doomed;
        DELETE FROM records WHERE key = doomed;
        DELETE FROM inboxes WHERE key = doomed;
        IF was.kind = 'task' THEN
            PERFORM add_to_tally(was.owner, was.state, -1), drop_empty_tallies(was.owner);
        END IF;
    END LOOP;
    RETURN 'done';
END $$;

-- So that an owner whose last task is gone leaves nothing behind.
CREATE FUNCTION drop_empty_tallies(of_owner bytea) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    each_state text := (SELECT max(state) FROM tallies);
    places tid[];
    total bigint;
BEGIN
    WHILE each_state IS NOT NULL LOOP
        SELECT array_agg(free.ctid), sum(free.tasks) INTO places, total
        FROM slots(of_owner, each_state),
            LATERAL (SELECT ctid, tasks FROM tallies WHERE ctid = place FOR UPDATE SKIP LOCKED) AS free;
        IF total = 0 THEN
            DELETE FROM tallies WHERE ctid = ANY (places);
        END IF;
        each_state := (SELECT max(state) FROM tallies WHERE state < each_state);
    END LOOP;
END $$;

CREATE FUNCTION be_present(process uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO processes VALUES (process, clock_timestamp() + interval '15 seconds')
    ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at;
END $$;

CREATE FUNCTION heartbeat(process uuid) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    folded record;
BEGIN
    PERFORM be_present(process), drop_ended_reservations();
    DELETE FROM processes
    WHERE id = ANY (ARRAY(SELECT id FROM processes WHERE expires_at < clock_timestamp() FOR UPDATE SKIP LOCKED));
    FOR folded IN
        WITH taken AS (
            DELETE FROM untallied
            WHERE ctid = ANY (ARRAY(SELECT ctid FROM untallied LIMIT 10000 FOR UPDATE SKIP LOCKED))
            RETURNING *
        )
        SELECT owner, state, count(*) AS tasks FROM taken GROUP BY owner, state
    LOOP
        PERFORM add_to_tally(folded.owner, folded.state, folded.tasks);
    END LOOP;
    RETURN 'done';
END $$;

CREATE FUNCTION leave(process uuid) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM processes WHERE id = process;
    RETURN 'done';
END $$;

-- Fails on a full disk, where a heartbeat may still fit into its page. It keeps nothing.
CREATE FUNCTION try_space(process uuid) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO records VALUES ('', '', uuid_send(process), '', decode(repeat('00', 262144), 'hex'));
    DELETE FROM records WHERE key = '';
    RETURN 'done';
END $$;

-- Until the end of the transaction. Of the other values only remote_apply is as strong as `on`.
CREATE FUNCTION commit_synchronously() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('fsync') = 'off' THEN
        RAISE 'PostgreSQL runs with fsync off, so a power cut could lose tasks.' USING ERRCODE = '55000';
    END IF;
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

-- A copy of the schema in another database is another store.
CREATE FUNCTION identity() RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    store text;
BEGIN
    SELECT concat_ws(' ', format, id, current_database()) INTO store FROM :schema.durabridge;
    RETURN store;
END $$;

-- Each change is a subtransaction, so one that fails takes no other with it. One that meets a lock gives up almost at
-- once, and its client sends it again. So no group is held up, and no two can deadlock.
CREATE FUNCTION apply_group(store text, process uuid, changes jsonb) RETURNS text[] LANGUAGE plpgsql
:settings SET lock_timeout = '5ms' AS $$
DECLARE
    fields jsonb;
    it change;
    outcome text;
    outcomes text[] := '{}';
BEGIN
    IF store IS DISTINCT FROM identity() THEN
        RAISE 'The store was replaced or upgraded after this process opened it. Restart the process.'
        USING ERRCODE = '55000';
    END IF;
    IF current_setting('fsync') <> 'on' OR current_setting('synchronous_commit') <> 'on' THEN  -- quicker than a call
        PERFORM commit_synchronously();
    END IF;
    FOR place IN 0 .. jsonb_array_length(changes) - 1 LOOP
        fields := changes -> place;
        BEGIN
            IF fields ->> 'operation' = 'add_record' THEN
                outcome := add_record(jsonb_populate_record(NULL::addition, fields));
            ELSE
                it := jsonb_populate_record(NULL::change, fields);
                CASE it.operation
                    WHEN 'commit' THEN outcome := commit_row(it);
                    WHEN 'create' THEN outcome := create_row(it);
                    WHEN 'reserve' THEN outcome := reserve(it);
                    WHEN 'remove' THEN outcome := remove_row(it);
                    WHEN 'heartbeat' THEN outcome := heartbeat(process);
                    WHEN 'try_space' THEN outcome := try_space(process);
                    WHEN 'leave' THEN outcome := leave(process);
                END CASE;
            END IF;
        EXCEPTION
            WHEN lock_not_available OR deadlock_detected THEN
                outcome := 'locked';
            WHEN exclusion_violation THEN
                outcome := unless_repeated(it, 'conversation-taken');
            WHEN OTHERS THEN
                outcome := concat_ws(' ', 'failed', SQLSTATE, SQLERRM);
                IF SQLSTATE = '23505' AND fields ->> 'operation' = 'create' THEN
                    outcome := unless_repeated(it, 'locked');  -- it may have been removed just now
                END IF;
        END;
        outcomes := outcomes || outcome;
    END LOOP;
    -- An answer such as "exists" vouches for what another transaction wrote, which the standby may still lack. Only a
    -- transaction that writes waits for the standby, and then for all that came before it.
    IF NOT 'done' = ANY (outcomes) THEN
        PERFORM be_present(process);
    END IF;
    RETURN outcomes;
END $$;

-- A procedure that commits can have no settings of its own, so this one and the next name their schema.
CREATE PROCEDURE write(store text, process uuid, changes jsonb, INOUT outcomes text[]) LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    -- A wait for the standby that is cut short is reported by a warning alone, which the client must get.
    IF current_setting('client_min_messages') = 'error' THEN
        SET LOCAL client_min_messages = warning;
    END IF;
    outcomes := :schema.apply_group(store, process, changes);
    COMMIT;
END $$;

-- A busy task's row is locked most of the time, so it must be waited for. Each round waits for one row while it holds
-- no other, and then takes all that are free, as those of the same group of commits now are.
CREATE PROCEDURE renew(keys bytea[], leases bytea[], until float8, INOUT missed integer) LANGUAGE plpgsql AS $$
DECLARE
    places integer[] := ARRAY(SELECT generate_subscripts(keys, 1));
    awaited integer;
BEGIN
    missed := 0;
    WHILE cardinality(places) > 0 LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        places := :schema.renew_rows(keys, leases, until, places, awaited);
        IF places[1] = awaited THEN
            missed := missed + 1;
            places := places[2:];
        END IF;
        awaited := places[1];
    END LOOP;
    COMMIT;
END $$;

-- Returns the places of the rows that were locked.
CREATE FUNCTION renew_rows(keys bytea[], leases bytea[], until float8, places integer[], awaited integer)
RETURNS integer[] LANGUAGE plpgsql :settings SET lock_timeout = '2s' AS $$
DECLARE
    locked integer[] := '{}';
    place integer;
BEGIN
    -- A renewal that is lost only lets a lease end sooner, and one that waited for a standby would keep rows locked.
    PERFORM set_config('synchronous_commit', 'off', true);
    FOREACH place IN ARRAY places LOOP
        PERFORM FROM rows WHERE key = keys[place] FOR NO KEY UPDATE SKIP LOCKED;
        IF FOUND OR place = awaited THEN
            UPDATE rows SET due_at = until WHERE key = keys[place] AND lease = leases[place];
        ELSIF EXISTS (SELECT FROM rows WHERE key = keys[place]) THEN
            locked := locked || place;
        END IF;
    END LOOP;
    RETURN locked;
EXCEPTION WHEN lock_not_available THEN
    RETURN places;
END $$;

-- `create_row` for a user's transaction. It takes no lock that another admission needs, and a refusal is no error.
CREATE FUNCTION create_in_transaction(store text, new_row text) RETURNS text LANGUAGE plpgsql
:settings SET lock_timeout = '50ms' AS $$
DECLARE
    it change := jsonb_populate_record(NULL::change, new_row::jsonb);
    rows_made bigint := coalesce(nullif(current_setting('durabridge.rows_made', true), ''), '0');
BEGIN
    IF store IS DISTINCT FROM identity() THEN
        RETURN 'elsewhere';
    END IF;
    IF it.quota IS NOT NULL AND it.counted IS NULL THEN
        -- Two serializable transactions that each read the tally and add to it could not both commit.
        IF current_setting('transaction_isolation') <> 'serializable' THEN
            it.counted := tally(it.owner, it.states);
        END IF;
        IF it.counted IS NULL OR (it.counted < it.quota AND is_near_quota(it, it.counted)) THEN
            RETURN concat_ws(' ', 'unreserved', pg_current_xact_id(), rows_made);
        END IF;
    END IF;
    IF it.counted >= it.quota THEN
        RETURN unless_repeated(it, 'over-quota');
    END IF;
    PERFORM commit_synchronously(), insert_row(it);
    IF it.kind = 'task' THEN
        INSERT INTO untallied VALUES (it.state, it.owner);
    END IF;
    PERFORM pg_notify(current_schema(), 'wake '), set_config('durabridge.rows_made', (rows_made + 1)::text, true);
    RETURN 'done';
EXCEPTION
    WHEN lock_not_available OR deadlock_detected THEN RETURN 'locked';
    WHEN unique_violation THEN RETURN unless_repeated(it, 'unseen');
    WHEN exclusion_violation THEN RETURN unless_repeated(it, 'conversation-taken');
    WHEN object_not_in_prerequisite_state THEN RETURN concat_ws(' ', 'failed', SQLSTATE, SQLERRM);
END $$;
