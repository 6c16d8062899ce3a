"""A task that is started in the user's own transaction exists, and runs, only if that commits."""

import asyncio
import sys
from contextlib import asynccontextmanager
from dataclasses import replace

import asyncpg
import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from durabridge import Admission, App, File, FilePart, Host, InvalidInput, Refused, SetupError, Unavailable
from durabridge.contract import NotFound, Query, TooMany
from durabridge.stores.encryption import new_key_text
from tests import tools
from tests.postgreses import fresh_schema
from tests.programs import write_programs
from tests.support import ANN, BOB, Gate, said

slow = pytest.mark.slow


@pytest.fixture
def store_url(postgres_url):
    return postgres_url


@pytest.fixture
def database(store_url):
    return store_url.partition("?")[0]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def deploy(make_app, launch, ran):
    async def deploy(worker=True, **options):
        app = make_app(**options)

        @app.task
        async def echo(text: str):
            ran.append(text)
            return text

        @app.task
        async def recall(ctx):
            return [part.text for message in await ctx.history() for part in message.parts]

        @app.task
        async def read(file: File):
            return (await file.read()).decode()

        return app, await launch(app, worker=worker)

    return deploy


@pytest.fixture
def connect(stack, database):
    async def connect(url=database, **options):
        connection = await psycopg.AsyncConnection.connect(url, **options)
        stack.push_async_callback(connection.close)
        return connection

    return connect


def echo(text, **options):
    return Admission("echo", {"text": text}, **options)


async def stored(caller):
    return {task.key for task in (await caller.supervisor.list(ANN, Query())).items}


@asynccontextmanager
async def connection_of(library, url):
    """With a transaction that is open, or that its first statement opens."""
    match library.split():
        case ["psycopg"]:
            async with await psycopg.AsyncConnection.connect(url, row_factory=dict_row) as connection:
                yield connection, connection
        case ["psycopg", "sync"]:
            with psycopg.connect(url, row_factory=dict_row) as connection:
                yield connection, connection
        case ["asyncpg"]:
            async with asyncpg.create_pool(url, min_size=1) as pool, pool.acquire() as connection:
                await (transaction := connection.transaction()).start()
                yield connection, transaction
        case ["sqlalchemy", "sync", kind]:
            engine = sqlalchemy.create_engine(url.replace(":", "+psycopg:", 1), poolclass=sqlalchemy.NullPool)
            with Session(engine) if kind == "session" else engine.connect() as connection:
                yield connection, connection
        case ["sqlalchemy", driver, kind]:
            engine = create_async_engine(url.replace(":", f"+{driver}:", 1), poolclass=sqlalchemy.NullPool)
            async with AsyncSession(engine) if kind == "session" else engine.connect() as connection:
                yield connection, connection


@pytest.mark.parametrize(
    "library",
    [
        "psycopg",
        "psycopg sync",
        "asyncpg",
        "sqlalchemy asyncpg session",
        pytest.param("sqlalchemy psycopg connection", marks=slow),
        pytest.param("sqlalchemy sync session", marks=slow),
        pytest.param("sqlalchemy sync connection", marks=slow),
    ],
)
async def test_it_runs_only_if_the_transaction_commits(deploy, database, ran, library):
    app, caller = await deploy()

    async def start(request):
        if "sync" in library.split():
            return await asyncio.to_thread(app.start_in_sync, connection, ANN, request)
        return await app.start_in(connection, ANN, request)

    async def end(how):
        if asyncio.iscoroutine(ending := getattr(transaction, how)()):
            await ending

    async with connection_of(library, database) as (connection, transaction):
        await start(echo("rolled back", idempotency_key="once"))
        await end("rollback")
    async with connection_of(library, database) as (connection, transaction):
        request = echo("100% :kept $1", idempotency_key="once", conversation_id="chat", message=said("first"))
        key = await start(request)
        assert await start(request) == key
        with pytest.raises(InvalidInput, match="already used for other content"):
            await start(echo("other", idempotency_key="once"))
        second = await start(Admission("recall", {}, conversation_id="chat"))
        with pytest.raises(NotFound):
            await caller.get(key)
        assert await caller.run("echo", text="meanwhile") == "meanwhile"
        assert ran == ["meanwhile"]
        await end("commit")
    assert await caller.result(key) == "100% :kept $1"
    assert await caller.result(second) == ["first"]
    assert ran == ["meanwhile", "100% :kept $1"]
    assert len(await stored(caller)) == 3


