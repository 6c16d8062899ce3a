-- The routines that only read. Each is STABLE, so all its queries see one snapshot.
--
-- A query that looks rows up one by one does so in a subquery with a LIMIT, which the planner cannot turn into a join
-- that walks a whole index.

CREATE TYPE found_row AS (
    key bytea, kind text, version bigint, header bytea, due_at float8, lease bytea, parent bytea
);

CREATE FUNCTION get(of_key bytea) RETURNS SETOF found_row LANGUAGE plpgsql STABLE :settings AS $$
BEGIN
    RETURN QUERY SELECT key, kind, version, header, due_at, lease, parent FROM rows WHERE key = of_key;
END $$;

CREATE FUNCTION versions(keys bytea[]) RETURNS bigint[] LANGUAGE plpgsql STABLE :settings AS $$
BEGIN
    RETURN ARRAY(SELECT (SELECT version FROM rows WHERE key = wanted) FROM unnest(keys) AS wanted);
END $$;

CREATE FUNCTION earlier_key(of_key bytea, of_request bytea) RETURNS bytea LANGUAGE plpgsql STABLE :settings AS $$
BEGIN
    RETURN coalesce(
        (SELECT key FROM origins WHERE key = of_key),
        (SELECT key FROM origins WHERE request_digest = of_request)
    );
END $$;

-- This and the next give as many rows as fit into `room` bytes, and with `at_least_one` the first in any case. If
-- there are more, a last row with no content says where to go on.
CREATE FUNCTION read_records(of_key bytea, of_section text, first bytea, last bytea, room bigint, at_least_one boolean)
RETURNS TABLE (place bytea, label bytea, content bytea) LANGUAGE plpgsql STABLE :settings AS $$
BEGIN
    FOR place, label, content IN
        SELECT name_digest, name, data FROM records
        WHERE key = of_key AND section = of_section AND name_digest BETWEEN first AND last
        ORDER BY name_digest
    LOOP
        room := room - greatest(length(content), 500);
        IF room < 0 AND NOT at_least_one THEN
            content := NULL;
        END IF;
        RETURN NEXT;
        EXIT WHEN content IS NULL;
        at_least_one := false;
    END LOOP;
END $$;

CREATE FUNCTION read_events(
    of_key bytea, lasting_only boolean, first bigint, last bigint, room bigint, at_least_one boolean
) RETURNS TABLE (place bigint, label boolean, content bytea) LANGUAGE plpgsql STABLE :settings AS $$
BEGIN
    FOR place, label, content IN
        (SELECT id, lasting, data FROM events
         WHERE key = of_key AND lasting = true AND id BETWEEN first AND last ORDER BY id)
        UNION ALL
        (SELECT id, lasting, data FROM events
         WHERE key = of_key AND lasting = false AND id BETWEEN first AND last AND NOT lasting_only ORDER BY id)
        ORDER BY id
    LOOP
        room := room - greatest(length(content), 500);
        IF room < 0 AND NOT at_least_one THEN
            content := NULL;
        END IF;
        RETURN NEXT;
        EXIT WHEN content IS NULL;
        at_least_one := false;
    END LOOP;
END $$;

CREATE FUNCTION slots(of_owner bytea, of_state text) RETURNS TABLE (place tid, tasks bigint) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE hops AS (
        (SELECT ctid AS place, slot, tasks FROM tallies WHERE state = of_state AND owner = of_owner
         ORDER BY slot DESC, edition DESC LIMIT 1)
        UNION ALL
        SELECT following.* FROM hops, LATERAL (
            SELECT ctid, slot, tasks FROM tallies WHERE state = of_state AND owner = of_owner AND slot < hops.slot
            ORDER BY slot DESC, edition DESC LIMIT 1
        ) AS following
    )
    SELECT place, tasks FROM hops
$$;

CREATE FUNCTION tally(of_owner bytea, states text[]) RETURNS bigint LANGUAGE plpgsql STABLE :settings AS $$
BEGIN
    RETURN (SELECT coalesce(sum(tasks), 0) FROM unnest(states) AS wanted, slots(of_owner, wanted))
        + (SELECT count(*) FROM untallied WHERE owner = of_owner AND state = ANY (states));
END $$;

CREATE FUNCTION count_tasks(of_state text) RETURNS bigint LANGUAGE plpgsql STABLE :settings AS $$
BEGIN
    RETURN (SELECT coalesce(sum(tasks), 0) FROM tallies WHERE state = of_state)
        + (SELECT count(*) FROM untallied WHERE state = of_state);
END $$;

CREATE FUNCTION turns(of_conversation inet) RETURNS SETOF rows LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT turn.* FROM origins, LATERAL (SELECT * FROM rows WHERE key = origins.key LIMIT 1) AS turn
    WHERE conversation_digest = of_conversation AND turn.kind = 'task';
END $$;

CREATE FUNCTION list_tasks(
    of_owner bytea, inbox boolean, of_conversation inet, states text[], since float8,
    before_time float8, before_key bytea, most bigint
) RETURNS SETOF found_row LANGUAGE plpgsql STABLE :settings AS $$
DECLARE
    keys bytea[];
