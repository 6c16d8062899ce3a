"""What happens to a Redis while a store is open on it."""

import asyncio
import os
import signal
from contextlib import suppress

import pytest

from durabridge import Unavailable
from durabridge.stores import open_store
from durabridge.stores.redis import admin, node, replicas
from durabridge.stores.redis.layout import Layout
from durabridge.stores.redis.url import parse
from durabridge_conformance.contracts.store.support import KEY, commit, create, events, listed, read_events
from tests.redises import until
from tests.stores.opening import refusal
from tests.support import eventually

CALLS = {("calls", "a"): b"1"}


async def is_ready(store):
    with suppress(Unavailable):
        await store.admin.check_ready()
        return True
    return False


async def becomes_unready(store):
    async def is_unready():
        return not await is_ready(store)

    await eventually(is_unready)


def logged(caplog, text):
    return sum(text in it.getMessage() for it in caplog.records)


@pytest.mark.parametrize(
    ("setting", "unsafe", "safe"), [("maxmemory-policy", "allkeys-lru", "noeviction"), ("appendfsync", "no", "always")]
)
async def test_an_unsafe_setting_stops_writes_until_it_is_put_right(
    redises, monkeypatch, caplog, setting, unsafe, safe
):
    monkeypatch.setattr(node, "INSPECT_SECONDS", 0.05)
    server = redises.server()
    async with open_store(server.url) as store:
        await create(store, lease="l", due_at=1)
        server.client.config_set(setting, unsafe)
        await becomes_unready(store)
        for write in (create(store, "aa-new"), store.commit(commit(2, expected_lease="l"))):
            with pytest.raises(Unavailable):
                await write
        await asyncio.to_thread(store.renew, [(KEY, "l")], 5)
        assert await listed(store) == [KEY]
        assert logged(caplog, f"{setting} {safe}") == 1

        server.client.config_set(setting, safe)
        assert await is_ready(store)
        assert await store.commit(commit(2, expected_lease="l"))
        assert logged(caplog, "safe settings again") == 1


async def test_a_flushed_store_admits_nothing_even_after_another_process_has_made_a_new_one(redises, caplog):
    server = redises.server()
    async with open_store(server.url) as store:
        await create(store)
        server.client.flushall()
        with pytest.raises(Unavailable, match="lost its data"):
            await create(store, "aa-new")
        async with open_store(server.url) as restarted:
            assert (await is_ready(restarted), await is_ready(store)) == (True, False)
            with pytest.raises(Unavailable, match="lost its data"):
                await create(store, "aa-new")
            assert not await listed(restarted)
    assert logged(caplog, "has vanished") == 1


async def test_a_redis_that_comes_back_empty_is_not_ready_until_its_data_is_back(redises, tmp_path):
    server = redises.server()
    files = server.folder / "appendonlydir"
    async with open_store(server.url) as store:
        await create(store)
        server.kill()
        files.rename(tmp_path / "lost")
        server.start()
        with suppress(Unavailable):  # this may meet the dead connection
            await store.get(KEY)
        with pytest.raises(Unavailable, match="lost its data"):
            await store.admin.check_ready()

        server.kill()
        files.rename(tmp_path / "empty")
        (tmp_path / "lost").rename(files)
        server.start()
        await eventually(lambda: is_ready(store))
        assert await create(store, "aa-new") == "aa-new"


def has_rewritten(server):
    return not server.client.info("persistence")["aof_rewrite_in_progress"]


@pytest.mark.parametrize("dies_rewriting", [False, True])
@pytest.mark.parametrize("change", [{}, {"records": CALLS}], ids=["one command", "a transaction"])
async def test_a_write_that_a_crash_tore_does_no_harm_at_the_next_restart(redises, change, dies_rewriting):
    server = redises.server()
    async with open_store(server.url) as store:
        until(lambda: has_rewritten(server))
        await create(store, records=CALLS)
        keys = set(server.client.keys())
        await create(store, "aa-torn", idempotency_key="once", records=CALLS)
        server.kill()
        [log] = server.folder.glob("appendonlydir/*.incr.aof")
        os.truncate(log, log.read_bytes().rindex(b"ZADD"))  # in the middle of a command

        server.command += ["--rdb-key-save-delay", "60000000" if dies_rewriting else "0"]
        server.start()
        await eventually(lambda: is_ready(store))
        assert await store.commit(commit(2, **change))
        until(lambda: has_rewritten(server) != dies_rewriting)
        server.kill()
        server.start()

        assert set(server.client.keys()) == keys
        await eventually(lambda: is_ready(store))
        assert (await store.get(KEY)).version == 2
        assert await create(store, "aa-again", idempotency_key="once") == "aa-again"