async def test_a_rollback_to_a_savepoint_removes_only_the_later_task(deploy, connect):
    (app, caller), connection = await deploy(), await connect()
    async with connection.transaction():
        kept = await app.start_in(connection, ANN, echo("kept"))
        async with connection.transaction(force_rollback=True):
            await app.start_in(connection, ANN, echo("dropped"))
    assert await stored(caller) == {kept}


async def test_the_host_decides_and_a_refusal_leaves_the_transaction_as_it_was(deploy, connect):
    class Shouting(Host):
        async def admit(self, identity, request):
            louder = [echo(request.arguments["text"].upper()), echo("audit")]
            key, _ = await asyncio.gather(*(self.supervisor.create(identity, it) for it in louder))
            if request.arguments["text"] == "no":
                raise Refused("On second thoughts, no.")
            return key

    (app, caller), connection = await deploy(host=Shouting, max_unfinished_tasks=4), await connect()
    key = await app.start_in(connection, ANN, echo("yes"))
    with pytest.raises(Refused):
        await app.start_in(connection, ANN, echo("no"))
    with pytest.raises(InvalidInput, match="text: Field required"):
        await app.start_in(connection, ANN, Admission("echo", {}))
    await app.start_in(connection, ANN, echo("again"))
    with pytest.raises(TooMany):
        await app.start_in(connection, ANN, echo("too many"))
    assert await stored(caller) == set()
    await connection.commit()
    assert len(await stored(caller)) == 4
    assert await caller.result(key) == "YES"


@pytest.mark.parametrize("is_canceled", [False, True])
async def test_work_that_outlives_admit_does_not_get_the_connection(deploy, connect, is_canceled):
    gate, pause, later = Gate(), Gate(), []

    class Lingering(Host):
        async def admit(self, identity, request):
            later.append(asyncio.create_task(self.create_later(identity)))
            key = await self.supervisor.create(identity, request)
            await pause()
            return key

        async def create_later(self, identity):
            await gate()
            return await self.supervisor.create(identity, echo("later"))

    (app, caller), connection = await deploy(host=Lingering), await connect()
    starting = asyncio.create_task(app.start_in(connection, ANN, echo("first")))
    await pause.reached.wait()
    starting.cancel() if is_canceled else pause.open()
    await asyncio.wait([starting])
    gate.open()
    await asyncio.wait(later)
    if is_canceled:
        await connection.commit()
        assert "did not wait" in str(later[0].exception())
        assert await stored(caller) == set()
    else:
        await connection.rollback()
        assert await stored(caller) == {later[0].result()}


@pytest.mark.parametrize("isolation", ["READ_COMMITTED", pytest.param("REPEATABLE_READ", marks=slow), "SERIALIZABLE"])
async def test_open_transactions_stall_nobody_and_do_not_conflict(deploy, connect, isolation):
    (app, caller), connections, keys = await deploy(), [await connect(), await connect()], []
    for number, connection in enumerate(connections):
        await connection.set_isolation_level(psycopg.IsolationLevel[isolation])
        keys.append(await app.start_in(connection, ANN, echo("a", conversation_id="chat", idempotency_key=str(number))))
    ordinary = echo("b", conversation_id="chat", idempotency_key="ordinary")
    assert await caller.result(key := (await caller.gateway.start(ANN, ordinary)).key) == "b"
    assert await app.start_in(connections[0], ANN, ordinary) == key  # though its snapshot may be older
    for connection in connections:
        await connection.commit()
    assert [await caller.result(key) for key in keys] == ["a", "a"]


