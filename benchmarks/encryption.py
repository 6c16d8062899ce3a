"""What encryption costs on SQLite: `python -m benchmarks.encryption`. Each figure is the best of a few rounds."""

import asyncio
import tempfile
import time
from contextlib import asynccontextmanager

import uvloop

from durabridge import Admission, App, Identity
from durabridge.stores.encryption import new_key_text

ANN = Identity("acme", "ann")
ROUNDS = 3
PIECE = bytes(1024 * 1024)


def make_app(folder, key):
    app = App("bench", store=f"sqlite:///{folder}/tasks.db", encryption_key=key)

    async def pieces():
        for _ in range(64):
            yield PIECE

    @app.task
    async def steps(ctx, count: int):
        for number in range(count):
            await ctx.step(f"step {number}", echo, number)

    @app.task
    async def file(ctx):
        await ctx.attach("large.bin", pieces())

    return app


async def echo(number: int) -> int:
    return number


async def run(gateway, name, **arguments):
    view = await gateway.start(ANN, Admission(name, arguments))
    view = await gateway.wait(ANN, view.key, lambda _: False)
    assert view.status.state == "completed", view.status
    return view


@asynccontextmanager
async def measured(figures, name):
    """Seconds, CPU seconds, and the longest time that the event loop's thread computed without a turn."""
    stall = 0

    async def watch():
        nonlocal stall
        while True:
            before = time.thread_time()
            await asyncio.sleep(0.001)
            stall = max(stall, time.thread_time() - before)

    watching = asyncio.create_task(watch())
    await asyncio.sleep(0)
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    taken = time.perf_counter() - wall, time.process_time() - cpu
    await asyncio.sleep(0.002)
    watching.cancel()
    figures.setdefault(name, []).append((*taken, stall))


async def one_round(figures, key):
    with tempfile.TemporaryDirectory() as folder:
        async with make_app(folder, key).running(bridges=False) as running:
            gateway = running.gateway
            await run(gateway, "steps", count=20)
            async with measured(figures, "3,200 steps in one task"):
                view = await run(gateway, "steps", count=3200)
            async with measured(figures, "read their 3,200 records"):
                await running.store.records(view.key, "calls")
            async with measured(figures, "3,200 steps in 32 tasks"):
                await asyncio.gather(*(run(gateway, "steps", count=100) for _ in range(32)))
            async with measured(figures, "write a 64 MB file"):
                view = await run(gateway, "file")
            async with measured(figures, "read it"):
                async for _ in gateway.read_file(ANN, view.key, view.content.artifacts[0].parts[0]):
                    pass


async def main():
    plain, encrypted = {}, {}
    for _ in range(ROUNDS):
        await one_round(plain, None)
        await one_round(encrypted, new_key_text())
    for name in plain:
        for label, figures in (("plain", plain), ("encrypted", encrypted)):
            wall, cpu, stall = map(min, zip(*figures[name], strict=True))
            print(f"{name:26} {label:10} {wall:6.3f} s  {cpu:6.3f} s of CPU  longest stall {stall * 1000:5.1f} ms")


if __name__ == "__main__":
    uvloop.run(main())
