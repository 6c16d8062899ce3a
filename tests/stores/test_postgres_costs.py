"""What the PostgreSQL store costs, by counting pages, queries and connections."""

import asyncio
import math
from contextlib import ExitStack

import psycopg
import pytest
from pydantic_core import to_json

from durabridge import Admission, App, Context
from durabridge.stores import Origin, Quota
from durabridge.stores.postgres import changes
from durabridge_conformance.contracts.store import support
from durabridge_conformance.contracts.store.support import KEY, commit, create, delivery, events
from tests.stores.opening import open_bare, schema_of
from tests.support import ANN, eventually

pytestmark = pytest.mark.slow

OWNER = changes.owner_digest(support.ANN)
WRITES = ("create", "commit", "remove", "heartbeat")
MANY_ROWS = """
    WITH new AS (
        SELECT number, convert_to(md5(number::text), 'UTF8') AS key,
               regexp_replace(md5(number::text), '(....)(?=.)', '\\1:', 'g')::inet AS digest
        FROM generate_series(1, 12000) AS number
    ), tasks AS (
        INSERT INTO rows (version, updated_at, due_at, key, kind, owner, parent, state, queue, header)
        SELECT 1, number, number, key, 'task', %(owner)s, key, 'queued', 'q', '' FROM new
    ), their_origins AS (
        INSERT INTO origins SELECT key, '', '', '', '', key, digest, digest FROM new
    ), their_events AS (
        INSERT INTO events SELECT 1, false, key, '' FROM new
    ), their_records AS (
        INSERT INTO records SELECT key, 'calls', '', '', '' FROM new
    ), their_inboxes AS (
        INSERT INTO inboxes SELECT number, key, %(owner)s, '', '' FROM new
    )
    INSERT INTO tallies (tasks, state, owner) SELECT 1, 'completed', key FROM new
"""


def calls(key):
    """Each operation, as the call that the store makes for it."""
    parts = {"records": {("calls", "a"): b""}, "inboxes": [support.ANN], "effects": [delivery(f"{key}.hook")]}
    origin, quota = Origin("task", support.ANN, key, key), Quota(100_000, ["queued", "running"])
    writes = {
        "create": changes.to_create(commit(1, key, due_at=0, events=events(1), **parts), origin, quota),
        "commit": changes.to_commit(commit(2, key, state="running", events=events(2), first_event=2, **parts)),
        "add": changes.to_addition(commit(3, key, records={("calls", "b"): b""})),
        "remove": changes.to_remove(key, 3, ["queued"]),
        "heartbeat": {"operation": "heartbeat"},
    }
    group = "apply_group(identity(), gen_random_uuid(), %s)"
    listing = "list_tasks(%s, %s, %s, '{queued,running}', 0, 'Infinity', '', 5)"
    due = "due('task', 'q', %s, %s, '', 'Infinity', 5)"
    return {name: (group, [to_json([change]).decode()]) for name, change in writes.items()} | {
        "get": ("get(%s)", [b"zz"]),
        "versions": ("versions(%s)", [[b"zz"]]),
        "renew": ("renew_rows(%s, %s, 1, '{1}', 1)", [[b"zz"], [b""]]),
        "records": ("read_records(%s, 'calls', '', 'z', 999, true)", [b"zz"]),
        "events": ("read_events(%s, false, 1, 9, 999, true)", [b"zz"]),
        "list": (listing, [OWNER, False, None]),
        "list of another owner": (listing, [b"other", False, None]),
        "inbox": (listing, [OWNER, True, None]),
        "conversation": (listing, [OWNER, False, changes.conversation_digest(key)]),
        "total": ("total_tasks(%s, false, NULL, '{queued,completed}', 0)", [OWNER]),
        "count": ("count_tasks('blocked')", []),
        "queues": ("queues()", []),
        "due": (due, [None, -math.inf]),
        "due after": (due, [None, 11_000.0]),
        "due of another owner": (due, [b"other", -math.inf]),
        "kinds": ("kinds_and_states()", []),
        "scan": ("scan('task', 'queued', %s, 5, %s, 11000, '')", [OWNER, OWNER]),
    }


def pages_read(connection, key):
    pages = {}
    for name, (call, parameters) in calls(key).items():
        explain = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT * FROM {call}"
        [([explained],)] = connection.execute(explain, parameters, prepare=False)
        pages[name] = explained["Plan"]["Shared Hit Blocks"] + explained["Plan"]["Shared Read Blocks"]
    return pages


