"""Opening a PostgreSQL store: its URL, its schema, its rights, and what `doctor` finds."""

import asyncio
import uuid
from contextlib import AsyncExitStack, suppress
from urllib.parse import quote

import pytest
from psycopg.conninfo import conninfo_to_dict

from durabridge import SetupError, Unavailable
from durabridge.contract import Query
from durabridge.stores import describe_store, locate_store, observe_store, open_store
from durabridge_conformance.contracts.store.support import ANN, KEY, commit, create
from tests.postgreses import any_of, fresh_schema
from tests.stores.opening import refusal, schema_of
from tests.support import PATIENCE

slow = pytest.mark.slow


def new_role(server):
    """Its name, and the URL of a store for it. It has no right but to connect."""
    role = f"role_{uuid.uuid4().hex}"
    server.sql(f"CREATE ROLE {role} LOGIN")
    return role, fresh_schema(server.url).replace("//app@", f"//{role}@")


async def findings(url):
    async with observe_store(url) as store:
        return {it.check: it for it in await store.admin.examine()}


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://",
        "postgres://db/shop",
        "postgresql://ann:s%40cret@db:5433/shop?sslmode=require&application_name=a%20b+c",
        "postgresql://one:1,[::1]:2,three/shop?target_session_attrs=primary",
        "postgresql://%2Fvar%2Frun%2Fpostgresql/shop",
        "postgresql:///shop?host=/var/run/postgresql&user=ann@server&password=s%26cret",
        "postgresql://ann%40server@db?options=-c%20geqo%3Doff&sslpassword=secret",
    ],
)
def test_a_url_means_what_it_means_to_libpq(url):
    location = locate_store(url)
    assert conninfo_to_dict(location.without_secrets, **location.secrets) == conninfo_to_dict(url)
    assert "cret" not in repr(location).replace("without_secrets", "")


def test_a_url_is_shown_with_all_that_tells_two_stores_apart():
    assert describe_store("postgresql+asyncpg://ann:s@c/r#t@db/shop?sslmode=require") == "postgresql://ann@db/shop"
    assert describe_store("postgres:///shop?schema=two&host=/run") == "postgresql:///shop?host=/run&schema=two"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://ann:secret?a=b@127.0.0.1/shop", "write ? as %3F"),
        ("postgresql://ann:secret@127.0.0.1:port/shop", "must look like"),
        ("postgresql://127.0.0.1/shop?password=a&secret", "write & as %26"),
        ("postgresql://127.0.0.1/shop?password=a&secret1=b", "does not know one of its options"),
        ("postgresql://127.0.0.1/shop?sslmood=require", "sslmood"),
        ("postgresql://ann:secret@127.0.0.1/shop?schema=a%22b", "schema must be"),
    ],
)
async def test_a_wrong_url_is_explained_without_its_password(url, cause):
    message = await refusal(url)
    assert cause in message
    assert "secret" not in message


@slow
async def test_a_socket_and_the_environment_name_the_server_and_each_refusal_says_why(postgreses, monkeypatch):
    server = postgreses.server(unix_socket_directories=".")
    server.sql("CREATE ROLE guarded LOGIN PASSWORD 'right@secret' IN ROLE app")
    rules = server.folder / "pg_hba.conf"
    rules.write_text("host all guarded all scram-sha-256\n" + rules.read_text())
    server.configure()
    async with open_store(f"postgresql://app@{quote(str(server.folder), safe='')}:{server.port}/app") as store:
        await create(store)
    async with open_store(f"postgresql+psycopg://guarded:right@secret@{server.address}/app") as store:
        assert await store.get(KEY)

    wrong_password = await refusal(f"postgresql://guarded:wrong-secret@{server.address}/app")
    assert "password authentication failed" in wrong_password
    assert "secret" not in wrong_password
    assert "Create the database first" in await refusal(f"postgresql://app@{server.address}/missing")

    for name, value in {"PGHOST": "127.0.0.1", "PGPORT": str(server.port), "PGUSER": "app"}.items():
        monkeypatch.setenv(name, value)
    async with open_store("postgres://") as store:
        assert await store.get(KEY)


