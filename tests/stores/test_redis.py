"""What is particular to Redis."""

import asyncio
import datetime
import ipaddress
import signal
import time
from contextlib import suppress
from urllib.parse import quote

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st
from redis import RedisError

from durabridge import App, Settings, SetupError, State, Unavailable
from durabridge.stores import describe_store, open_store
from durabridge.stores.redis import connection, hints, node
from durabridge.stores.redis.url import parse as redis_url_of
from durabridge_conformance.contracts.store.support import KEY, commit, create
from tests.redises import free_ports
from tests.stores.opening import refusal
from tests.support import eventually


@pytest.fixture
def store_url(redis_url):
    return redis_url


async def test_a_redis_that_can_lose_writes_is_refused_with_the_settings_that_fix_it(redises):
    server = redises.server("--maxmemory-policy", "allkeys-lru", durable=False)
    message = await refusal(server.url)
    assert message.splitlines()[1:4] == ["  appendonly yes", "  appendfsync always", "  maxmemory-policy noeviction"]
    assert server.client.dbsize() == 0
    async with open_store(f"{server.url}?durability=unchecked") as store:
        assert await create(store) == KEY
    hidden = redises.server("--rename-command", "CONFIG", "")
    assert "does not show its settings" in await refusal(hidden.url)


async def test_a_user_who_may_not_start_a_new_log_is_refused_before_redis_next_restarts(redises):
    server = redises.server()
    server.client.bgrewriteaof()
    server.client.execute_command("ACL", "SETUSER", "app", "on", ">word", "~*", "&*", "+@all", "-bgrewriteaof")
    assert "+bgrewriteaof" in await refusal(f"redis://app:word@{server.address}")
    assert server.client.dbsize() == 0
    assert "refuses BGREWRITEAOF" in await refusal(redises.server("--rename-command", "BGREWRITEAOF", "").url)


async def test_a_redis_that_comes_back_unsafe_is_not_written_to(redises):
    server = redises.server()
    async with open_store(server.url) as store:
        server.kill()
        server.command += ["--appendfsync", "everysec"]
        server.start()
        for _ in range(2):
            with pytest.raises(Unavailable):
                await create(store)
        server.client.config_set("appendfsync", "always")
        assert await create(store) == KEY


async def test_tls_an_acl_user_and_a_prefix(redises, tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, encoding = tmp_path / "test.pem", serialization.Encoding.PEM
    private = key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    pem.write_bytes(certificate.public_bytes(encoding) + private)
    tls = ("--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no")
    server = redises.server(*tls, ssl=True, ssl_ca_certs=str(pem))
    rights = "~shop:* &shop:* +@all -@dangerous +info +config|get +bgrewriteaof"  # as in docs/reference/redis.md
    server.client.execute_command("ACL", "SETUSER", "app", "on", ">p@ss/w#rd?", *rights.split())

    url = f"rediss://app:p@ss/w#rd?@{server.address}/3?prefix=shop"
    assert "certificate" in await refusal(url)
    assert "p@ss" not in await refusal(url.replace("app:", "nobody:") + f"&ssl_ca_certs={pem}")
    async with open_store(url := f"{url}&ssl_ca_certs={pem}") as store, open_store(url) as other:
        heard = []
        with other.hints.watch(KEY, heard.append):
            await create(store, idempotency_key="once", lease="l", due_at=1)
            await eventually(lambda: heard)
        await asyncio.to_thread(store.renew, [(KEY, "l")], 5)
        await store.hints.wake(KEY)
    assert not server.client.acl_log()[:-1]  # nothing was denied but the one sign-in
    assert describe_store(url) == f"rediss://{server.address}/3?prefix=shop"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:hunter2@", "needs an address"),
        ("redis://:hunter2@a,b", "needs an address"),
        ("redis://:hunter2@a/zero", "database number"),
        ("redis://a?password=hunter2", "option that is none of"),
        ("redis://a?prefix={x}", "prefix must match"),
        ("redis://a?ssl_ca_certs=x", "rediss"),
        ("redis+sentinel://:hunter2@a,b", "names the service"),
        ("redis+sentinel://a/main?sentinel_password=x@hunter2", "%40"),
        ("redis+cluster://a/1", "which for a Cluster is 0"),
        ("redis://:hunter2@127.0.0.1:{port}", "Cannot open the store redis://127.0.0.1:"),
        ("redis+sentinel://:hunter2@127.0.0.1:{port}/main?sentinel_password=hunter2", "No master found"),
        ("redis+cluster://:hunter2@127.0.0.1:{port}", "Cannot open"),
    ],
)
async def test_a_bad_url_is_explained_without_its_password(url, cause):
    message = await refusal(url.replace("{port}", str(free_ports(1)[0])))
    assert cause in message
    assert "hunter2" not in message


@given(st.sampled_from(["redis", "rediss+sentinel", "redis+cluster", "sqlite", "x"]), st.text("a:/@?=&,[]%0#~\0"))
def test_any_url_is_read_or_refused(scheme, rest):
    with suppress(SetupError):
        describe_store(f"{scheme}://{rest}")


@given(st.text(min_size=1).filter(lambda it: "%" not in it))
def test_a_password_may_hold_any_character(password):
    for written in (password, quote(password, safe="")):
        parsed = redis_url_of(f"redis://ann:{written}@host")
        assert (parsed.login["password"], parsed.shown) == (password, "redis://host")


