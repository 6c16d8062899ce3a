"""How costs grow: each at its full size and at a tenth of it. Memory and CPU are read from Linux's /proc."""

import asyncio
import json
import os
import random
import resource
import secrets
import statistics
import time
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from pathlib import Path

import apsw

from benchmarks import client
from benchmarks.app import ANN, make_app
from benchmarks.client import Connection, message
from benchmarks.servers import Server
from benchmarks.steps import run
from durabridge import Admission, Settings
from durabridge.contract import Answer, Query
from durabridge.engine.task.queues import ENDED_TASKS
from durabridge.stores import open_store
from durabridge.stores.sqlite import writes
from tests.redises import Redises


def megabytes(server):
    return int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


async def idle_cpu(server, seconds=10):
    def used():
        return sum(map(int, Path(f"/proc/{server.process.pid}/stat").read_text().split()[13:15]))

    before = used()
    await asyncio.sleep(seconds)
    return f"{(used() - before) / os.sysconf('SC_CLK_TCK') / seconds:.1%} of a core when idle"


async def repeat(server, count, request):
    numbers = iter(range(count))

    async def loop():
        with closing(await Connection.to(server)) as connection:
            for _ in numbers:
                await request(connection)

    await asyncio.gather(*(loop() for _ in range(32)))


async def start_sleeper(connection):
    reply = await connection.a2a("SendMessage", message=message("sleeper"), configuration={"returnImmediately": True})
    return json.loads(reply)["result"]["task"]["id"]