@slow
@pytest.mark.parametrize("route", ["postgres_url", "pgbouncer_url"])
async def test_many_can_make_the_store_at_once(route, request):
    url = request.getfixturevalue(route)
    async with AsyncExitStack() as stack:
        stores = await asyncio.gather(*(stack.enter_async_context(open_store(url)) for _ in range(6)))
        assert [await it.admin.other_processes() for it in stores] == [5] * 6


@slow
async def test_a_role_that_cannot_create_uses_a_schema_that_was_made_for_it(shared_postgres):
    role, url = new_role(shared_postgres)
    assert "Have an administrator run CREATE SCHEMA" in await refusal(url)
    shared_postgres.sql(f"CREATE SCHEMA {schema_of(url)}")
    assert "Grant it USAGE" in await refusal(url)
    shared_postgres.sql(f"GRANT USAGE, CREATE ON SCHEMA {schema_of(url)} TO {role}")
    async with open_store(url) as store:
        assert await create(store) == KEY


@slow
async def test_a_role_that_can_only_select_reads_and_is_told_why_it_cannot_write(shared_postgres):
    role, url = new_role(shared_postgres)
    async with open_store(url.replace(role, "app")) as store:
        await create(store, records={("calls", "a"): b"1"})
        whole = await store.admin.dump(KEY)
    shared_postgres.sql(f"GRANT USAGE ON SCHEMA {schema_of(url)} TO {role}")
    shared_postgres.sql(f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema_of(url)} TO {role}")
    async with observe_store(url) as store:
        assert await store.admin.dump(KEY) == whole
        assert (await store.list(ANN, Query(count=True))).total == 1
        assert await store.admin.other_processes() == 0
        assert {it.level for it in await store.admin.examine()} == {"ok"}
    assert "The role lacks a right" in await refusal(url)


@slow
async def test_a_missing_store_another_programs_schema_and_a_newer_format_are_refused(shared_postgres, postgres_url):
    schema = schema_of(postgres_url)
    with pytest.raises(SetupError, match="There is no store"):
        async with open_store(postgres_url, create=False):
            pass
    shared_postgres.sql(f"CREATE SCHEMA {schema} CREATE TABLE orders ()", user="app")
    assert "another program's" in await refusal(postgres_url)
    shared_postgres.sql(f"DROP TABLE {schema}.orders")
    async with open_store(postgres_url) as store:
        shared_postgres.sql(f"UPDATE {schema}.durabridge SET format = 3")
        with pytest.raises(Unavailable):
            await create(store)
    assert "format 3" in await refusal(postgres_url)


@slow
async def test_a_standby_can_be_read_but_is_refused_for_writing(postgreses):
    primary = postgreses.server()
    async with open_store(primary.url) as store:
        await create(store)
    standby = postgreses.standby(primary, synchronous=False)
    assert "It is a standby" in await refusal(standby.url)
    async with observe_store(standby.url) as store:
        assert await store.get(KEY)
    assert (await findings(standby.url))["writes"].level == "warning"
    assert "writes" not in await findings(any_of(standby, primary))
    assert "writes" in await findings(any_of(primary, standby) + "?target_session_attrs=standby")
    assert "promoting one can lose" in (await findings(primary.url))["replicas"].text


@slow
async def test_fsync_off_is_refused_on_opening_and_later_and_doctor_names_each_weak_setting(postgreses):
    server = postgreses.server(full_page_writes="off", autovacuum="off")
    async with open_store(server.url) as store:
        await create(store)
        found = await findings(postgreses.pgbouncer(server).url)
        assert (found["durability"].level, found["vacuum"].level) == ("warning", "warning")
        assert "pooler" in found["hints"].text
        server.configure(fsync="off")
        for _ in ("on the old connection", "on a new one"):
            with pytest.raises(Unavailable):
                await store.commit(commit(2))
            server.disconnect()
    assert "fsync off" in await refusal(server.url)
    assert (await findings(server.url))["durability"].level == "fault"


async def test_the_store_closes_though_the_driver_loses_a_cancel(postgres_url, monkeypatch, gate):
    async def listen(hints):
        with suppress(asyncio.CancelledError):
            await gate()
        await gate()

    monkeypatch.setattr("durabridge.stores.postgres.hints.PostgresHints.keep_listening", listen)
    async with asyncio.timeout(PATIENCE), open_store(postgres_url):
        await gate.reached.wait()