async def test_nothing_is_written_to_a_restarted_redis_until_it_has_begun_a_new_log(redises):
    server = redises.server("--rdb-key-save-delay", 60_000_000)
    server.client.set("slow to save", "")
    server.client.bgsave()  # a rewrite has to wait for it
    assert "has not begun a new append-only file" in await refusal(server.url)
    assert server.client.dbsize() == 1
    server.client.config_set("rdb-key-save-delay", 0)
    server.client.flushall()  # which ends the snapshot
    until(lambda: not server.client.info("persistence")["rdb_bgsave_in_progress"])
    async with open_store(server.url) as store:
        assert await create(store) == KEY


@pytest.mark.parametrize("setting", ["maxmemory", "min-replicas-to-write"])
async def test_a_redis_that_would_refuse_a_new_task_is_not_ready(redises, setting):
    server = redises.server()
    async with open_store(server.url) as store:
        server.client.config_set(setting, 1)
        async with open_store(server.url) as late:
            assert not await is_ready(store)
            assert not await is_ready(late)
        server.client.config_set(setting, 0)
        assert await is_ready(store)


@pytest.mark.install
async def test_scrubbing_takes_removed_rows_out_of_the_files_of_a_primary_and_its_replica(redises):
    plain = ("--rdbcompression", "no")
    primary = redises.server(*plain)

    def holders():
        files = [it for server in (primary, replica) for it in server.folder.rglob("*") if it.is_file()]
        found = []
        for file in files:
            with suppress(FileNotFoundError):
                found += [file.suffix] * (b"a secret" in file.read_bytes())
        return found

    async with open_store(primary.url) as store:
        await create(store, header=b"a secret")
        primary.client.save()
        replica = redises.replica(primary, *plain)
        await store.remove(KEY, 1)
        assert {".aof", ".rdb"} <= set(holders())
        assert "has rewritten its files" in await store.admin.scrub()
        until(lambda: not holders())  # Redis deletes its old files in the background


async def test_scrubbing_says_what_is_left_where_it_is_not_allowed(redises):
    server = redises.server("--rename-command", "BGREWRITEAOF", "")
    async with open_store(f"{server.url}?durability=unchecked") as store:
        assert f"still in the files of Redis at {server.address}" in await store.admin.scrub()


@pytest.mark.install
async def test_a_replica_that_is_still_syncing_is_not_waited_for_under_sentinel(redises):
    primary = redises.server()
    others = [redises.replica(primary) for _ in range(2)]
    primary.client.config_set("repl-diskless-sync-delay", 600)
    redises.server("--replicaof", "127.0.0.1", primary.port)
    until(lambda: primary.client.info("replication")["connected_slaves"] == 3)
    sentinel = redises.sentinel(primary, replicas=2, syncing=1)
    async with open_store(sentinel.url) as store:
        assert await create(store) == KEY
        assert await is_ready(store)
        assert all(it.client.keys("*rows*") for it in others)


@pytest.mark.install
async def test_a_replica_that_sentinel_could_promote_is_waited_for_though_its_primary_has_lost_it(redises, monkeypatch):
    monkeypatch.setattr(node, "REPLICA_WAIT_MS", 300)
    primary = redises.server()
    _, cut_off = (redises.replica(primary) for _ in range(2))
    async with open_store(redises.sentinel(primary, replicas=2).url) as store:
        cut_off.client.config_set("masterauth", "wrong")
        cut_off.client.client_kill_filter(_type="master")
        until(lambda: primary.client.info("replication")["connected_slaves"] == 1)
        for _ in range(2):
            with pytest.raises(Unavailable):
                await create(store)


