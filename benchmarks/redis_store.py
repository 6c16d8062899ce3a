"""The Redis store by itself: `python -m benchmarks.redis_store [commits] [upgrade] [frozen]`."""

import asyncio
import resource
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from durabridge import Unavailable
from durabridge.stores import open_store
from durabridge_conformance.contracts.store.support import KEY, commit, create
from tests.redises import Redises
from tests.stores import redis_format_1


async def commits(redises, count=3000):
    """As a step makes them: under one lease, with a new header and one record."""
    server = redises.server()
    async with open_store(server.url) as store:
        held = {"lease": "l", "due_at": 1, "header": b"h" * 600}
        await create(store, **held)
        server.client.config_resetstat()
        began = time.process_time()
        for version in range(2, count + 2):
            await store.commit(
                commit(version, expected_lease="l", records={("calls", str(version)): b"r" * 200}, **held)
            )
        ours = (time.process_time() - began) / count * 1e6
    script = server.client.info("commandstats")["cmdstat_evalsha"]["usec_per_call"]
    print(f"A step's commit: {ours:.0f} µs of our CPU, and {script:.0f} µs in the script")


async def upgrade(redises):
    for rows in (10_000, 100_000):
        server = redises.server()
        redis_format_1.load(server.url, lambda _, server=server: server.client, rows // len(redis_format_1.ROWS))
        before, began = server.client.info(), (time.perf_counter(), time.process_time())
        async with open_store(server.url):
            wall, ours = time.perf_counter() - began[0], time.process_time() - began[1]
        after = server.client.info()
        theirs = sum(after[it] - before[it] for it in ("used_cpu_user", "used_cpu_sys"))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(f"Upgrading {rows:,} rows: {wall:.1f} s; CPU {ours:.1f} s here and {theirs:.1f} s in Redis")
        print(f"    our peak {peak:.0f} MB; Redis from {before['used_memory_human']} to {after['used_memory_human']}")
        server.kill()


async def frozen(redises, rounds=5):
    primary = redises.server()
    replica, _ = (redises.replica(primary) for _ in range(2))
    async with open_store(primary.url) as store:
        await create(store)
        for _ in range(rounds):
            replica.process.send_signal(signal.SIGSTOP)
            began, tries, row = time.perf_counter(), 0, None
            while row is None:
                tries += 1
                with suppress(Unavailable):
                    row = await store.get(KEY)
            print(f"One of two replicas freezes: an answer after {time.perf_counter() - began:.1f} s, on try {tries}")
            replica.process.send_signal(signal.SIGCONT)
            await asyncio.sleep(2.3)  # until it counts again


BENCHMARKS = {it.__name__: it for it in (commits, upgrade, frozen)}

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as folder, Redises(Path(folder)) as redises:
            asyncio.run(BENCHMARKS[name](redises))
