"""Steps inside a step with `nested=True`."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from durabridge import Budget, Limit, OverBudget, Retry, State, StepFailed, spend, step
from tests.engine.reruns import crash, replayed
from tests.engine.stand_ins import Log, from_thread
from tests.support import PATIENCE, Gate, eventually


async def test_inner_calls_are_named_after_their_step_and_a_replay_needs_none_of_them(app, launch):
    ran = Log()

    @step
    async def decorated(n: int) -> int:
        ran["decorated"] += 1
        return n

    @app.task
    async def work(ctx):
        async def middle():
            return await ctx.map("items", ran.note, ["a", "b"])

        async def outer():
            ran["outer"] += 1
            return [await ctx.step("middle", middle, nested=True), await decorated(1)]

        value = await ctx.step("outer", outer, nested=True)
        await ctx.ask("again", "?")
        return value

    caller = await launch(app)
    key = await replayed(caller)
    assert await caller.result(key) == [["a", "b"], 1]
    assert ran == {"outer": 1, "a": 1, "b": 1, "decorated": 1}
    names = {name.partition("-")[0] for name in await caller.store.records(key, "calls")}
    inner = {"outer/middle", "outer/middle/items[0]", "outer/middle/items[1]", "outer/decorated"}
    assert names == {"outer", "again", *inner}


async def test_a_crash_repeats_no_finished_inner_step_and_none_of_its_text(make_app, launch, clock):
    ran, gate = Log(), Gate()

    def build(is_first):
        app = make_app()

        @app.task
        async def work(ctx):
            async def say(text):
                await ran.note(text)
                await ctx.write(text)
                if text == "two " and is_first:
                    await ctx.write("lost ")
                    await gate()

            async def outer():
                await ctx.write("< ")
                if is_first:
                    await ctx.step("only the first time", ran.note, "extra")
                await ctx.step("one", say, "one ")
                await ctx.write("- ")
                await ctx.step("deeper", lambda: ctx.step("two", say, "two "), nested=True)
                await ctx.write(">")

            await ctx.step("outer", outer, nested=True)
            await ctx.ask("again", "?")

        return app

    caller = await launch(build(True))
    key = await caller.start()
    await caller.streamed(key, "< one - two lost ")
    await crash(caller, clock)
    caller = await launch(build(False))
    await caller.answer_later(key, "again")
    assert await caller.result(key) == "< one - two >"
    assert ran == {"extra": 1, "one ": 1, "two ": 2}


@pytest.mark.parametrize("depth", [0, 2])
async def test_a_retry_keeps_what_succeeded_and_tries_again_what_failed(app, launch, depth):
    ran = Log()

    @step
    async def steady(n: int) -> int:
        return ran.update(["steady"]) or n

    @app.task
    async def work(ctx):
        async def flaky():
            await ctx.write(await ran.note("flaky"))
            return 1 / (ran["flaky"] - 1)

        async def outer(depth):
            if depth:
                return await ctx.step("down", outer, depth - 1, nested=True)
            await ctx.step("say", ctx.write, "once ")
            return await steady(1) + await steady(1) + await ctx.step("flaky", flaky)

        assert await ctx.step("outer", outer, depth, nested=True, retry=Retry(delay=0)) == 3

    assert await (await launch(app)).run() == "once flaky"
    assert ran == {"steady": 2, "flaky": 2}


async def test_an_inner_step_with_other_arguments_runs_afresh_with_all_below_it(app, launch):
    tries = Log()

    @app.task
    async def work(ctx):
        async def middle(n):
            return await ctx.step("hidden", lambda: n)

        async def outer():
            await tries.note("outer")
            seen = await ctx.step("middle", middle, tries["outer"], nested=True)
            return seen / (seen - 1)

        return await ctx.step("outer", outer, nested=True, retry=Retry(delay=0))

    assert await (await launch(app)).run() == 2


async def test_an_inner_pause_is_recorded_and_the_task_parks_for_it(make_app, launch, clock):
    app, ran = make_app(max_warm_tasks=0), Log()

    async def flaky():
        await ran.note("flaky")
        return 1 / (ran["flaky"] - 1)

    @app.task
    async def work(ctx):
        return await ctx.step("outer", lambda: ctx.step("flaky", flaky, retry=Retry(delay=100)), nested=True)

    caller = await launch(app)
    key = await caller.start()
    await caller.reaches(key, State.SLEEPING)
    assert ran["flaky"] == 1
    clock.advance(101)
    assert await caller.result(key) == 1


async def test_threads_that_wait_for_inner_steps_do_not_starve_them(make_app, launch):
    app, loop = make_app(step_threads=1), asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(2))
    both = threading.Barrier(2, timeout=PATIENCE)

    @step
    def double(n: int) -> int:
        return n * 2

    @app.task
    async def work(ctx):
        def tool(n):
            both.wait()
            return from_thread(loop, ctx.step(f"inner {n}", asyncio.to_thread, abs, n))

        async def tools():
            return await asyncio.gather(asyncio.to_thread(tool, -1), asyncio.to_thread(tool, -2))

        return [await ctx.step("sync", lambda: double(4), nested=True), await ctx.step("async", tools, nested=True)]

    assert await (await launch(app)).run() == [8, [1, 2]]


async def test_a_decorated_nested_step_is_not_a_step_inside_itself(app, launch):
    @step(nested=True, limit=Limit("tools", at_once=1))
    async def tool(n: int) -> int:
        return await model(n)

    @step(limit=Limit("model", at_once=1))
    async def model(n: int) -> int:
        return n + 1

    @app.task
    async def work(ctx):
        return [await tool(0), *await ctx.map("tools", tool, [1, 2])]

    assert await (await launch(app)).run() == [1, 2, 3]


@pytest.mark.parametrize("orders", [["aa"], ["ab", "ba"]])
async def test_limits_that_could_wait_for_each_other_are_refused(app, launch, orders):
    limits = {name: Limit(name, at_once=1) for name in "ab"}

    @app.task
    async def work(ctx):
        async def outer(inner):
            await ctx.step("inner", int, limit=limits[inner])

        for order in orders:
            await ctx.step(order, outer, order[1], nested=True, limit=limits[order[0]])

    caller = await launch(app)
    assert "Take the limit off the outer step" in await caller.problem(await caller.start(), State.FAILED)


async def test_inner_steps_draw_on_the_outer_reservation_and_are_refused_when_all_is_spent(app, launch):
    @app.task(budget=Budget(tokens=100))
    async def work(ctx):
        async def outer():
            for n in range(9):
                try:
                    await ctx.step(f"model {n}", lambda: spend(tokens=40), reserve={"tokens": 40})
                except OverBudget:
                    return n
            return None

        return await ctx.step("outer", outer, nested=True, reserve={"tokens": 100})

    assert await (await launch(app)).run() == 2


async def test_an_inner_step_that_is_left_running_is_cut_off_with_its_text(app, launch):
    gate, left = Gate(), []

    @app.task
    async def work(ctx):
        async def slow():
            await ctx.write("lost")
            await gate()

        async def outer():
            left.append(asyncio.create_task(ctx.step("slow", slow)))
            await gate.reached.wait()
            await ctx.write("kept")

        await ctx.step("outer", outer, nested=True)

    assert await (await launch(app)).run() == "kept"
    await eventually(left[0].cancelled)


async def test_a_cancel_stops_inner_steps_also_below_a_thread(app, launch):
    gate, loop = Gate(), asyncio.get_running_loop()

    @app.task
    async def work(ctx):
        await ctx.step("outer", lambda: from_thread(loop, ctx.step("inner", gate.__call__)), nested=True)

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    await caller.cancel(key)
    await caller.reaches(key, State.CANCELED)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda ctx: ctx.sleep("nap", 1), "ctx.sleep was called inside step"),
        (lambda ctx: ctx.step("plain", lambda: ctx.step("inner", int)), "give that step nested=True"),
        (lambda ctx: ctx.action("pay", int, undo=print), "has an undo"),
        (lambda ctx: ctx.action("pay", int, nested=True), "no option 'nested'"),
        (lambda ctx: asyncio.run(ctx.step("inner", int)), "another event loop"),
    ],
)
async def test_what_cannot_work_there_says_why(app, launch, call, words):
    @app.task
    async def work(ctx):
        try:
            await ctx.step("outer", lambda: call(ctx), nested=True)
        except StepFailed as error:
            return str(error)

    assert words in await (await launch(app)).run()