async def test_a_newer_format_is_refused(shared_redis, store_url):
    async with open_store(store_url):
        [key] = shared_redis.client.keys(f"{store_url.rpartition('=')[2]}:*format")
    shared_redis.client.set(key, 99)
    assert "format 99" in await refusal(store_url)


async def test_the_clock_is_the_servers(store_url, monkeypatch):
    real = time.time()
    monkeypatch.setattr(time, "time", lambda: real + 3600)
    async with open_store(store_url) as store:
        assert abs(store.now() - real) < 60


async def test_commits_are_pipelined_and_survive_a_flush_of_scripts(redises):
    server = redises.server()
    async with open_store(server.url) as store:
        server.client.script_flush()
        await create(store)
        before = server.client.info("stats")["total_reads_processed"]
        await asyncio.gather(*(create(store, f"aa{i}") for i in range(200)))
        assert server.client.info("stats")["total_reads_processed"] - before < 50


async def test_a_server_that_hangs_gives_an_error(redises, monkeypatch):
    monkeypatch.setattr(connection, "TIMEOUT_SECONDS", 0.3)
    server = redises.server()
    async with open_store(server.url) as store:
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(Unavailable):
            await create(store)
        server.process.send_signal(signal.SIGCONT)
        assert await create(store) == KEY


async def test_a_pipeline_may_outlast_the_timeout_while_its_replies_keep_coming(redis_url, monkeypatch):
    url = redis_url_of(redis_url)
    monkeypatch.setattr(connection, "TIMEOUT_SECONDS", 1)
    async with connection.connected(url, url.addresses[0]) as line:
        assert await connection.exchange(line, [("BLPOP", f"{url.prefix}:nothing", 0.3)] * 5) == [None] * 5
        with pytest.raises(RedisError, match="was silent"):
            await connection.ask(line, "BLPOP", f"{url.prefix}:nothing", 2)
        assert await connection.ask(line, "PING") == b"PONG"


async def test_a_subscription_is_kept_while_quiet_and_made_again_once_it_hangs(redises, monkeypatch):
    monkeypatch.setattr(hints, "QUIET_SECONDS", 0.3)
    server = redises.server()

    def subscribers():
        return [it["id"] for it in server.client.client_list("pubsub")]

    async with open_store(server.url):
        await eventually(subscribers)
        first = subscribers()
        await asyncio.sleep(1)
        assert subscribers() == first
        server.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(1)
        server.process.send_signal(signal.SIGCONT)
        await eventually(lambda: subscribers() not in ([], first))


async def test_only_what_the_replicas_have_is_acknowledged_or_shown(redises, monkeypatch):
    monkeypatch.setattr(node, "REPLICA_WAIT_MS", 300)
    primary = redises.server()
    replica = redises.replica(primary)
    async with open_store(primary.url) as store, open_store(primary.url) as other:
        await create(store, idempotency_key="once")
        assert replica.client.keys("*rows*")
        replica.process.send_signal(signal.SIGSTOP)
        for unreplicated in (
            store.commit(commit(2)),
            other.commit(commit(2)),
            other.get(KEY),
            create(other, idempotency_key="once"),
        ):
            with pytest.raises(Unavailable):
                await unreplicated
        replica.process.send_signal(signal.SIGCONT)
        assert (await other.get(KEY)).version == 2


async def test_a_full_redis_refuses_new_tasks_and_lets_old_ones_finish(redises, launch):
    server = redises.server()
    app = App("full", store=server.url)

    @app.task
    async def job(ctx):
        return await ctx.step("s", str.upper, await ctx.ask("q", "?"))

    caller = await launch(app)
    keys = [await caller.start() for _ in range(2)]
    for key in keys:
        await caller.asked(key, "q")
    server.client.config_set("maxmemory", 1)
    await caller.stop()
    caller = await launch(app)
    with pytest.raises(Unavailable, match="full"):
        await caller.start()
    await caller.answer(keys[0], "q", "done")
    await caller.cancel(keys[1])
    assert await caller.result(keys[0]) == "DONE"
    await caller.reaches(keys[1], State.CANCELED)


async def test_wakes_and_hints_do_the_work_with_no_polling(redises, launch):
    server, apps = redises.server(), []
    for _ in range(2):
        apps.append(app := App("idle", store=server.url, settings=Settings(poll_seconds=3600, recheck_seconds=3600)))

        @app.task
        async def job(ctx):
            return await ctx.ask("q", "?")

    front, _ = await launch(apps[0], worker=False), await launch(apps[1])
    await eventually(lambda: server.client.info("clients")["blocked_clients"] == 1)
    key = await front.start()
    await front.asked(key, "q")
    server.client.client_kill_filter(_type="pubsub")
    await front.answer(key, "q", "heard")
    assert await front.result(key) == "heard"
    [group] = server.client.xinfo_groups(server.client.keys("*wakes")[0])
    assert group["entries-read"] == 2


@pytest.mark.parametrize("turns", range(6))
async def test_a_cancel_is_heard_at_every_point_of_a_command(redis_url, turns):
    url = redis_url_of(redis_url)
    line = connection.connect(url, url.addresses[0])
    await line.connect()
    asking = asyncio.create_task(connection.ask(line, "BLPOP", f"{url.prefix}:nothing", 1))
    for _ in range(turns):
        await asyncio.sleep(0)
    asking.cancel()
    await asyncio.wait([asking])
    await line.disconnect()
    assert asking.cancelled()
