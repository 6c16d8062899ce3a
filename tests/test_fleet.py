"""Two servers and two workers as real processes on a shared database, and everything that can happen to them."""

import asyncio
import itertools
import os
import signal
import sys
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from a2a import types as a2a
from redis.crc import key_slot

from tests.clients import TaskState, a2a_client, a2a_rpc, assemble, message, send
from tests.postgreses import any_of
from tests.processes import APPS, ROOT
from tests.redises import until
from tests.support import eventually

APP = APPS / "fleet.py"
QUICK = {"DURABRIDGE_LEASE_SECONDS": "2", "DURABRIDGE_SHUTDOWN_SECONDS": "0"}

on_each_database = pytest.mark.parametrize("store_url", ["redis", "postgres"], indirect=True)


async def fleet(processes, url, **env):
    env = QUICK | {"DURABRIDGE_STORE": url, "DURABRIDGE_BRIDGE": "a2a control", **env}
    started = await asyncio.gather(
        *(processes.serve(APP, "--no-worker", **env) for _ in range(2)),
        *(processes.worker(APP, **env) for _ in range(2)),
    )
    return started[:2], started[2:]


async def status_text(http, server, key, containing):
    async def read():
        text = (await http.get(f"{server.url}/tasks/{key}/view")).json()["statusText"]
        return containing in text and text

    return await eventually(read)


@pytest.mark.parametrize("store_url", ["redis", "postgres", "pgbouncer"], indirect=True)
async def test_a_task_started_on_one_server_is_streamed_answered_and_canceled_on_the_other(processes, store_url, http):
    (one, two), _ = await fleet(processes, store_url)
    async with (
        a2a_client(one.url) as first,
        a2a_client(two.url, polling=True) as second,
        a2a_client(two.url, streaming=True) as streaming,
    ):
        key = (await send(first, "go", skill="chat")).id
        seen = []
        async for response in streaming.subscribe(a2a.SubscribeToTaskRequest(id=key)):
            seen.append(response)
            if len(seen) == 1:
                await send(second, "Ann", taskId=key)
            elif "version 1" in str(response):
                await second.cancel_task(a2a.CancelTaskRequest(id=key))
        assert (await first.get_task(a2a.GetTaskRequest(id=key))).status.state == TaskState.TASK_STATE_CANCELED
    assert assemble(seen) == "Hello, Ann"


@on_each_database
async def test_a_rolling_deploy(processes, store_url, http):
    env = {
        "DURABRIDGE_STORE": store_url,
        "DURABRIDGE_LEASE_SECONDS": "3600",
        "DURABRIDGE_SHUTDOWN_SECONDS": "0",
    }
    old, new = await asyncio.gather(
        *(processes.serve(APP, "--bridge", "a2a", "--bridge", "control", VERSION=it, **env) for it in "12")
    )
    keys = []
    for server in (old, new):
        async with a2a_client(server.url) as client:
            keys.append((await send(client, "go", skill="chat")).id)
    for key, server in zip(keys, (new, old), strict=True):  # each is answered where its version is not
        await http.post(f"{server.url}/tasks/{key}/questions/name", json={"value": "Ann"})
    for key, version, server in zip(keys, "12", (old, new), strict=True):
        assert await status_text(http, new, key, "version") == f"version {version} in {server.process.pid}"
    spare = await processes.worker(APP, VERSION="1", **env)
    assert await old.signal(signal.SIGTERM) == 0
    await status_text(http, new, keys[0], f"version 1 in {spare.process.pid}")


class Load:
    """Clients that send to either server, and repeat a message until it is acknowledged."""

    def __init__(self, http, servers):
        self.http, self.servers, self.acknowledged = http, itertools.cycle(servers), {}
        self.stopping = False

    async def client(self, name):
        for number in range(2000):
            text = f"{name}-{number}"
            params = {"message": message(text, messageId=text), "configuration": {"returnImmediately": True}}
            reply = await eventually(lambda params=params: self._try(params))
            self.acknowledged[reply["task"]["id"]] = text
            if self.stopping:
                return
            await asyncio.sleep(0.05)

    async def _try(self, params):
        reply = (await a2a_rpc(self.http, next(self.servers).url, "SendMessage", params)).json()
        assert "result" in reply or "retryable" in str(reply)
        return reply.get("result")

    async def more(self, count):
        target = len(self.acknowledged) + count
        await eventually(lambda: len(self.acknowledged) >= target)

    async def result(self, key):
        async def ended():
            response = await self.http.get(f"{next(self.servers).url}/tasks/{key}/view")
            assert response.status_code in (200, 503)
            return response.is_success and response.json()["result"]

        return await eventually(ended)

    async def check(self, log):
        results = {key: await self.result(key) for key in self.acknowledged}
        dispatches = Counter(line.split()[1] for line in log.read_text().splitlines())
        assert set(dispatches.values()) == {1}
        assert dispatches.keys() <= results.keys()  # no message made a second task
        assert all(result.startswith(f"{self.acknowledged[key]} ") for key, result in results.items())
        assert all(key in dispatches for key, result in results.items() if "not charged" not in result)
        assert len(dispatches) > len(results) / 2


