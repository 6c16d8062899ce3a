"""Budgets for a step inside a step, misspelled units, and how the test kit takes a step that waits where it is."""

import asyncio

import pytest

from durabridge import App, Budget, Limit, OverBudget, action, spend, step
from durabridge.engine.budgets.spelling import check_units
from durabridge.testing import Harness
from tests.support import PATIENCE, eventually

DAY = 86_400
RESERVES = pytest.mark.parametrize(("reserve", "used"), [({"tokens": 40}, 80), (None, 120)])


def model(**options):
    @step(**options)
    async def llm():
        await asyncio.sleep(0)
        spend(tokens=40)

    return llm


async def outcome_of(body, tenant_budget=None):
    app = App("test", tenant_budget=tenant_budget)

    @app.task(budget=None if tenant_budget else Budget(tokens=100))
    async def work(ctx):
        try:
            await body(ctx)
        except OverBudget as error:
            return str(error)
        return "done"

    async with asyncio.timeout(PATIENCE), Harness(app) as harness:
        return await harness.start(work)


@RESERVES
@pytest.mark.parametrize("tenant_budget", [None, Budget(tokens=100, per="month")])
@pytest.mark.parametrize("outer_reserve", [None, {"tokens": 50}, {"tokens": 100}])
async def test_a_loop_inside_a_step_stops_at_the_cap(reserve, used, tenant_budget, outer_reserve):
    llm = model(reserve=reserve)

    @step(reserve=outer_reserve)
    async def agent():
        for _ in range(10):
            await llm()

    task = await outcome_of(lambda ctx: agent(), tenant_budget)
    assert task.usage == {"tokens": used}
    assert task.result.endswith("has 20 tokens left, and the step needs 40 tokens." if reserve else "0 tokens left.")


@RESERVES
@pytest.mark.parametrize("where", ["thread", "loop"])
async def test_a_sync_step_inside_a_step_stops_at_the_cap(reserve, used, where):
    @step(reserve=reserve)
    def llm():
        spend(tokens=40)

    def loop():
        for _ in range(10):
            llm()

    async def on_loop():
        loop()

    task = await outcome_of(lambda ctx: ctx.step("agent", loop if where == "thread" else on_loop))
    assert (task.usage, "left" in task.result) == ({"tokens": used}, True)


@pytest.mark.parametrize("outer_reserve", [None, {"tokens": 35}, {"tokens": 50}])
async def test_parallel_inner_steps_stay_within_the_budget_and_do_not_wait_for_each_other_forever(outer_reserve):
    llm = model(reserve={"tokens": 40})

    @step(reserve=outer_reserve)
    async def agent():
        await asyncio.gather(*(llm() for _ in range(4)), return_exceptions=True)

    task = await outcome_of(lambda ctx: asyncio.gather(*(agent() for _ in range(3)), return_exceptions=True))
    assert (task.result, task.usage) == ("done", {"tokens": 80})


async def test_inner_steps_that_queued_for_a_permit_are_checked_when_they_get_it():
    llm = model(limit=Limit("model", at_once=1))

    async def agent():
        await asyncio.gather(*(llm() for _ in range(10)), return_exceptions=True)

    assert (await outcome_of(lambda ctx: ctx.step("agent", agent))).usage == {"tokens": 120}


async def test_a_step_with_a_permit_and_one_with_a_reservation_do_not_wait_for_each_other_forever(
    make_app, launch, clock
):
    app = make_app(lease_seconds=DAY)
    api, has_permit, has_reserved = Limit("api", at_once=1), asyncio.Event(), asyncio.Event()
    limited, reserving = model(limit=api), model(reserve={"tokens": 40})

    @step(limit=api)
    async def with_permit():
        has_permit.set()
        await has_reserved.wait()
        await reserving()

    @step(reserve={"tokens": 80})
    async def with_reservation():
        await has_permit.wait()
        has_reserved.set()
        await limited()

    @app.task(budget=Budget(tokens=100))
    async def work():
        return list(map(str, await asyncio.gather(with_permit(), with_reservation(), return_exceptions=True)))

    caller = await launch(app)
    key = await caller.start()
    await has_reserved.wait()

    async def has_ended():
        clock.advance(5)
        return (await caller.get(key)).status.state.is_terminal

    await eventually(has_ended)
    error, result = await caller.result(key)
    assert ("holds a limit's permit" in error, result) == (True, "None")