@pytest.mark.install
async def test_with_a_plain_url_a_frozen_replica_is_left_out_while_another_answers(redises):
    primary = redises.server()
    frozen, last = (redises.replica(primary) for _ in range(2))
    async with open_store(primary.url) as store:
        frozen.process.send_signal(signal.SIGSTOP)
        assert await create(store) == KEY
        assert last.client.keys("*rows*")
        assert primary.client.info("replication")["connected_slaves"] == 2

        last.process.send_signal(signal.SIGSTOP)
        with pytest.raises(Unavailable):
            await create(store, "aa-new")
        frozen.process.send_signal(signal.SIGCONT)
        await eventually(lambda: is_ready(store))


@pytest.mark.parametrize(("state", "offset", "needed"), [("online", 9, 2), ("online", 0, 1), ("send_bulk", 0, 1)])
def test_a_replica_counts_only_once_it_has_loaded_its_snapshot(state, offset, needed):
    info = {
        "slave0": "ip=a,port=1,state=online,offset=9,lag=0",
        "slave1": f"ip=b,port=1,state={state},offset={offset},lag=0",
        "master_repl_offset": "9",
    }
    url = parse("redis+sentinel://host/main")
    assert replicas.needed(url, [("a", 1), ("b", 1)], replicas.replicas_in(info)) == needed


@pytest.mark.install
@pytest.mark.parametrize("has_replicas", [False, True])
async def test_a_slot_that_is_moving_is_served_wherever_its_keys_are(redises, monkeypatch, has_replicas):
    monkeypatch.setattr(admin, "PROBE_SECONDS", 0.1)
    source, target = nodes = redises.cluster(2, replicas=has_replicas)
    url = f"redis+cluster://{source.address}"
    partition = Layout(parse(url)).home
    key, elsewhere = "00-task", "10-task"
    ids = {it: it.client.execute_command("CLUSTER", "MYID") for it in nodes}

    def set_slot(server, *words):
        server.client.execute_command("CLUSTER", "SETSLOT", partition.slot, *words)

    def move(*keys):
        source.client.execute_command("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys)

    async def check_reads(version):
        assert (await store.get(key)).version == version
        assert list((await store.events(key, 0, 9)).values()) == [b"e1"]
        assert (await store.records(key, "calls"), await store.records(key, "mail")) == ({"a": b"1"}, {})
        assert key in await listed(store)
        assert await store.get("00-unknown") is None

    async with open_store(url) as store:
        await create(store, key, events=events(1), records=CALLS)
        set_slot(target, "IMPORTING", ids[source])
        set_slot(source, "MIGRATING", ids[target])
        await check_reads(1)
        assert await store.commit(commit(2, key, state="running", records=CALLS))
        assert await create(store, elsewhere) == elsewhere
        assert not await is_ready(store)  # Redis runs no script that would add a key to a moving slot

        move(partition.row(key))
        await check_reads(2)
        move(*source.client.execute_command("CLUSTER", "GETKEYSINSLOT", partition.slot, 100))
        assert await store.commit(commit(3, key, state="sleeping", records=CALLS))
        await check_reads(3)
        async with open_store(url) as other:
            assert (await other.get(key)).version == 3

        waiting = asyncio.create_task(create(store, "00-new"))
        await store.get(key)
        for server in (target, source):
            set_slot(server, "NODE", ids[target])
        assert await waiting == "00-new"
        assert await is_ready(store)


@pytest.mark.install
async def test_a_cluster_fails_over_with_what_was_acknowledged(redises):
    primary, *_ = redises.cluster(3, replicas=True, timeout_ms=1000)
    async with open_store(f"redis+cluster://{primary.address}?min_replicas=0") as store:
        await create(store, "00-task")
        primary.kill()
        await eventually(lambda: is_ready(store))
        assert await store.commit(commit(2, "00-task"))


async def test_a_long_range_of_events_is_read_in_bounded_batches_and_a_short_task_in_one(redises):
    server = redises.server()
    async with open_store(server.url) as store:

        async def scripts_run(count):
            server.client.config_resetstat()
            assert len(await read_events(store, 0, 100_000, lasting_only=True)) == count
            return server.client.info("commandstats")["cmdstat_evalsha"]["calls"]

        await create(store, events=events(1, lasting=True))
        assert await scripts_run(1) == 1
        await store.commit(commit(2, events=events(*range(2, 5000)) + events(5000, lasting=True)))
        assert await scripts_run(2) == 3