@pytest.mark.parametrize("isolation", ["READ_COMMITTED", "REPEATABLE_READ", "SERIALIZABLE"])
async def test_transactions_that_are_open_at_once_keep_to_the_quota(deploy, connect, isolation):
    app, caller = await deploy(worker=False, max_unfinished_tasks=3)
    connections = [await connect() for _ in range(6)]
    for connection in connections:
        await connection.set_isolation_level(psycopg.IsolationLevel[isolation])
    starts = [app.start_in(it, ANN, echo("a")) for it in connections]
    outcomes = dict(zip(connections, await asyncio.gather(*starts, return_exceptions=True), strict=True))
    admitted = [it for it in connections if isinstance(outcomes[it], str)]
    refused = [it for it in connections if isinstance(outcomes[it], TooMany)]
    assert (len(admitted), len(refused)) == (3, 3)
    await admitted[0].commit()
    await caller.store.admin.check_ready()  # its heartbeat drops the reservations that have ended
    with pytest.raises(TooMany):
        await caller.start("echo", text="outside")
    with pytest.raises(TooMany):
        await app.start_in(refused[0], ANN, echo("with an old snapshot"))
    await admitted[1].rollback()
    request = echo("in its place", idempotency_key="once")
    assert await app.start_in(refused[0], ANN, request) == await app.start_in(refused[0], ANN, request)
    for connection in connections:
        await connection.commit()
    assert len(await stored(caller)) == 3


@slow
async def test_a_rival_for_the_idempotency_key_is_told_to_retry_and_holds_up_nobody(deploy, connect):
    (app, caller), connection = await deploy(), await connect()
    key = await app.start_in(connection, ANN, request := echo("a", idempotency_key="once"))
    rival = asyncio.create_task(caller.gateway.start(ANN, request))
    assert await caller.run("echo", text="b") == "b"
    with pytest.raises(Unavailable):
        await rival
    await connection.commit()
    assert (await caller.gateway.start(ANN, request)).key == key


async def test_the_commit_wakes_a_worker_that_would_not_look(deploy, connect):
    await deploy(poll_seconds=3600)
    (app, caller), connection = await deploy(worker=False), await connect()
    for text in "abc":  # a worker also looks once as it begins to listen
        async with connection.transaction():
            key = await app.start_in(connection, ANN, echo(text))
        assert await caller.result(key) == text


@pytest.mark.parametrize("is_encrypted", [False, True])
async def test_uploads_conversations_and_repeats_with_and_without_a_key(
    deploy, connect, store_url, shared_postgres, is_encrypted
):
    app, caller = await deploy(encryption_key=new_key_text() if is_encrypted else None)
    file = await caller.gateway.upload(ANN, FilePart.of("a.txt", "text/plain", b"marker in a file"))
    connection = await connect()
    request = Admission("read", {"file": file}, said("marker in a message"), "chat", "once")
    key = await app.start_in(connection, ANN, request)
    assert await app.start_in(connection, ANN, request) == key
    second = await app.start_in(connection, ANN, Admission("recall", {}, conversation_id="chat"))
    with pytest.raises(InvalidInput, match="conversation id cannot be used"):
        await app.start_in(connection, BOB, echo("a", conversation_id="chat"))
    await connection.commit()
    assert [await caller.result(it) for it in (key, second)] == ["marker in a file", ["marker in a message"]]
    schema = store_url.rpartition("=")[2]
    tables = [shared_postgres.sql(f"SELECT * FROM {schema}.{it}") for it in ("rows", "origins", "events", "records")]
    assert ("marker" in repr(tables)) != is_encrypted


async def test_a_wrong_transaction_is_named(deploy, connect, database, sqlite_url):
    app, caller = await deploy()

    async def refusal(connection, app=app):
        with pytest.raises((SetupError, TypeError)) as raised:
            await app.start_in(connection, ANN, echo("a"))
        return str(raised.value)

    assert "autocommit" in await refusal(await connect(autocommit=True))
    async with asyncpg.create_pool(database, min_size=1) as pool, pool.acquire() as connection:
        assert "autocommit" in await refusal(connection)
        assert "not as a Pool" in await refusal(pool)
    engine = create_async_engine(database.replace(":", "+asyncpg:", 1), isolation_level="AUTOCOMMIT")
    async with AsyncSession(engine) as session:
        assert "autocommit" in await refusal(session)
    await engine.dispose()
    async with await connect(dbname="template1") as elsewhere:
        assert "another database" in await refusal(elsewhere)
        await elsewhere.execute("SELECT 'the transaction goes on'")
    assert "is on sqlite" in await refusal(Session(sqlalchemy.create_engine("sqlite://")))
    async with (on_sqlite := App("test", store=sqlite_url)).running(bridges=False):
        assert "store is PostgreSQL" in await refusal(await connect(), on_sqlite)
    with psycopg.connect(database) as blocking:
        assert "start_in_sync" in await refusal(blocking)
        with pytest.raises(RuntimeError, match="in a thread"):
            app.start_in_sync(blocking, ANN, echo("a"))
    assert await stored(caller) == set()


