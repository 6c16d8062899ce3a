"""How soon after a restart do tasks that were cut off by SIGKILL carry on?"""

import asyncio
import os
import statistics
import subprocess
import sys
import time

from durabridge import Admission, App, Identity

TASKS = 20
CALLER = Identity("bench", "bench")

app = App("restart")


@app.task
async def two_steps(ctx) -> float:
    await ctx.step("first", time.time)
    await ctx.progress("halfway")
    if "RESTARTED" not in os.environ:
        await asyncio.Event().wait()
    return await ctx.step("second", time.time)


def serve(**env):
    command = [sys.executable, "-m", "durabridge", "serve", __file__, "--port", "0", "--store", app.store]
    return subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE)


async def one_round():
    with serve() as server:
        try:
            async with app.running(worker=False, bridges=False) as running:
                views = [await running.gateway.start(CALLER, Admission("two_steps", {})) for _ in range(TASKS)]
                for view in views:
                    await running.gateway.wait(CALLER, view.key, lambda status: status.text == "halfway")
        finally:
            server.kill()
    restarted = time.time()
    with serve(RESTARTED="1") as server:
        try:
            server.stdout.readline()
            serving = time.time()
            async with app.running(worker=False, bridges=False) as running:
                views = [await running.gateway.wait(CALLER, view.key, lambda _: False) for view in views]
        finally:
            server.terminate()
    return max(view.content.reply.data for view in views) - restarted, serving - restarted


async def restart(folder, count):
    rounds = []
    for number in range(count):
        app.store = f"sqlite:///{folder}/{number}.db"
        rounds.append(await one_round())
    for label, times in zip((f"all {TASKS} tasks resumed", "serving requests"), zip(*rounds, strict=True), strict=True):
        print(f"{label}: median {statistics.median(times):.2f} s after the restart, worst {max(times):.2f} s")
