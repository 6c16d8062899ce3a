-- Quotas, which must also count the tasks that users' open transactions have made.
--
-- Nobody else can see such a task, and a lock that lasted until its commit would hold up the owner's other requests.
-- So the store's own connection first commits a reservation for it, under the transaction's id. A snapshot counts that
-- for exactly as long as it cannot see the transaction's outcome, so it counts each task once.

CREATE TABLE reservations (
    holder xid8 NOT NULL,
    number bigint NOT NULL,  -- of the row, among those that the transaction has made
    server timestamptz NOT NULL DEFAULT pg_postmaster_start_time(),  -- an id means nothing to another server
    owner bytea NOT NULL,
    PRIMARY KEY (holder, number)
) WITH (vacuum_truncate = off);
CREATE INDEX reservations_of_owner ON reservations (owner);

CREATE FUNCTION is_open(it reservations) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT it.server = pg_postmaster_start_time() AND NOT pg_visible_in_snapshot(it.holder, pg_current_snapshot())
$$;

-- STABLE, so that both counts are of one snapshot.
CREATE FUNCTION tally_with_reserved(it change) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN tally(it.owner, it.states)
        + (SELECT count(*) FROM reservations WHERE owner = it.owner AND is_open(reservations));
END $$;

-- Far below the quota, the admissions that are not yet committed cannot matter, and none waits for another.
CREATE FUNCTION is_near_quota(it change, counted bigint) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT counted + 10000 >= it.quota
$$;

CREATE FUNCTION is_over_quota(it change) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF it.quota IS NULL OR NOT is_near_quota(it, tally(it.owner, it.states)) THEN
        RETURN false;
    END IF;
    PERFORM pg_advisory_xact_lock(hashtextextended(current_schema() || encode(it.owner, 'hex'), 0));
    RETURN tally_with_reserved(it) >= it.quota;
END $$;

-- A number comes again after a rollback to a savepoint, and then the rows from that one on are gone.
CREATE FUNCTION reserve(it change) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM reservations WHERE holder = it.holder AND number >= it.number;
    IF earlier_key(it.key, it.request_digest) IS NOT NULL THEN
        RETURN unless_repeated(it, 'locked');  -- it may have been removed just now
    END IF;
    IF is_over_quota(it) THEN
        RETURN 'over-quota';
    END IF;
    INSERT INTO reservations (holder, number, owner) VALUES (it.holder, it.number, it.owner);
    RETURN 'done';
END $$;

CREATE FUNCTION drop_ended_reservations() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM reservations
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM reservations WHERE NOT is_open(reservations) FOR UPDATE SKIP LOCKED));
END $$;