@asynccontextmanager
async def under_load(processes, http, url):
    servers, workers = await fleet(processes, url)
    load = Load(http, servers)
    async with asyncio.TaskGroup() as clients:
        for name in "abcd":
            clients.create_task(load.client(name))
        await load.more(30)
        yield load, workers
        await load.more(30)
        load.stopping = True
    await load.check(processes.folder / "ran.log")
    assert not any("Traceback" in it.log.read_text() for it in (*servers, *workers))


@on_each_database
async def test_sigkill_of_a_worker(processes, http, store_url):
    async with under_load(processes, http, store_url) as (_, workers):
        await workers[0].signal(signal.SIGKILL)


@on_each_database
async def test_sigstop_of_a_worker_past_its_lease(processes, http, store_url):
    async with under_load(processes, http, store_url) as (load, workers):
        workers[0].process.send_signal(signal.SIGSTOP)
        for key in list(load.acknowledged):  # which its tasks can only do once their leases have run out
            await load.result(key)
        workers[0].process.send_signal(signal.SIGCONT)
        await eventually(lambda: "no longer holds" in workers[0].log.read_text())


async def test_sigkill_and_restart_of_postgres(processes, http, postgreses):
    """With these settings, a commit that the store did not make synchronous is lost in a crash."""
    server = postgreses.server(synchronous_commit="off", wal_writer_delay="10s")
    async with under_load(processes, http, server.url):
        server.kill()
        await asyncio.to_thread(server.start)


async def test_the_promotion_of_a_synchronous_standby(processes, http, postgreses):
    primary = postgreses.server()
    standby = postgreses.standby(primary)
    async with under_load(processes, http, any_of(standby, primary)):
        primary.kill()
        await asyncio.to_thread(standby.promote)


async def test_sigkill_of_a_worker_and_of_the_pooler_and_of_the_server_behind_it(processes, http, postgreses):
    server = postgreses.server()
    pooler = postgreses.pgbouncer(server, default_pool_size=5)
    async with under_load(processes, http, pooler.url) as (load, workers):
        await workers[0].signal(signal.SIGKILL)
        for victim in (pooler, server):
            await load.more(10)
            victim.kill()
            await asyncio.to_thread(victim.start)


async def test_sigkill_and_restart_of_redis(processes, http, redises):
    server = redises.server()
    async with under_load(processes, http, server.url):
        server.kill()
        await asyncio.to_thread(server.start)


async def test_a_sentinel_failover(processes, http, redises):
    primary = redises.server()
    replicas = [redises.replica(primary) for _ in range(2)]
    async with under_load(processes, http, redises.sentinel(primary, replicas=2).url):
        primary.kill()
        # `until` rides out errors: Sentinel closes the connections of each replica that it reconfigures, ours too.
        await asyncio.to_thread(until, lambda: any(it.client.role()[0] == "master" for it in replicas))


async def test_resharding_a_cluster(processes, http, redises):
    nodes = redises.cluster()
    ids = [node.client.execute_command("CLUSTER", "MYID") for node in nodes]

    def move(slot, source, target):
        nodes[target].client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", ids[source])
        nodes[source].client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", ids[target])
        while keys := nodes[source].client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 10):
            nodes[source].client.migrate("127.0.0.1", nodes[target].port, keys, 0, 5000)
        for index in (target, source, 3 - target - source):
            nodes[index].client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", ids[target])

    async with under_load(processes, http, f"redis+cluster://{nodes[0].address}") as (load, _):
        for _ in range(3):
            used = [{key_slot(key.encode()) for key in node.client.scan_iter()} for node in nodes]
            for source, slots in enumerate(used):
                for slot in slots:
                    await asyncio.to_thread(move, slot, source, (source + 1) % 3)
            await load.more(10)


async def test_a_celery_queue_runs_tasks_and_timers_takeovers_and_webhooks_still_fire(
    processes, redises, receiver, http
):
    redis, hook = redises.server(), await receiver()
    env = QUICK | {
        "DURABRIDGE_STORE": redis.url,
        "CELERY_BROKER_URL": f"{redis.url}/1",
        "DURABRIDGE_A2A_WEBHOOK_NETWORKS": "127.0.0.1/32",
    }
    server = await processes.serve(ROOT / "examples" / "celery_queue.py", "--wake-only", **env)
    processes.command = [sys.executable, "-m", "celery", "--workdir", ROOT / "examples", "-A", "celery_queue:celery"]
    celery = await processes.spawn("worker", "-c", 2, "--without-mingle", "--without-gossip", **env)
    try:
        async with a2a_client(server.url, polling=True) as client:
            arguments = {"text": "Water the plants", "after_seconds": 0.5, "work_seconds": 2}
            pushed = {"taskPushNotificationConfig": {"url": hook.url}}
            key = (await send(client, arguments, configuration=pushed)).id
        pid = int((await status_text(http, server, key, "process")).split()[-1])
        assert pid not in (server.process.pid, celery.process.pid)
        os.kill(pid, signal.SIGKILL)  # a child of the Celery worker that this test started
        await hook.until("completed")
        assert "Water the plants" in str(hook.got)
    finally:
        os.killpg(celery.process.pid, signal.SIGKILL)  # its warm shutdown can wait for the killed child for ever
