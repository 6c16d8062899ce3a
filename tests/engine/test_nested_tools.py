"""What the test kit and operators make of nested steps."""

import asyncio

import pytest

from durabridge import App, Approval, Budget, Limit, Retry, State, WrongState, spend
from durabridge.engine.operating.inspection.calls import read_reports
from durabridge.engine.task.header import read_header
from durabridge.testing import Harness
from tests.engine.stand_ins import Bank, Log
from tests.support import PATIENCE, eventually


async def test_the_test_kit_stubs_answers_and_moves_its_clock_inside_a_step():
    app, bank, ran = App("test"), Bank(), Log()

    async def flaky():
        spend(tokens=10)
        await ran.note("flaky")
        return 1 / (ran["flaky"] - 1)

    @app.task(budget=Budget(tokens=15, ask_for={"tokens": 100}))
    async def work(ctx):
        async def tool():
            said = await ctx.step("model", ran.note, "real")
            await ctx.step("flaky", flaky, retry=Retry(delay=60))
            await ctx.action("pay", bank.pay, 5, approval=Approval("Pay?"), limit=Limit("bank", per_minute=1))
            await ctx.action("tip", bank.pay, 1, limit=Limit("bank", per_minute=1))
            return said

        return await ctx.step("tool", tool, nested=True)

    async with asyncio.timeout(PATIENCE), Harness(app, stubs={"tool/model": "stubbed"}) as harness:
        task = await harness.start("work")
        assert task.state == State.SLEEPING
        await harness.advance(61)
        await task.approve("pay")
        await task.approve("budget#more-1")
        assert (task.result, task.steps["tool/pay"], bank.log) == ("stubbed", 5, [5, 1])


@pytest.mark.parametrize("takes_back", [False, True])
async def test_a_retry_of_the_task_keeps_finished_inner_calls_and_tries_the_failed_one(takes_back):
    app, bank, ran = App("test"), Bank(), Log()

    async def flaky():
        await ran.note("flaky")
        return 1 / (ran["flaky"] - 1)

    @app.task
    async def work(ctx):
        async def agent():
            await ctx.step("say", ctx.write, await ctx.step("model", ran.note, "model"))
            await ctx.action("pay", bank.pay, 5, approval=Approval("Pay?"))
            try:
                await ctx.step("flaky", flaky)
            except ZeroDivisionError:
                if takes_back:
                    await ctx.action("refund", bank.pay, -5)
                raise

        await ctx.step("tool", lambda: ctx.step("agent", agent, nested=True), nested=True)

    async with asyncio.timeout(PATIENCE), Harness(app) as harness:
        task = await harness.start("work")
        await task.approve("pay")
        assert task.state == State.FAILED
        if takes_back:
            with pytest.raises(WrongState, match="tool/agent/refund"):
                await harness.retry(task)
        assert (await harness.retry(task, keep_done=takes_back)).result == "model"
    assert (ran, bank.log) == ({"model": 1, "flaky": 2}, [5, -5] if takes_back else [5])


async def test_a_retry_of_the_task_tries_again_a_failure_that_a_finished_step_had_caught():
    app, ran = App("test"), Log()

    @app.task
    async def work(ctx):
        async def tool():
            await ran.note("tool")
            [result] = await ctx.map("flaky", lambda _: 1 / (ran["tool"] - 1), [0], return_exceptions=True)
            return result == 1

        assert await ctx.step("tool", tool, nested=True)
        return "whole"

    async with asyncio.timeout(PATIENCE), Harness(app) as harness:
        assert (await harness.retry(await harness.start("work"))).result == "whole"


async def test_operators_see_inner_calls_and_which_were_left_behind(app, launch):
    @app.task
    async def work(ctx):
        async def tool():
            asking = asyncio.create_task(ctx.ask("never", "?"))
            await ctx.step("model", int)
            asking.cancel()

        await ctx.step("tool", tool, nested=True)
        await ctx.ask("more", "?")

    caller = await launch(app)
    key = await caller.start()
    await caller.asked(key, "more")
    await eventually(lambda: caller.is_parked(key))
    reports = await read_reports(caller.store, await read_header(caller.store, key), values=False)
    expected = {"tool/model": "done", "tool": "done", "more": "waiting", "tool/never": "abandoned"}
    assert {it.name: it.outcome for it in reports} == expected