async def fill(url, count):
    """With copies of one real finished task, all of one owner. Returns their keys."""
    async with make_app(url).running(bridges=False) as running:
        model = await run(running.gateway, "conformance_echo", text="hi")
    async with open_store(url) as store:
        commit, origin = await store.admin.dump(model.key)

        def copy():
            key, conversation = (model.key[:2] + secrets.token_hex(16) for _ in range(2))
            header = commit.header.replace(model.key.encode(), key.encode())
            copied = replace(commit, key=key, header=header, updated_at=store.now(), due_at=store.now())
            return copied, replace(origin, conversation=conversation, idempotency_key=key)

        if not url.startswith("sqlite"):
            batches = ((store.create(*copy()) for _ in range(500)) for _ in range(count // 500))
            return [key for batch in batches for key in await asyncio.gather(*batch)]
    # The store's own statements, but in one transaction with no log: a million synced commits would take too long.
    with closing(apsw.Connection(url.removeprefix("sqlite:///"))) as db:
        db.execute("PRAGMA journal_mode = OFF; PRAGMA cache_size = -3000000").fetchall()
        with db:
            return [writes.create(*copy(), None, "", db) for _ in range(count)]


async def stored(url_of, sizes, rounds):
    """The three stores are measured in turn, so that all meet the same disk and the same neighbours."""

    async def get(running, keys):
        began = time.perf_counter()
        await running.gateway.get(ANN, random.choice(keys))
        return time.perf_counter() - began

    async def list_(running, keys):
        began = time.perf_counter()
        assert len((await running.gateway.list(ANN, Query(count=True))).items) == 50
        return time.perf_counter() - began

    async def claim(running, keys):
        """Find the one task that is due, claim it and finish it."""
        await running.gateway.start(ANN, Admission("conformance_echo", {"text": "hi"}))
        began, store = time.perf_counter(), running.store
        [queue] = (await store.queues()).keys() - {ENDED_TASKS}
        [(_, key, _)] = await store.due(queue, 10)
        assert await running.supervisor.run(key)
        return time.perf_counter() - began

    urls = {size: url_of(size) for size in sizes}
    keys = {size: await fill(url, size) for size, url in urls.items()}
    async with AsyncExitStack() as stack:
        apps = {
            size: await stack.enter_async_context(make_app(url).running(worker=False, bridges=False))
            for size, url in urls.items()
        }
        for measure in (get, list_, claim):
            times = [[await measure(apps[size], keys[size]) for size in urls] for _ in range(200 * rounds)]
            medians = [statistics.median(column) for column in zip(*times, strict=True)]
            cells = (
                f"{it * 1000:.3f} ms with {size:,} ({it / medians[0]:.2f}x)"
                for size, it in zip(urls, medians, strict=True)
            )
            print(f"    {measure.__name__.rstrip('_')}: {', '.join(cells)}")


async def stored_in_sqlite(folder, rounds):
    print("Stored tasks, SQLite")
    await stored(lambda size: f"sqlite:///{folder}/{size}.db", (1_000, 100_000, 1_000_000), rounds)


async def stored_in_redis(folder, rounds):
    print("Stored tasks, Redis")
    with Redises(folder) as redises:
        await stored(lambda size: redises.server().url, (1_000, 10_000, 100_000), rounds)


async def size_in_redis(folder, rounds):
    """The mean of 500 finished tasks, whose argument and results are 100 bytes each."""

    def in_use():
        memory = redis.client.info("memory")
        return memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"]

    async def copies(ctx, text: str, steps: int) -> str:
        for index in range(steps):
            await ctx.step(f"step-{index}", str, text)
        return text

    with Redises(folder) as redises:
        (app := make_app((redis := redises.server()).url)).task(copies)
        async with app.running(bridges=False) as running:
            await run(running.gateway, "copies", text="", steps=1)  # connections and scripts are not a task's cost
            for steps in (0, 10):
                before = in_use()
                for _ in range(10):
                    await asyncio.gather(
                        *(run(running.gateway, "copies", text="x" * 100, steps=steps) for _ in range(50))
                    )
                print(f"A task of {steps} steps in Redis: {(in_use() - before) / 500:,.0f} bytes")


async def growth(folder, title, request):
    """From a server, with its worker, that already has 1,000, so that its start is not counted."""
    async with Server.ours(folder) as server:
        await repeat(server, done := 1_000, request)
        before = megabytes(server)
        for size in (10_000, 100_000):
            await repeat(server, size - done, request)
            await asyncio.sleep(5)
            done = size
            print(f"{size:,} {title}: {megabytes(server) - before:+.1f} MB on {before:.0f}, {await idle_cpu(server)}")


async def parked(folder, rounds):
    await growth(folder, "parked tasks", start_sleeper)


async def finished(folder, rounds):
    await growth(folder, "finished tasks", client.send_echo)


async def streams(folder, rounds):
    async with Server.ours(folder) as server, AsyncExitStack() as stack:
        await repeat(server, 1_000, client.send_echo)
        before, connections = megabytes(server), []
        for size in (100, 1_000):
            while len(connections) < size:
                connections.append(connection := stack.enter_context(closing(await Connection.to(server))))
                connection.a2a("SubscribeToTask", id=await start_sleeper(connection))
            await asyncio.sleep(3)
            assert all(b"TASK_STATE" in it.received for it in connections)
            print(f"{size:,} open streams: {megabytes(server) - before:+.1f} MB, {await idle_cpu(server)}")


async def long_task(folder, rounds):
    async def run_and_replay(gateway, count):
        began = time.perf_counter()
        view = await run(gateway, "steps", count=count, ask=True)
        asked = time.perf_counter()
        await gateway.answer(ANN, view.key, {"go": Answer("yes")})
        assert (await gateway.wait(ANN, view.key, lambda _: False)).content.reply.data == count
        return asked - began, time.perf_counter() - asked

    app = make_app(f"sqlite:///{folder}/tasks.db", settings=Settings(max_warm_tasks=0))  # so that it is replayed
    async with app.running(bridges=False) as running:
        for count in (1_000, 10_000):
            times = [await run_and_replay(running.gateway, count) for _ in range(rounds)]
            first, again = map(statistics.median, zip(*times, strict=True))
            print(f"A task of {count:,} steps: runs in {first:.2f} s, replays in {again:.3f} s")


async def overload(folder, rounds):
    """Clients send as fast as they are answered, and wait as told when refused. One more reads a task meanwhile."""
    counts, deadline = {"completed": 0, "refused": 0}, time.monotonic() + 20

    async def flood(connection):
        while time.monotonic() < deadline:
            reply = json.loads(await connection.a2a("SendMessage", message=message("conformance_echo", text="hi")))
            if "error" in reply:
                await asyncio.sleep(float(reply["error"]["data"][0]["metadata"]["retryAfterSeconds"]))
            counts["refused" if "error" in reply else "completed"] += 1

    async def read(connection):
        id, times = await client.send_echo(connection), []
        while (began := time.monotonic()) < deadline:
            await client.get_task(connection, id)
            times.append(time.monotonic() - began)
            await asyncio.sleep(0.05)
        return sorted(times)

    async with Server.ours(folder) as server, AsyncExitStack() as stack:
        reader, *others = [stack.enter_context(closing(await Connection.to(server))) for _ in range(1 + 3_000)]
        times, *_ = await asyncio.gather(read(reader), *map(flood, others))
        print(f"Overload, {len(others):,} clients: {counts}")
        print(f"    a read takes {statistics.median(times):.3f} s, and at worst {times[-1]:.2f} s")


BENCHMARKS = {
    "stored": stored_in_sqlite,
    "stored-redis": stored_in_redis,
    "size": size_in_redis,
    "parked": parked,
    "finished": finished,
    "streams": streams,
    "long-task": long_task,
    "overload": overload,
}
