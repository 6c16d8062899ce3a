"""Floods, many tenants and many children, with workers as real processes: `python -m benchmarks.sharing`, on Linux.

This process is the server, and runs no task. CPU is that of the workers, and so is the store's work, which counts one
for each call and one for each row or record that a call returns.
"""

import argparse
import asyncio
import itertools
import mmap
import os
import struct
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from durabridge import Admission, App, Context, Host, Identity, State
from durabridge.contract import Query
from durabridge.engine.task.header import Change, new_key, owner_of, require_header, to_commit
from durabridge.stores import Origin

FLOODER = Identity("flood", "ann")
FLOOD = 3_000
PROBES = 5
ROWS = 10_000
CLAIMS = 1_000
CHILDREN = (100, 1_000)
SECONDS_APART = 0.008
COUNTS = struct.Struct("qq")  # the store's work, and the runs of parents that began from the top


class Tally:
    """A worker's counts, in a file that the benchmark reads."""

    work = replays = 0
    memory = None

    @classmethod
    def add(cls, work=0, replays=0):
        cls.work, cls.replays = cls.work + work, cls.replays + replays
        COUNTS.pack_into(cls.memory, 0, cls.work, cls.replays)


class CountingHost(Host):
    def __init__(self, supervisor):
        super().__init__(supervisor)
        with open(f"counts-{os.getpid()}", "w+b") as file:
            file.truncate(COUNTS.size)
            Tally.memory = mmap.mmap(file.fileno(), COUNTS.size)
        for name in ("create", "commit", "get", "records", "events", "queues", "due"):
            setattr(supervisor.store, name, counting(getattr(supervisor.store, name)))


def counting(operation):
    async def counted(*arguments, **options):
        result = await operation(*arguments, **options)
        Tally.add(work=1 + (len(result) if isinstance(result, list | dict) else 0))
        return result

    return counted


async def slow(ctx: Context) -> None:
    await ctx.step("work", asyncio.sleep, 3600)


async def instant() -> float:
    return time.time()


async def child(ctx: Context, number: int, waits: bool) -> int:
    if waits:
        await ctx.receive("go")
    return number


async def parent(ctx: Context, count: int, way: str) -> int:
    Tally.add(replays=1)
    if way == "in a loop":
        return sum([await ctx.run(child, number=number, waits=False) for number in range(count)])
    waits = way == "ending in turn"
    return sum(await asyncio.gather(*(ctx.run(child, number=number, waits=waits) for number in range(count))))


def make_app(**options):
    app = App("sharing", bridges=[], **options)
    for task in (slow, instant, child, parent):
        app.task(task)
    return app


app = make_app(host=CountingHost)


class Deployment:
    def __init__(self, url, running, processes):
        self.url, self.gateway, self.supervisor = url, running.gateway, running.supervisor
        self.store = running.store
        self._processes, self._pids = processes, []

    async def grow_to(self, workers):
        more = (self._processes.worker(__file__, DURABRIDGE_STORE=self.url) for _ in range(workers - len(self._pids)))
        self._pids += [it.process.pid for it in await asyncio.gather(*more)]

    async def start(self, identity, name, **arguments):
        return (await self.gateway.start(identity, Admission(name, arguments))).key

    async def result(self, identity, key):
        view = await self.gateway.wait(identity, key, lambda status: status.state.is_terminal, 600)
        assert view.status.state == State.COMPLETED, view.status
        return view.content.reply.data

    async def until(self, state, count):
        while (found := await self.store.admin.count(state)) < count:
            await asyncio.sleep(0.05)
        return found

    async def fill(self, name, owners, state=State.QUEUED):
        """With copies of one real task, which is quicker than admitting each."""
        model = await require_header(self.store, await self.start(FLOODER, name))
        records = (await self.store.admin.dump(model.task.key))[0].records
        status, delay = replace(model.task.status, state=state), 86_400 * (state == State.SLEEPING)

        def copy(identity):
            key = new_key(owner_of(identity))
            task = replace(model.task, key=key, owner=identity, conversation_id=key, status=status)
            change = Change(replace(model, task=task, due_at=self.store.now() + delay), records=records)
            return self.store.create(to_commit(change, None), Origin("task", owner_of(identity), key))

        for first in range(0, len(owners), 250):
            await asyncio.gather(*map(copy, owners[first : first + 250]))

    def spent(self):
        """Seconds, seconds of CPU, the store's work and replays, so far."""
        fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in self._pids]
        cpu = sum(int(it[11]) + int(it[12]) for it in fields) / os.sysconf("SC_CLK_TCK")
        counts = [COUNTS.unpack((self._processes.folder / f"counts-{pid}").read_bytes()) for pid in self._pids]
        return time.perf_counter(), cpu, *map(sum, zip(*counts, strict=True))

    def spent_since(self, before):
        return [now - then for now, then in zip(self.spent(), before, strict=True)]


