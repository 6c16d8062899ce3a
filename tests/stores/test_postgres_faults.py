"""The PostgreSQL store under locks, bad changes, weak defaults, and servers that fail."""

import asyncio
import random
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import psycopg
import pytest

from durabridge import Unavailable
from durabridge.contract import Query
from durabridge.stores import Origin, OverQuota, Quota, open_store
from durabridge.stores.postgres import writer
from durabridge_conformance.contracts.store.support import ANN, KEY, commit, create, events
from tests.postgreses import any_of, until
from tests.stores.opening import open_bare, schema_of
from tests.support import eventually

pytestmark = pytest.mark.slow

WAITING_FOR_STANDBY = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@asynccontextmanager
async def locking(server, url, key):
    async with await psycopg.AsyncConnection.connect(server.url) as connection:
        await connection.execute(f"SELECT FROM {schema_of(url)}.rows WHERE key = %s FOR UPDATE", [key.encode()])
        yield


async def succeeds(operation):
    with suppress(Unavailable):
        await operation
        return True
    return False


async def test_writes_that_queue_up_share_a_transaction_and_a_bad_one_fails_alone(shared_postgres, postgres_url):
    async with open_bare(postgres_url) as store:
        good = [create(store, f"aa{number}") for number in range(20)]
        bad = create(store, "aa-bad", events=events(1, 1))
        outcomes = await asyncio.gather(*good[:10], bad, *good[10:], return_exceptions=True)
        assert [type(it) for it in outcomes] == [str] * 10 + [Unavailable] + [str] * 10
        assert await store.get("aa-bad") is None
        assert await store.admin.count("queued") == 20
    # Commands are numbered through a transaction, so rows of separate transactions would have the same number.
    first_commands = f"SELECT count(DISTINCT cmin::text) FROM {schema_of(postgres_url)}.rows"
    assert shared_postgres.sql(first_commands) == [(20,)]


async def test_a_locked_row_holds_up_only_its_own_commit(shared_postgres, postgres_url, monkeypatch):
    async with open_bare(postgres_url) as store:
        await create(store, lease="mine", due_at=1)
        await create(store, "aa-free", lease="mine", due_at=1)
        async with locking(shared_postgres, postgres_url, KEY):
            blocked = asyncio.create_task(store.commit(commit(2, expected_lease="mine", lease="mine")))
            assert await store.commit(commit(2, "aa-free", expected_lease="mine", lease="mine"))
            assert not blocked.done()
        assert await blocked

        monkeypatch.setattr(writer, "LOCKED_SECONDS", 0)
        async with locking(shared_postgres, postgres_url, KEY):
            with pytest.raises(Unavailable):
                await store.commit(commit(3, expected_lease="mine"))
            with pytest.raises(Unavailable):
                await asyncio.to_thread(store.renew, [(KEY, "mine"), ("aa-free", "mine")], 100)
        assert (await store.get("aa-free")).due_at > store.now()


