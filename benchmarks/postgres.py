"""PostgreSQL: steps beside DBOS on the same server, an idle worker's queries, and operations among many rows."""

import asyncio
import itertools
import secrets
import statistics
import sys
import time
from contextlib import nullcontext

import psycopg

from benchmarks.app import ANN, make_app
from benchmarks.servers import HERE, peers_python
from benchmarks.speed import compare, steps
from durabridge import Admission
from durabridge.contract import Query
from durabridge.stores import Commit, Origin, Owner, Queue, Quota, open_store
from tests.postgreses import Postgreses, fresh_schema

# As PostgreSQL comes, in place of the small settings of the tests. Both sides commit with fsync.
STOCK = {"shared_buffers": "128MB", "min_wal_size": "80MB", "max_wal_size": "1GB"}
IDLE_SECONDS = 20
MANY_ROWS = 200_000
OWNER = Owner("bench", "ann")
QUEUE = Queue("task", "work")
QUOTA = Quota(1_000_000, ["queued", "running", "sleeping"])


async def recorded_steps(folder, rounds):
    with Postgreses() as postgreses:
        server = postgreses.server(**STOCK)
        ours = ("env", f"DURABRIDGE_STORE={server.url}", sys.executable, "-m", "benchmarks.steps")
        dbos = ("env", f"STEPS_DATABASE={server.url}", peers_python(), HERE / "peers" / "dbos_steps.py")
        for tasks, count in ((1, 1_000), (32, 50)):
            title = f"Steps on PostgreSQL, {tasks} x {count:,}"
            await compare(rounds, title, "a second", steps(tasks, count, ours), DBOS=steps(tasks, count, dbos))


async def idle(folder, rounds):
    """A whole app, which serves and works. The server logs each statement, and its log is counted."""
    for is_pooled, watchers in itertools.product((False, True), (0, 100)):
        with Postgreses() as postgreses:
            server = postgreses.server(log_statement="all")
            url = postgreses.pgbouncer(server).url if is_pooled else server.url
            async with make_app(url).running() as running:
                views = [await running.gateway.start(ANN, Admission("sleeper", {})) for _ in range(watchers)]
                watching = [asyncio.create_task(running.gateway.wait(ANN, it.key, lambda _: False)) for it in views]
                await asyncio.sleep(5)
                before = statements(server)
                await asyncio.sleep(IDLE_SECONDS)
                rate = (statements(server) - before) / IDLE_SECONDS
                for it in watching:
                    it.cancel()
            route = "through PgBouncer" if is_pooled else "direct"
            print(f"An idle worker, {route}, {watchers} requests waiting: {rate:.1f} queries a second")


def statements(server):
    log = server.log.read_text()
    return log.count("LOG:  execute ") + log.count("LOG:  statement: ")


async def many_rows(folder, rounds):
    """With autovacuum off, so that the server keeps the plans that it made for empty tables."""
    with Postgreses() as postgreses:
        server = postgreses.server(**STOCK, autovacuum="off")
        async with open_store(server.url) as store:
            await fill(store, 100)
            await time_operations("100 rows", store)
            await fill(store, MANY_ROWS)
            await time_operations(f"{MANY_ROWS:,} rows, no statistics", store)
            server.sql("VACUUM ANALYZE")
            await time_operations(f"{MANY_ROWS:,} rows, analyzed", store)


async def open_transaction(folder, rounds):
    """While a transaction that has written stays open, the server can clean up no row version."""
    with Postgreses() as postgreses:
        server = postgreses.server(**STOCK)
        for is_open in (False, True):
            with psycopg.connect(server.url) if is_open else nullcontext() as connection:
                if connection:
                    connection.execute("SELECT pg_current_xact_id()")
                async with open_store(fresh_schema(server.url)) as store:
                    await fill(store, 100)
                    for _ in range(200):
                        await asyncio.gather(*(pass_through(store) for _ in range(50)))
                    await time_operations(f"After 10,000 tasks, {'a' if is_open else 'no'} transaction open", store)


async def create(store):
    key = secrets.token_hex(16)
    commit = Commit(key, 1, bytes(600), store.now(), "queued", QUEUE.name, store.now())
    return await store.create(commit, Origin("task", OWNER, key, key), QUOTA)


async def fill(store, count):
    for _ in range(count // 100):
        await asyncio.gather(*(create(store) for _ in range(100)))


async def pass_through(store):
    key = await create(store)
    await store.commit(Commit(key, 2, bytes(600), store.now(), "running"))
    await store.commit(Commit(key, 3, bytes(600), store.now(), "completed"))


async def claim(store):
    await store.queues()
    [due] = await store.due(QUEUE, 1)
    assert await store.commit(Commit(due.key, 2, bytes(600), store.now(), "running", "held", store.now() + 60, "lease"))


async def time_operations(title, store):
    operations = {
        "create": lambda: create(store),
        "claim": lambda: claim(store),
        "list with its total": lambda: store.list(OWNER, Query(count=True)),
    }
    figures = []
    for name, operation in operations.items():
        durations = []
        for _ in range(100):
            began = time.perf_counter()
            await operation()
            durations.append(time.perf_counter() - began)
        figures.append(f"{name} {statistics.median(durations) * 1000:.2f} ms")
    print(f"{title}: {', '.join(figures)}")


BENCHMARKS = {
    "postgres-steps": recorded_steps,
    "postgres-idle": idle,
    "postgres-rows": many_rows,
    "postgres-open-transaction": open_transaction,
}