async def test_an_action_begins_only_if_what_it_reserves_for_its_steps_is_left():
    llm = model()

    @action(reserve={"tokens": 160})
    async def send():
        for _ in range(4):
            await llm()

    task = await outcome_of(lambda ctx: send())
    assert (task.result.endswith("needs 160 tokens."), task.usage) == (True, {})


async def test_cleanup_free_steps_and_actions_are_not_stopped_inside():
    llm, free = model(), model(free=True)

    @step
    def note():
        spend(notes=1)

    def tidy():
        try:
            spend(notes=1)
        finally:
            note()

    @step(free=True)
    async def save():
        await llm()

    @step
    async def agent():
        try:
            spend(tokens=100)
            await free()
            await save()
            await asyncio.to_thread(tidy)
        finally:
            await llm()

    @action
    async def send():
        for _ in range(4):
            await llm()

    task = await outcome_of(lambda ctx: agent())
    assert (task.result, task.usage) == ("done", {"tokens": 220, "notes": 2})
    task = await outcome_of(lambda ctx: send())
    assert (task.result, task.usage) == ("done", {"tokens": 160})


async def test_the_reserve_given_to_ctx_step_takes_the_place_of_the_declared_one():
    llm = model(reserve={"tokens": 500})
    assert (await outcome_of(lambda ctx: ctx.step("llm", llm, reserve={"tokens": 40}))).result == "done"


def app_that_asks():
    app, llm = App("test"), model(reserve={"tokens": 40})

    @step
    async def agent():
        return len([await llm() for _ in range(4)])

    @app.task(budget=Budget(tokens=100, ask_for={"tokens": 100}))
    async def work(ctx):
        return await agent()

    return app


async def test_the_test_kit_says_that_it_cannot_approve_for_an_inner_step():
    async with asyncio.timeout(PATIENCE), Harness(app_that_asks()) as harness:
        with pytest.raises(RuntimeError, match="waits for more budget"):
            await harness.start("work")


async def test_the_test_kit_moves_its_clock_for_an_inner_step_that_waits_for_a_limit():
    app, starts = App("test"), []

    @step(limit=Limit("model", per_minute=2))
    async def llm():
        starts.append(harness.now)

    @app.task
    async def work(ctx):
        await ctx.step("agent", agent)

    async def agent():
        for _ in range(5):
            await llm()

    async with asyncio.timeout(PATIENCE), Harness(app) as harness:
        assert (await harness.start(work)).state == "completed"
    assert [round(it - starts[0]) for it in starts] == [0, 0, 60, 60, 120]


async def test_a_misspelled_unit_is_an_error_and_its_usage_is_kept():
    task = await outcome_of(lambda ctx: ctx.step("llm", lambda: spend(token=40, usd=1)))
    assert (task.state, task.usage) == ("failed", {"token": 40, "usd": 1})
    assert "spend was given 'token', but the budget is in 'tokens'" in task.problem
    task = await outcome_of(lambda ctx: model(reserve={"token": 40})())
    assert (task.state, task.usage) == ("failed", {})
    assert "reserve was given 'token', but the budget is in 'tokens'" in task.problem


@pytest.mark.parametrize("method", ["run", "start"])
async def test_a_child_is_given_its_arguments_by_name(method):
    task = await outcome_of(lambda ctx: getattr(ctx, method)("work", 1))
    assert f"by name, as in ctx.{method}(" in task.problem


def test_only_a_plain_slip_is_refused():
    caps = [Budget(tokens=1, queries=1, gpt4=1, x=1, cpu=1).cap, Budget(gpu=1).cap]
    check_units(["tokens", "tokens_in", "usd", "gpt5", "y", "cpu", "gpu"], caps, "spend")
    for slip in ("Tokens", "token", "tokenss", "tokns", "tokans", "toknes", "query", "X"):
        with pytest.raises(ValueError, match=repr(slip)):
            check_units([slip], caps, "spend")
