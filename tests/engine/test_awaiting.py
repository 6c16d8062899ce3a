"""Durable calls that are made without `await`."""

import asyncio
import inspect

import pytest

from durabridge import Approval, State, action, step

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


@step
async def look_up(order):
    return order


@action
async def refund(order):
    return order


FORGOTTEN = {
    "step": lambda ctx: ctx.step("s", str),
    "action": lambda ctx: ctx.action("a", str),
    "approve": lambda ctx: ctx.approve("ok", Approval("Sure?")),
    "ask": lambda ctx: ctx.ask("ok", "Sure?", bool),
    "poll": lambda ctx: ctx.poll("p", str),
    "map": lambda ctx: ctx.map("m", str, [1]),
    "receive": lambda ctx: ctx.receive("r"),
    "run": lambda ctx: ctx.run("job"),
    "start": lambda ctx: ctx.start("job"),
    "sleep": lambda ctx: ctx.sleep("s", 1),
    "write": lambda ctx: ctx.write("Hello"),
    "progress": lambda ctx: ctx.progress("Halfway"),
    "attach": lambda ctx: ctx.attach("a", "text"),
    "look_up": lambda ctx: look_up("A-1"),
    "refund": lambda ctx: [refund(it) for it in ("A-1", "A-2")],
}


@pytest.mark.parametrize("name", FORGOTTEN)
@pytest.mark.parametrize("goes_on", [True, False])
async def test_a_forgotten_await_fails_the_task_before_it_acts(app, launch, name, goes_on):
    paid = []

    @app.task
    async def job(ctx):
        if FORGOTTEN[name](ctx) and goes_on:
            await ctx.action("pay", paid.append, 40)
        return "Paid."

    caller = await launch(app)
    assert f"{name}() was called and never awaited" in await caller.problem(await caller.start(), State.FAILED)
    assert not paid


async def test_calls_that_were_kept_may_prove_unneeded(app, launch):
    @app.task
    async def job(ctx):
        async def once_allowed(call):
            await asyncio.Event().wait()
            return await call

        waiting = asyncio.create_task(once_allowed(refund("A-1")))
        await asyncio.sleep(0)
        waiting.cancel()
        await asyncio.wait([waiting])
        del waiting
        for call in [look_up(it) for it in ("", "A-2", "A-3")]:
            if found := await call:
                break
        return await look_up(found)

    assert await (await launch(app)).run() == "A-2"


async def test_a_call_that_is_refused_at_once_was_still_awaited(app, launch):
    @app.task
    async def job(ctx):
        with pytest.raises(TypeError):
            await look_up(colour="red")
        with pytest.raises(TypeError):
            await ctx.run("job", "unnamed")
        return await look_up("A-1")

    assert await (await launch(app)).run() == "A-1"


async def test_a_decorated_async_function_still_looks_like_one():
    assert inspect.iscoroutinefunction(look_up)
    assert list(inspect.signature(look_up).parameters) == ["order"]
    assert await look_up("A-1") == "A-1"