@pytest.mark.parametrize("statistics", ["none", "of empty tables", "of one row"])
async def test_plans_that_were_made_for_a_small_store_read_few_pages_of_a_large_one(postgreses, statistics):
    server = postgreses.server(autovacuum="off")
    async with open_bare(server.url) as store:
        if statistics == "of one row":
            await create(store, due_at=1, events=events(1), records={("calls", "a"): b""}, inboxes=[support.ANN])
    if statistics != "none":
        server.sql("VACUUM ANALYZE")
    with psycopg.connect(server.url, autocommit=True, options="-c search_path=durabridge") as connection:
        pages_read(connection, "zz-first")
        connection.execute(MANY_ROWS, {"owner": OWNER})
        for _ in ("with the old plans", "with new ones"):
            pages = pages_read(connection, "zz-again")
            assert not {name: it for name, it in pages.items() if it > (250 if name in WRITES else 60)}
            connection.execute("ANALYZE")
            pages_read(connection, "zz-planning")


async def test_an_open_transaction_does_not_make_the_tallies_costly(postgreses):
    server = postgreses.server()
    async with open_bare(server.url) as store, await psycopg.AsyncConnection.connect(server.url) as lingering:
        await lingering.execute("SELECT pg_current_xact_id()")
        await create(store)
        churn = "SELECT count(add_to_tally(%s, 'queued', 0)) FROM generate_series(1, 100)"
        with psycopg.connect(server.url, autocommit=True, options="-c search_path=durabridge") as connection:
            pages_read(connection, "zz-first")
            connection.execute("SET enable_seqscan = off; SET enable_bitmapscan = off")
            for _ in range(100):
                connection.execute(churn, [OWNER])
            pages = pages_read(connection, "zz-again")
        assert pages["total"] < 20
        assert pages["create"] < 120
        assert await store.admin.count("queued") == 1


async def test_a_step_updates_its_row_in_place(shared_postgres, postgres_url):
    async with open_bare(postgres_url) as store:
        await create(store, lease="mine", due_at=1)
        for version in range(2, 12):
            await store.commit(commit(version, KEY, lease="mine", expected_lease="mine"))
    updates = "SELECT n_tup_upd, n_tup_hot_upd FROM pg_stat_user_tables WHERE schemaname = %s AND relname = 'rows'"
    await eventually(lambda: shared_postgres.sql(updates, [schema_of(postgres_url)])[0][0] == 10)
    assert shared_postgres.sql(updates, [schema_of(postgres_url)]) == [(10, 10)]


async def nap(ctx: Context) -> None:
    await ctx.sleep("a day", 86_400)


@pytest.mark.parametrize(("is_pooled", "most"), [(False, 15), (True, 30)])
async def test_an_idle_app_with_watchers_makes_few_queries_on_few_connections(postgreses, is_pooled, most):
    """They are counted from one reading of the server's clock to the next, which are five seconds apart."""
    server = postgreses.server(log_statement="all")
    app = App("idle", store=postgreses.pgbouncer(server).url if is_pooled else server.url)
    app.task(nap)

    def has_calmed_down():
        periods = server.log.read_text().split("SELECT date_part('epoch', clock_timestamp())")[1:-1]
        return any(it.count("LOG:  execute ") <= most for it in periods)

    async with app.running() as running:
        views = await asyncio.gather(*(running.gateway.start(ANN, Admission("nap", {})) for _ in range(20)))
        with ExitStack() as watches:
            for view in views:
                watches.enter_context(running.store.hints.watch(view.key, lambda _: None))
            await eventually(has_calmed_down)
        assert len(server.sql("SELECT pid FROM pg_stat_activity WHERE usename = 'app'")) <= 6
        assert ("LISTEN" in server.log.read_text()) != is_pooled


async def test_reads_that_queue_up_share_a_statement(postgreses):
    server = postgreses.server(log_statement="all")
    keys = [f"aa{number}" for number in range(30)]
    async with open_bare(server.url) as store:
        for number, key in enumerate(keys):
            await create(store, key, events=events(*range(1, number + 1)))
        rows = asyncio.gather(*(store.get(key) for key in [*keys, "aa-unknown"]))
        journals = asyncio.gather(*(store.events(key, 0, 99) for key in keys))
        assert [it and it.key for it in await rows] == [*keys, None]
        assert [[*it] for it in await journals] == [[*range(1, number + 1)] for number in range(30)]
    assert server.log.read_text().count('SELECT 0, * FROM "durabridge".') == 2