BEGIN
    IF inbox THEN
        keys := ARRAY(
            SELECT key FROM inboxes
            WHERE owner <> '' AND owner = of_owner AND (updated_at, key) < (before_time, before_key)
            ORDER BY updated_at DESC, key DESC LIMIT most
        );
    ELSIF of_conversation IS NOT NULL THEN
        keys := ARRAY(
            SELECT key FROM turns(of_conversation)
            WHERE owner = of_owner AND state = ANY (states)
                AND updated_at >= since AND (updated_at, key) < (before_time, before_key)
            ORDER BY updated_at DESC, key DESC LIMIT most
        );
    ELSE
        keys := ARRAY(
            SELECT key FROM unnest(states) AS wanted, LATERAL (
                SELECT updated_at, key FROM rows
                WHERE kind <> '' AND kind = 'task' AND state = wanted AND owner = of_owner
                    AND updated_at >= since AND (updated_at, key) < (before_time, before_key)
                ORDER BY updated_at DESC, key DESC LIMIT most
            ) AS newest
            ORDER BY updated_at DESC, key DESC LIMIT most
        );
    END IF;
    RETURN QUERY
    SELECT task.* FROM unnest(keys) AS wanted, LATERAL (
        SELECT key, kind, version, header, due_at, lease, parent FROM rows WHERE key = wanted LIMIT 1
    ) AS task;
END $$;

CREATE FUNCTION total_tasks(of_owner bytea, inbox boolean, of_conversation inet, states text[], since float8)
RETURNS bigint LANGUAGE plpgsql STABLE :settings AS $$
BEGIN
    IF inbox THEN
        RETURN (SELECT count(*) FROM inboxes WHERE owner <> '' AND owner = of_owner);
    ELSIF of_conversation IS NOT NULL THEN
        RETURN (
            SELECT count(*) FROM turns(of_conversation)
            WHERE owner = of_owner AND state = ANY (states) AND updated_at >= since
        );
    ELSIF since > 0 THEN
        RETURN (
            SELECT coalesce(sum((
                SELECT count(*) FROM rows
                WHERE kind <> '' AND kind = 'task' AND state = wanted AND owner = of_owner AND updated_at >= since
            )), 0)
            FROM unnest(states) AS wanted
        );
    END IF;
    RETURN tally(of_owner, states);
END $$;

-- This and `kinds_and_states` hop from one value to the next in an index. GROUP BY would walk every row.
CREATE FUNCTION queues() RETURNS TABLE (its_kind text, its_name text, earliest float8)
LANGUAGE plpgsql STABLE :settings AS $$
BEGIN
    its_kind := '';
    LOOP
        -- The next queue of this kind, or else the first of the next kind.
        SELECT * INTO its_kind, its_name, earliest FROM (
            (SELECT kind, queue, due_at FROM rows WHERE due_at IS NOT NULL AND kind = its_kind AND queue > its_name
             ORDER BY queue, due_at LIMIT 1)
            UNION ALL
            (SELECT kind, queue, due_at FROM rows WHERE due_at IS NOT NULL AND kind > its_kind
             ORDER BY kind, queue, due_at LIMIT 1)
        ) AS following LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT;
    END LOOP;
END $$;

CREATE FUNCTION due(
    of_kind text, of_queue text, of_owner bytea, after_time float8, after_key bytea, until float8, most bigint
) RETURNS TABLE (its_time float8, its_key bytea, its_tenant bytea, its_actor bytea)
LANGUAGE plpgsql STABLE :settings AS $$
BEGIN
    IF of_owner IS NULL THEN
        RETURN QUERY
        SELECT due_at, key, tenant, actor FROM (
            SELECT due_at, key FROM rows
            WHERE kind = of_kind AND queue = of_queue AND due_at <= until AND (due_at, key) > (after_time, after_key)
            ORDER BY due_at, key LIMIT most
        ) AS page, LATERAL (SELECT tenant, actor FROM origins WHERE key = page.key LIMIT 1) AS origin;
    ELSE
        -- With `owner = of_owner`, the index of the whole queue would give the right order too, and might be walked.
        RETURN QUERY
        SELECT due_at, key, tenant, actor FROM (
            SELECT due_at, key FROM rows
            WHERE kind = of_kind AND queue = of_queue AND due_at IS NOT NULL
                AND owner <= of_owner AND (owner, due_at, key) > (of_owner, after_time, after_key)
            ORDER BY owner, due_at, key LIMIT most
        ) AS page, LATERAL (SELECT tenant, actor FROM origins WHERE key = page.key LIMIT 1) AS origin
        WHERE due_at <= until;
    END IF;
END $$;

CREATE FUNCTION kinds_and_states() RETURNS TABLE (its_kind text, its_state text)
LANGUAGE plpgsql STABLE :settings AS $$
BEGIN
    its_kind := '';
    LOOP
        SELECT * INTO its_kind, its_state FROM (
            (SELECT kind, state FROM rows WHERE kind <> '' AND kind = its_kind AND state > its_state
             ORDER BY state LIMIT 1)
            UNION ALL
            (SELECT kind, state FROM rows WHERE kind <> '' AND kind > its_kind ORDER BY kind, state LIMIT 1)
        ) AS following LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT;
    END LOOP;
END $$;

CREATE FUNCTION scan(
    of_kind text, of_state text, last_owner bytea, most bigint, after_owner bytea, after_time float8, after_key bytea
) RETURNS TABLE (its_owner bytea, its_time float8, its_key bytea) LANGUAGE plpgsql STABLE :settings AS $$
BEGIN
    RETURN QUERY
    SELECT owner, updated_at, key FROM rows
    WHERE kind <> '' AND kind = of_kind AND state = of_state AND owner <= last_owner
        AND (owner, updated_at, key) > (after_owner, after_time, after_key)
    ORDER BY owner, updated_at, key LIMIT most;
END $$;
