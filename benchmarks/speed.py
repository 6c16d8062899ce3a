"""Requests and steps, for us and for the peers. `chats.py` has many streams at once."""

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
from benchmarks.chats import chats
from benchmarks.client import Connection
from benchmarks.comparing import compare
from benchmarks.servers import HERE, Server, peers_python
from tests.redises import Redises

SECONDS = 2
CLIENTS = 32
READS = 2_000


def for_a_while(request):
    until = time.perf_counter() + SECONDS
    return itertools.takewhile(lambda _: time.perf_counter() < until, itertools.repeat(request))


async def each(server, requests, *others, clients=CLIENTS):
    """Makes the requests, one after another for each client. Returns the result and the duration of each."""
    done, requests, servers = [], iter(requests), (server, *others)

    async def loop(server):
        with closing(await Connection.to(server)) as connection:
            for request in requests:
                began = time.perf_counter()
                done.append((await request(connection), time.perf_counter() - began))

    await asyncio.gather(*(loop(servers[it % len(servers)]) for it in range(clients)))
    return done


async def rate_and_cost(requests, *servers):
    began, cpu = time.perf_counter(), sum(it.cpu_seconds() for it in servers)
    count = len(await each(servers[0], requests, *servers[1:]))
    seconds, cpu = time.perf_counter() - began, sum(it.cpu_seconds() for it in servers) - cpu
    return {"a second": count / seconds, "µs of server CPU each": cpu / count * 1e6}


async def rate(request, *servers):
    return await rate_and_cost(for_a_while(request), *servers)


async def latency(request, server):
    return statistics.median(seconds for _, seconds in await each(server, for_a_while(request), clients=1)) * 1000


async def unread(server, count):
    """A GetTask for each of so many new tasks."""
    return [partial(client.get_task, id=id) for id, _ in await each(server, [client.send_echo] * count)]


async def first_reads(server):
    return await rate_and_cost(await unread(server, READS), server)


def steps(tasks, count, command):
    async def measure():
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"PYTHONPATH": str(HERE.parent)}
            return float(subprocess.check_output([*command, str(tasks), str(count)], cwd=folder, env=environment))

    return measure


async def a2a(folder, rounds):
    async with AsyncExitStack() as stack:
        ours = await stack.enter_async_context(Server.ours(folder))
        memory = await stack.enter_async_context(Server.peer(folder, "a2a_stock", "memory"))
        sqlite = await stack.enter_async_context(Server.peer(folder, "a2a_stock", "sqlite"))
        for server in (ours, memory, sqlite):  # the first requests import and compile
            await each(server, [client.send_echo] * 20, clients=1)

        def against_memory(title, unit, measure, **others):
            peers = {"a2a_sdk_in_memory": memory, **others}
            measures = {name: partial(measure, server) for name, server in peers.items()}
            return compare(rounds, title, unit, partial(measure, ours), **measures)

        await against_memory("A2A send, 32 clients", "", partial(rate, client.send_echo), a2a_sdk_on_SQLite=sqlite)
        await against_memory("A2A send, 1 client", "ms", partial(latency, client.send_echo))
        await against_memory("A2A GetTask of a task not read before, 32 clients", "", first_reads)
        async with Server.ours(folder) as second:
            on_two = partial(rate, client.send_echo, ours, second)
            title, alone = "A2A send, on two processes with one store", partial(rate, client.send_echo, memory)
            await compare(rounds, title, "", on_two, a2a_sdk_in_memory_on_one=alone)
        few, many = (partial(latency, partial(client.stream_chunks, count=count)) for count in (2_000, 20_000))
        await against_memory("2,000 writes with no pause", "ms", few)
        await compare(rounds, "20,000 writes", "ms", partial(many, ours), our_2000_writes=partial(few, ours))


async def mcp(folder, rounds):
    with Redises(folder) as redises:
        url = redises.server().url
        async with Server.ours(folder, "--store", url) as ours, Server.peer(folder, "fastmcp_server", url) as peer:
            for server in (ours, peer):
                await each(server, [client.call_and_poll] * 20)
            measure = partial(rate, client.call_and_poll)
            title = "MCP call and poll, 32 clients, Redis"
            await compare(rounds, title, "", partial(measure, ours), FastMCP=partial(measure, peer))


async def recorded_steps(folder, rounds):
    ours, dbos = (sys.executable, "-m", "benchmarks.steps"), (peers_python(), HERE / "peers" / "dbos_steps.py")
    for tasks, count in ((1, 1_000), (32, 50)):
        title = f"Steps, {tasks} x {count:,}"
        await compare(rounds, title, "a second", steps(tasks, count, ours), DBOS=steps(tasks, count, dbos))


BENCHMARKS = {"a2a": a2a, "chats": chats, "mcp": mcp, "steps": recorded_steps}
