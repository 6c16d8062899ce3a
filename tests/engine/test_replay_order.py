"""With branches side by side, a replay takes the path that the first run took."""

import asyncio
import random
from contextlib import suppress

import pytest

from durabridge import StepFailed
from tests.engine.reruns import replayed
from tests.support import Gate


async def fail(after=None):
    if after:
        await after.wait()
    raise ValueError


async def test_gather_raises_the_same_error(app, launch):
    caught, seen = asyncio.Event(), []

    @app.task
    async def job(ctx):
        try:
            await asyncio.gather(ctx.step("slow", fail, caught), ctx.step("quick", fail))
        except StepFailed as error:
            seen.append(error.step)
            caught.set()
        await ctx.ask("again", "Again?")

    caller = await launch(app)
    await caller.result(await replayed(caller))
    assert seen == ["quick", "quick"]


async def test_a_sibling_that_was_cancelled_does_not_start_again(app, launch):
    started = []

    async def endless():
        started.append(1)
        await Gate()()

    @app.task
    async def job(ctx):
        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(ctx.step("endless", endless))
                group.create_task(ctx.step("fail", fail))
        await ctx.ask("again", "Again?")

    caller = await launch(app)
    await caller.result(await replayed(caller))
    assert started == [1]


async def test_the_same_wait_wins_a_race(app, launch, clock):
    winners = []

    @app.task
    async def job(ctx):
        racers = [
            asyncio.create_task(ctx.sleep("nap", 60), name="nap"),
            asyncio.create_task(ctx.receive("s"), name="s"),
        ]
        done, _ = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        winners.append([task.get_name() for task in done])
        await ctx.ask("again", "Again?")

    caller = await launch(app)
    key = await caller.start()
    await caller.reaches(key, "sleeping")
    await app.send(key, "s")
    await caller.asked(key, "again")
    clock.advance(61)
    await caller.answer(key, "again", "")
    await caller.result(key)
    assert winners[0] == winners[-1] == ["s"]


@pytest.mark.parametrize("seed", range(8))
async def test_a_wait_changes_neither_the_order_of_results_nor_the_text(app, launch, seed):
    chance, orders = random.Random(seed), []

    async def speak(ctx, n):
        for piece in (f"[{n}", "]"):
            await asyncio.sleep(chance.random() / 200)
            await ctx.write(piece)
        if n % 5 == 4:
            raise ValueError

    @app.task
    async def job(ctx):
        orders.append(order := [])

        async def branch(n):
            with suppress(StepFailed):
                await ctx.step(f"s{n}", speak, ctx, n)
            order.append(n)
            await ctx.write(f"({n})")

        await asyncio.gather(*map(branch, range(8)))
        with suppress(StepFailed):
            await ctx.map("m", lambda n: speak(ctx, n), range(14, 20), concurrency=3)
        await ctx.ask("again", "Again?")

    caller = await launch(app)
    key = await caller.start()
    before = (await caller.asked(key, "again")).content.reply.text
    await caller.answer(key, "again", "")
    assert await caller.result(key) == before
    assert "[15]" in before
    assert orders[0] == orders[1]
