"""Us and the peers in turn, on the same workloads. Each row is the median of its rounds, and so is each ratio."""

import asyncio
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, closing
from functools import partial

from benchmarks import client
from benchmarks.client import Connection
from benchmarks.servers import HERE, Server, peers_python
from tests.redises import Redises

SECONDS = 2
FINISHED = {}


async def durations(servers, clients, request):
    """Of the requests that `clients` finish, one after another each, in `SECONDS`. And the time until the last."""
    found, began = [], time.perf_counter()

    async def loop(server):
        with closing(await Connection.to(server)) as connection:
            while (start := time.perf_counter()) < began + SECONDS:
                await request(connection)
                found.append(time.perf_counter() - start)

    await asyncio.gather(*(loop(servers[it % len(servers)]) for it in range(clients)))
    return found, time.perf_counter() - began


async def rate(request, *servers):
    found, seconds = await durations(servers, 32, request)
    return len(found) / seconds


async def latency(request, server):
    return statistics.median((await durations([server], 1, request))[0]) * 1000


async def reads(count, server):
    """Of `count` finished tasks, in turn."""
    if (server, count) not in FINISHED:
        with closing(await Connection.to(server)) as connection:
            FINISHED[server, count] = itertools.cycle([await client.send_echo(connection) for _ in range(count)])
    return await rate(lambda connection: client.get_task(connection, next(FINISHED[server, count])), server)


def steps(tasks, count, command):
    async def measure():
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"PYTHONPATH": str(HERE.parent)}
            return float(subprocess.check_output([*command, str(tasks), str(count)], cwd=folder, env=environment))

    return measure


async def compare(rounds, title, unit, ours, **peers):
    """A ratio is ours to theirs, in the row's unit."""
    figures = {name: [] for name in ("ours", *peers)}
    for _ in range(rounds):
        for name, measure in {"ours": ours, **peers}.items():
            figures[name].append(await measure())
    print(f"{title}: {statistics.median(figures['ours']):,.1f} {unit}")
    for name in peers:
        ratios = sorted(mine / theirs for mine, theirs in zip(figures["ours"], figures[name], strict=True))
        spread = f"{statistics.median(ratios):.3g} ({ratios[0]:.3g} to {ratios[-1]:.3g})"
        print(f"    {name.replace('_', ' ')}: {statistics.median(figures[name]):,.1f} {unit}; ours / theirs {spread}")


async def a2a(folder, rounds):
    async with AsyncExitStack() as stack:
        ours = await stack.enter_async_context(Server.ours(folder))
        memory = await stack.enter_async_context(Server.peer(folder, "a2a_stock", "memory"))
        sqlite = await stack.enter_async_context(Server.peer(folder, "a2a_stock", "sqlite"))

        def on_all(title, unit, measure):
            peers = {"a2a_sdk_in_memory": partial(measure, memory), "a2a_sdk_on_SQLite": partial(measure, sqlite)}
            return compare(rounds, title, unit, partial(measure, ours), **peers)

        await on_all("A2A send, 1 client", "ms", partial(latency, client.send_echo))
        await on_all("A2A send, 32 clients", "a second", partial(rate, client.send_echo))
        async with Server.ours(folder) as second:
            on_two = partial(rate, client.send_echo, ours, second)
            title, alone = "The same, on two processes with one store", partial(rate, client.send_echo, memory)
            await compare(rounds, title, "a second", on_two, a2a_sdk_in_memory_on_one=alone)
        await on_all("A2A GetTask, 32 clients that poll 32 tasks", "a second", partial(reads, 32))
        never_again = partial(reads, 1_100)  # more than we keep replies for
        await compare(
            rounds,
            "A2A GetTask, each of another task",
            "a second",
            partial(never_again, ours),
            a2a_sdk_in_memory=partial(never_again, memory),
        )
        few, many = (partial(latency, partial(client.stream_chunks, count=count)) for count in (2_000, 20_000))
        await on_all("2,000 chunks", "ms", few)
        await compare(rounds, "20,000 chunks", "ms", partial(many, ours), our_2000_chunks=partial(few, ours))


async def mcp(folder, rounds):
    with Redises(folder) as redises:
        url = redises.server().url
        async with Server.ours(folder, "--store", url) as ours, Server.peer(folder, "fastmcp_server", url) as peer:
            measure = partial(rate, client.call_and_poll)
            title = "MCP call and poll, 32 clients, Redis"
            await compare(rounds, title, "a second", partial(measure, ours), FastMCP=partial(measure, peer))


async def recorded_steps(folder, rounds):
    ours, dbos = (sys.executable, "-m", "benchmarks.steps"), (peers_python(), HERE / "peers" / "dbos_steps.py")
    for tasks, count in ((1, 1_000), (32, 50)):
        title = f"Steps, {tasks} x {count:,}"
        await compare(rounds, title, "a second", steps(tasks, count, ours), DBOS=steps(tasks, count, dbos))


BENCHMARKS = {"a2a": a2a, "mcp": mcp, "steps": recorded_steps}