@slow
class TestOnAServerOfItsOwn:
    @pytest.fixture
    def server(self, postgreses):
        return postgreses.server(synchronous_commit="off", wal_writer_delay="10s")

    @pytest.fixture
    def store_url(self, server):
        return server.url

    async def test_the_commit_survives_a_crash_whatever_the_servers_default(self, server, deploy, connect):
        (app, caller), connection = await deploy(worker=False), await connect()
        async with connection.transaction():
            key = await app.start_in(connection, ANN, echo("a"))
        server.kill()
        await caller.stop()
        await asyncio.to_thread(server.start)
        _, caller = await deploy()
        assert await caller.result(key) == "a"

    async def test_another_role_needs_the_stores(self, server, deploy, connect):
        server.sql("CREATE ROLE web LOGIN")
        (app, caller), connection = await deploy(), await connect(user="web")
        with pytest.raises(SetupError, match="GRANT"):
            await app.start_in(connection, ANN, echo("a"))
        await connection.rollback()
        server.sql("GRANT app TO web")
        key = await app.start_in(connection, ANN, echo("a"))
        await connection.commit()
        assert await caller.result(key) == "a"

    async def test_another_store_of_the_same_name_is_refused(self, deploy, connect, postgreses):
        app, _ = await deploy()
        other = postgreses.server()
        async with App("test", store=other.url).running(bridges=False):
            with pytest.raises(SetupError, match="another database"):
                await app.start_in(await connect(other.url), ANN, echo("a"))

    async def test_the_manuals_example(self, server, tmp_path, monkeypatch):
        server.sql("CREATE TABLE orders (id serial, customer text)", user="app")
        monkeypatch.setenv("DATABASE_URL", server.url)
        write_programs(tmp_path)
        assert await tools.run(sys.executable, "orders.py", cwd=tmp_path) == "Shipped order 1.\n"


DJANGO = """
import os, signal, sys, types
import django
from django.conf import settings

database = {"ENGINE": "django.db.backends.postgresql", "NAME": "app", "USER": "app", "HOST": "127.0.0.1"}
settings.configure(DATABASES={"default": database | {"PORT": sys.argv[1]}})
django.setup()
from django.db import connection, transaction
from durabridge import Admission, Identity, SetupError
from views import app, ship_order

def die():
    os.kill(os.getpid(), signal.SIGKILL)

request, ann = types.SimpleNamespace(user=types.SimpleNamespace(username="ann")), Identity("shop", "ann")
try:
    app.start_in_sync(connection, ann, Admission("ship", {"order": 0}))
except SetupError as error:
    print(error, flush=True)
with transaction.atomic():
    ship_order(request, 1)
    transaction.set_rollback(True)
with transaction.atomic():
    twice = Admission("ship", {"order": 2}, conversation_id="chat", idempotency_key="once")
    assert app.start_in_sync(connection, ann, twice) == app.start_in_sync(connection, ann, twice)
    ship_order(request, 3)
    if sys.argv[2] == "before the commit":
        die()
if sys.argv[2] == "after the commit":
    die()
"""


@pytest.mark.parametrize(
    ("dies", "orders"), [("never", [2, 3]), ("before the commit", []), ("after the commit", [2, 3])]
)
async def test_a_django_view_with_no_running_app_behind_a_pooler(processes, launch, shared_pgbouncer, dies, orders):
    write_programs(processes.folder)
    processes.command = [sys.executable, "-c", DJANGO]
    url = fresh_schema(shared_pgbouncer.url)
    django = await processes.spawn(shared_pgbouncer.port, dies, DATABASE_URL=url)
    output, _ = await django.process.communicate()
    assert (django.process.returncode, django.log.read_text()) == (0 if dies == "never" else -9, "")
    assert b"autocommit" in output
    app = App("orders", store=url)

    @app.task
    async def ship(order: int):
        return order

    caller = await launch(app)
    caller.identity = replace(ANN, tenant_id="shop")
    tasks = (await caller.supervisor.list(caller.identity, Query())).items
    assert sorted([await caller.result(task.key) for task in tasks]) == orders
