"""A Redis store of format 1 is upgraded whole by whoever opens it first."""

import asyncio
import itertools
import signal
import sys
import uuid
from collections import Counter
from contextlib import closing

import pytest
import redis

from durabridge import SetupError
from durabridge.contract import Query
from durabridge.stores import Owner, Selection, open_store
from durabridge.stores.redis import upgrade
from durabridge.stores.redis.layout import Layout, unstamp
from durabridge.stores.redis.topology import Topology
from durabridge.stores.redis.url import parse
from durabridge_conformance.contracts.store.support import all_keys
from tests.redises import Redises, until
from tests.stores.opening import refusal
from tests.stores.redis_format_1 import KEYS, ROWS, key_in, load
from tests.support import ANN, BOB

KILLED_AT_A_COMMAND = """
import asyncio, itertools, os, signal, sys
from durabridge.stores import open_store
from durabridge.stores.redis.topology import Topology

async def call(*arguments, call=Topology.call, count=itertools.count(1)):
    reply = await call(*arguments)
    if next(count) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    return reply

Topology.call = call
asyncio.run(open_store(sys.argv[1]).__aenter__())
"""


class OldStore:
    def __init__(self, servers, copies):
        self.servers, self.copies, self.prefix = servers, copies, uuid.uuid4().hex
        self.url = f"redis{'+cluster' * (len(servers) > 1)}://{servers[0].address}?prefix={self.prefix}"
        self.home = Layout(parse(self.url)).home
        load(self.url, lambda slot: servers[slot * len(servers) // 2**14].client, copies)

    def format(self):
        """The first release reads this before anything else, and refuses a number above 1."""
        return int(self.servers[0].client.get(self.home.key("format")))

    def kinds_of_key(self):
        keys = [key for it in self.servers for key in it.client.keys(f"{self.prefix}:*")]
        return Counter(key.split(":")[2] for key in keys)

    async def check(self, store):
        originals = {key_in(copy, key): key for copy in range(self.copies) for key in ROWS}
        assert await all_keys(store) == sorted(originals)
        assert not {"row", "events", "lasting", "upgrading"} & set(self.kinds_of_key())
        for key, (commit, origin) in zip(
            originals, await asyncio.gather(*map(store.admin.dump, originals)), strict=True
        ):
            old = ROWS[originals[key]]
            events = KEYS.get(f"events:{originals[key]}", {}) | KEYS.get(f"lasting:{originals[key]}", {})
            assert {str(it.id): it.data.decode("latin-1") for it in commit.events} == events
            assert (commit.version, commit.header.decode("latin-1")) == (int(old["version"]), old["header"])
            assert commit.lease == (old["lease"] or None)
            assert commit.due_at == (unstamp(old["due"].encode()) if old["due"] else None)
            parent = key.partition(".")[0] if old["state"] == "outbox" else None
            assert (origin.owner, origin.parent) == (_owner(ANN), parent)
        assert len(await all_keys(store, Selection("delivery", tenant=ANN.tenant_id))) == self.copies
        assert await store.admin.count("blocked") == self.copies
        assert (await store.list(_owner(ANN), Query(count=True))).total == 16 * self.copies
        assert (await store.list(_owner(BOB), Query(count=True, inbox=True))).total == self.copies
        due = [it for queue in await store.queues() for it in await store.due(queue, 10_000, owner=_owner(ANN))]
        assert sorted(it.key for it in due) == sorted(key for key in originals if ROWS[originals[key]]["due"])


def _owner(identity):
    return Owner(identity.tenant_id, identity.actor_id)


def far_future():
    return 1e12


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Redises(tmp_path_factory.mktemp("cluster")) as redises:
        yield redises.cluster()


@pytest.fixture(params=["single", pytest.param("cluster", marks=pytest.mark.install)])
def old(request, shared_redis):
    return (
        OldStore([shared_redis], 2) if request.param == "single" else OldStore(request.getfixturevalue("cluster"), 17)
    )


async def test_whoever_opens_it_first_upgrades_it_with_one_log_line(old, caplog):
    for _ in range(2):
        async with open_store(old.url, far_future) as store:
            await old.check(store)
    assert [it.getMessage() for it in caplog.records if it.levelname == "WARNING"] == [
        f"Upgrading the store {old.url} from format 1 to format 2."
    ]


async def test_several_processes_may_open_it_at_once(old, monkeypatch):
    monkeypatch.setattr(upgrade, "BATCH", 3)

    async def open_and_check():
        async with open_store(old.url, far_future) as store:
            await old.check(store)

    await asyncio.gather(*(open_and_check() for _ in range(3)))


async def test_it_is_left_alone_while_an_old_process_has_it_open(old):
    before = old.kinds_of_key()
    server = old.servers[-1]  # in a Cluster, not the node of the first partition
    with closing(server.client.pubsub()) as old_process:
        old_process.subscribe(f"{old.prefix}:changes")
        until(old_process.get_message)
        assert "1 process(es) of an older durabridge still have it open" in await refusal(old.url)
        assert (old.format(), old.kinds_of_key()) == (1, before)
    until(lambda: not server.client.pubsub_channels(f"{old.prefix}:*"))
    async with open_store(old.url, far_future) as store:
        await old.check(store)


async def test_an_old_process_that_was_not_seen_can_neither_admit_nor_claim(old):
    async with open_store(old.url):
        pass
    for index in ("listed", "due"):
        with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
            old.servers[0].client.zlexcount(old.home.key(index), "-", "+")


@pytest.mark.install
async def test_an_upgrade_that_stops_after_any_command_is_finished_by_the_next(shared_redis, monkeypatch):
    monkeypatch.setattr(upgrade, "BATCH", 4)
    for allowed in itertools.count(2):
        old, count = OldStore([shared_redis], 1), itertools.count(1)

        async def call(*arguments, call=Topology.call, count=count, allowed=allowed):
            if next(count) > allowed:
                raise SetupError("Stopped.")
            return await call(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(Topology, "call", call)
            assert await refusal(old.url) == "Stopped."
        assert old.format() == 2
        was_finished = "upgrading" not in old.kinds_of_key()
        async with open_store(old.url, far_future) as store:
            await old.check(store)
        if was_finished:
            break
    assert allowed > 2 * len(ROWS)


@pytest.mark.install
async def test_an_upgrade_that_is_killed_halfway_is_finished_by_the_next(old):
    left = old.kinds_of_key()["row"]
    for commands in (3, 100 if len(old.servers) == 1 else 500):
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", KILLED_AT_A_COMMAND, old.url, str(commands)
        )
        assert await process.wait() == -signal.SIGKILL
        assert (old.format(), old.kinds_of_key()["upgrading"]) == (2, 1)
    assert old.kinds_of_key()["row"] < left
    async with open_store(old.url, far_future) as store:
        await old.check(store)