@asynccontextmanager
async def deployment(kind):
    # Here, so that the workers do not import them.
    from benchmarks.erase import new_store
    from tests.processes import Processes

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = new_store(kind, stack, folder)
        async with make_app(store=url).running(worker=False) as running, Processes(folder) as processes:
            yield Deployment(url, running, processes)


async def flood(kind):
    """The first probe comes as soon as the flood is stored or the new workers are up, while they are still claiming."""
    async with deployment(kind) as it:
        await it.grow_to(1)
        for _ in range(FLOOD // 100):
            await asyncio.gather(*(it.start(FLOODER, "slow") for _ in range(100)))

        async def probe(identity):
            began = time.time()
            return await it.result(identity, await it.start(identity, "instant")) - began

        for workers in (1, 3):
            await it.grow_to(workers)
            others = Identity("other", "bob"), Identity("flood", "bob")
            waits = [await asyncio.gather(*map(probe, others)) for _ in range(PROBES)]
            tenant, colleague = map(max, zip(*waits, strict=True))
            print(
                f"{kind}, {workers} worker(s), behind {FLOOD:,} slow tasks, the longest of {PROBES} waits: "
                f"{tenant:.2f} s for another tenant, {colleague:.2f} s for a colleague"
            )


async def tenants(kind):
    """Whole instant tasks, from the worker's start, so its first reading of the backlog is in the cost."""

    def owners(count, rows):
        return [Identity(f"tenant {number % count}", "ann") for number in range(rows)]

    cases = {
        f"{ROWS:,} due tasks of 10 tenants": (owners(10, ROWS), []),
        f"{ROWS:,} due tasks of {ROWS:,} tenants": (owners(ROWS, ROWS), []),
        f"{2 * CLAIMS:,} due tasks of 10 tenants, and {ROWS:,} tenants asleep": (
            owners(10, 2 * CLAIMS),
            owners(ROWS, ROWS),
        ),
    }
    for title, (due, asleep) in cases.items():
        async with deployment(kind) as it:
            await it.fill("instant", asleep, State.SLEEPING)
            await it.fill("instant", due)
            await it.grow_to(1)
            before, early = it.spent(), await it.store.admin.count(State.COMPLETED)
            count = await it.until(State.COMPLETED, early + CLAIMS) - early
            _, cpu, work, _ = it.spent_since(before)
            print(f"{kind}, {title}: {1000 * cpu / count:.2f} ms of CPU and {work / count:.0f} of work for a task")


async def children(kind, ways=("instant", "ending in turn")):
    async with deployment(kind) as it:
        for number, (workers, way, count) in enumerate(itertools.product((1, 3), ways, CHILDREN)):
            await it.grow_to(workers)
            owner, before = Identity("family", str(number)), it.spent()
            key = await it.start(owner, "parent", count=count, way=way)
            if way == "ending in turn":
                await it.until(State.SLEEPING, count + 1)
                await end_in_turn(it, owner)
            assert await it.result(owner, key) == sum(range(count))
            seconds, cpu, work, replays = it.spent_since(before)
            print(
                f"{kind}, {workers} worker(s), {count:,} children {way}: {seconds:.1f} s, {replays - 1} replays, "
                f"and for a child {1000 * cpu / count:.1f} ms of CPU and {work / count:.0f} of work"
            )


async def end_in_turn(it, owner):
    for task in (await it.supervisor.list(owner, Query(limit=max(CHILDREN) + 1))).items:
        if task.lineage:
            pause = asyncio.create_task(asyncio.sleep(SECONDS_APART))
            await it.supervisor.send(task.key, "go", None)
            await it.supervisor.wake(task.key)
            await pause


async def loop(kind):
    await children(kind, ["in a loop"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (flood, tenants, children, loop)}
    parser = argparse.ArgumentParser("python -m benchmarks.sharing", description=__doc__)
    parser.add_argument("stores", nargs="*", default=["sqlite", "redis", "postgres"])
    parser.add_argument("--only", action="append", choices=parts, help="by default, all but loop")
    options = parser.parse_args()
    for kind, part in itertools.product(options.stores, options.only or ["flood", "tenants", "children"]):
        asyncio.run(parts[part](kind))
