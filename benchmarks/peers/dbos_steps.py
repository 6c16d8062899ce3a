"""Prints DBOS's steps a second for `python dbos_steps.py WORKFLOWS STEPS`, on SQLite or on `STEPS_DATABASE`."""

import asyncio
import os
import sys
import time

from dbos import DBOS

DATABASE = os.environ.get("STEPS_DATABASE", "sqlite:///dbos.db")
DBOS(config={"name": "steps", "system_database_url": DATABASE, "log_level": "ERROR"})


@DBOS.step()
async def add_one(number):
    return number + 1


@DBOS.workflow()
async def steps(count):
    number = 0
    for _ in range(count):
        number = await add_one(number)
    return number


async def main(workflows, count):
    DBOS.launch()
    await steps(20)
    began = time.perf_counter()
    handles = [await DBOS.start_workflow_async(steps, count) for _ in range(workflows)]
    assert [await handle.get_result() for handle in handles] == [count] * workflows
    print(workflows * count / (time.perf_counter() - began))
    DBOS.destroy()


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
