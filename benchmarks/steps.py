"""Prints the steps a second of `python -m benchmarks.steps TASKS STEPS`, with no protocol."""

import asyncio
import sys
import time

import uvloop

from benchmarks.app import ANN, app
from durabridge import Admission
from durabridge.cli.processes import tune_garbage_collector


async def run(gateway, name, **arguments):
    """To its end, or its first question."""
    view = await gateway.start(ANN, Admission(name, arguments))
    return await gateway.wait(ANN, view.key, lambda status: bool(status.questions))


async def main(tasks, count):
    async with app.running(bridges=False) as running:
        tune_garbage_collector()  # as `durabridge serve` and `worker` do
        await run(running.gateway, "steps", count=20)
        began = time.perf_counter()
        views = await asyncio.gather(*(run(running.gateway, "steps", count=count) for _ in range(tasks)))
        assert [view.content.reply.data for view in views] == [count] * tasks
        print(tasks * count / (time.perf_counter() - began))


if __name__ == "__main__":
    uvloop.run(main(*map(int, sys.argv[1:])))
