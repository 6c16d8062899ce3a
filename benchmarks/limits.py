"""What a `Limit` costs: `python -m benchmarks.limits [STORE_URL]`. The store must be empty."""

import asyncio
import sys
import tempfile
import time
from collections import Counter

import uvloop

from durabridge import Admission, App, Identity, Limit, Settings

ANN = Identity("acme", "ann")
LIMITS = {
    "none": None,
    "with room": Limit("wide", per_minute=1_000_000, at_once=1000),
    "20 at once": Limit("narrow", at_once=20),
    "4 at once": Limit("narrower", at_once=4),
}


async def nothing():
    pass


async def measure(running, writes, label, tasks, count):
    gateway, request = running.gateway, Admission("steps", {"limit": label, "count": count})
    writes.clear()
    began, cpu = time.perf_counter(), time.process_time()
    started = await asyncio.gather(*(gateway.start(ANN, request) for _ in range(tasks)))
    for view in started:  # one at a time, since thousands of waiting clients would cost more than the tasks
        assert (await gateway.wait(ANN, view.key, lambda _: False)).content.reply.data == count
    seconds, cpu, steps = time.perf_counter() - began, time.process_time() - cpu, tasks * count
    print(
        f"{tasks:>5} tasks, limit {label:<11} {steps / seconds:6.0f} steps/s. A step: {cpu / steps * 1000:5.2f} ms of "
        f"CPU, {writes.total() / steps:.2f} commits, of which {writes['tallies'] / steps:.2f} to the limit's row."
    )


async def main(store):
    app, writes = (
        App("limits", store=store, settings=Settings(max_admissions=3000, max_unfinished_tasks=10_000)),
        Counter(),
    )

    @app.task
    async def steps(ctx, limit: str, count: int) -> int:
        for number in range(count):
            await ctx.step(f"step-{number}", nothing, limit=LIMITS[limit])
        return count

    async with app.running(bridges=False) as running:
        commit = running.store.commit
        running.store.commit = lambda it: writes.update([it.queue]) or commit(it)
        for label in ("none", "with room"):
            await measure(running, writes, label, 1, 300)
        for label in LIMITS:
            await measure(running, writes, label, 32, 40)
        for tasks in (300, 3000):
            await measure(running, writes, "20 at once", tasks, 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(main(sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/tasks.db"))