async def test_a_renewal_waits_for_rows_that_are_being_committed(shared_postgres, postgres_url):
    async with open_bare(postgres_url) as store:
        await create(store, lease="mine", due_at=1)
        async with locking(shared_postgres, postgres_url, KEY):
            renewing = asyncio.create_task(asyncio.to_thread(store.renew, [(KEY, "mine")], 100))
            await eventually(lambda: shared_postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        await renewing
        assert (await store.get(KEY)).due_at > store.now()


async def test_groups_that_want_the_same_rows_in_any_order_all_finish_and_totals_stay_true(postgres_url):
    keys, order = [f"aa{number}" for number in range(30)], random.Random(1)
    async with open_bare(postgres_url) as one, open_bare(postgres_url) as other:
        await asyncio.gather(*(create(one, key) for key in keys))
        for version in range(2, 12):
            commits = [
                store.commit(commit(version, key, state=state))
                for store, state in ((one, "running"), (other, "sleeping"))
                for key in order.sample(keys, len(keys))
            ]
            won = await asyncio.gather(*commits)
            counts = [await one.admin.count(state) for state in ("queued", "running", "sleeping")]
            assert (counts, sum(won)) == ([0, sum(won[:30]), sum(won[30:])], 30)


async def test_a_removed_owner_leaves_no_row_in_any_table(shared_postgres, postgres_url):
    async with open_bare(postgres_url) as store:
        await create(store, idempotency_key="once", events=events(1), records={("calls", "a"): b""}, inboxes=[ANN])
        await store.commit(commit(2, state="completed"))
        assert await store.remove(KEY, 2)
    for table in ("rows", "origins", "events", "records", "inboxes", "tallies", "processes"):
        assert not shared_postgres.sql(f"SELECT 1 FROM {schema_of(postgres_url)}.{table}"), table


async def test_cancelled_callers_disturb_nobody(postgres_url):
    async with open_bare(postgres_url) as store:
        await create(store)
        for turns in range(12):
            doomed = [asyncio.create_task(it) for it in (create(store, f"aa{turns}"), store.get("aa-unknown"))]
            spared = asyncio.gather(store.commit(commit(turns + 2)), store.list(ANN, Query()))
            for _ in range(turns):
                await asyncio.sleep(0)
            for task in doomed:
                task.cancel()
            assert (await spared)[0]
            assert (await store.get(KEY)).version == turns + 2


async def test_reads_of_many_pages_are_whole(postgres_url):
    records = {("files", str(number)): bytes([number]) * 1_500_000 for number in range(7)}
    journal = [it._replace(lasting=it.id % 3 == 0) for it in events(*range(1, 4_501))]
    async with open_bare(postgres_url) as store:
        await create(store, records=records, events=journal)
        whole, _ = await store.admin.dump(KEY)
        assert (whole.records == records, whole.events == journal) == (True, True)
        reading = asyncio.create_task(store.records(KEY, "files"))
        await store.remove(KEY, 1)
        assert len(await reading) in (0, 7)


@pytest.mark.parametrize(("default", "used"), [("off", "on"), ("remote_write", "on"), ("remote_apply", "remote_apply")])
async def test_no_default_of_the_server_weakens_a_commit(postgreses, default, used):
    server = postgreses.server(synchronous_commit=default, default_transaction_isolation="serializable")
    async with open_bare(server.url) as one, open_bare(postgreses.pgbouncer(server).url) as other:
        server.sql(
            """CREATE TABLE seen (setting text);
               CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
               BEGIN INSERT INTO public.seen VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
               CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON durabridge.rows
               INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()""",
            user="app",
        )
        first = commit(lease="mine", due_at=1)
        admissions = [
            store.create(replace(first, key=f"aa{number}"), Origin("task", ANN), Quota(9, ["queued"]))
            for number, store in enumerate([one, other] * 10)
        ]
        outcomes = await asyncio.gather(*admissions, return_exceptions=True)
        assert sum(isinstance(it, OverQuota) for it in outcomes) == 11
        await asyncio.to_thread(other.renew, [(it, "mine") for it in outcomes if isinstance(it, str)], 100)
    assert server.sql("SELECT setting FROM seen") == [(used,)] * 9


async def test_a_frozen_server_fails_every_kind_of_call_and_is_used_again_when_it_thaws(postgreses):
    server = postgreses.server()
    async with open_bare(server.url) as store:
        await create(store, lease="mine", due_at=1)
        await asyncio.to_thread(store.renew, [(KEY, "mine")], 100)
        server.freeze()
        calls = [store.get(KEY) for _ in range(50)] + [create(store, f"aa{number}") for number in range(200)]
        calls += [store.admin.check_ready(), asyncio.to_thread(store.renew, [(KEY, "mine")], 100)]
        assert {type(it) for it in await asyncio.gather(*calls, return_exceptions=True)} == {Unavailable}
        server.thaw()
        await eventually(lambda: succeeds(store.admin.check_ready()))
        assert await store.commit(commit(2, expected_lease="mine"))


async def test_a_client_that_freezes_after_sending_holds_no_lock(shared_postgres, postgres_url):
    async with open_bare(postgres_url) as store:
        await create(store)
        committing = asyncio.create_task(store.commit(commit(2)))
        for _ in range(3):
            await asyncio.sleep(0)
        # This blocks the event loop, so the store reads no reply and sends nothing more.
        from_outside = f"SELECT 1 FROM {schema_of(postgres_url)}.rows WHERE version = 2 FOR UPDATE NOWAIT"
        until(lambda: shared_postgres.sql(from_outside))
        assert not committing.done()
        assert await committing


async def test_a_dropped_schema_fails_all_and_a_new_store_in_its_place_is_not_written_to(shared_postgres, postgres_url):
    async with open_bare(postgres_url) as store:
        shared_postgres.sql(f"DROP SCHEMA {schema_of(postgres_url)} CASCADE")
        for call in (store.get(KEY), create(store), store.admin.check_ready()):
            assert not await succeeds(call)
        async with open_store(postgres_url):
            assert not await succeeds(create(store))


async def test_a_full_disk_fails_readiness_until_there_is_room(shared_postgres, postgres_url):
    """A trigger raises the error of a table that cannot grow, while rows that are there can still be updated."""
    schema = schema_of(postgres_url)
    async with open_bare(postgres_url) as store:
        shared_postgres.sql(
            f"""CREATE FUNCTION {schema}.no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
                CREATE TRIGGER no_room BEFORE INSERT ON {schema}.records EXECUTE FUNCTION {schema}.no_room()"""
        )
        assert not await succeeds(create(store, records={("calls", "a"): b"1"}))
        assert not await succeeds(store.admin.check_ready())
        shared_postgres.sql(f"DROP TRIGGER no_room ON {schema}.records")
        await store.admin.check_ready()
        assert await store.get(KEY) is None


@pytest.mark.parametrize("ending", ["pg_cancel_backend", "pg_terminate_backend", "crash"])
async def test_nothing_is_acknowledged_that_the_standby_lacks(postgreses, ending):
    primary = postgreses.server(client_min_messages="error")
    standby = postgreses.standby(primary)
    async with open_bare(any_of(primary, standby)) as store:
        standby.kill()
        creating = asyncio.create_task(create(store, idempotency_key="once"))
        [(pid,)] = await eventually(lambda: primary.sql(WAITING_FOR_STANDBY))
        assert await store.get(KEY) is None
        if ending == "crash":
            primary.kill()
            primary.start()
        else:
            primary.sql(f"SELECT {ending}(%s)", [pid])
        assert not await succeeds(creating)
        assert primary.sql("SELECT count(*) FROM durabridge.rows") == [(1,)]

        # The row can be seen now, but neither a read nor a repeat may vouch for it.
        vouching = [store.get(KEY), create(store, "aa-again", idempotency_key="once")]
        assert await asyncio.gather(*map(succeeds, vouching)) == [False, False]
        for _ in range(3):
            assert not await succeeds(store.admin.check_ready())
        assert len(primary.sql(WAITING_FOR_STANDBY)) == 1

        standby.start()
        await eventually(lambda: succeeds(store.admin.check_ready()))
        assert await create(store, "aa-again", idempotency_key="once") == KEY
        primary.kill()
        standby.promote()
        await eventually(lambda: succeeds(store.admin.check_ready()))
        assert await store.commit(commit(2))
