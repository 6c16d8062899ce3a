"""`durabridge.testing`, used as a user would."""

import asyncio
import itertools
import uuid
from contextlib import asynccontextmanager
from datetime import date, timedelta
from functools import partial

import pytest
from pydantic import BaseModel

from durabridge import App, Approval, Context, Done, Expired, File, InvalidInput, Retry, TaskError
from durabridge.testing import Harness, NotReplaySafe


class Plan(BaseModel):
    day: date
    seats: int


def forbidden(*args, **keywords) -> int:
    raise SystemExit("The real function ran.")


@pytest.fixture
def app(tmp_path):
    return App("test", store=f"sqlite:///{tmp_path}/real.db")


@pytest.mark.parametrize(("replay", "starts"), [(True, 4), (False, 1)])
async def test_it_starts_over_after_each_call_and_runs_each_step_once(app, tmp_path, replay, starts):
    ran = []

    @app.task
    async def three(ctx: Context) -> int:
        ran.append("top")
        for name in "abc":
            await ctx.step(name, ran.append, name)
            await ctx.write(name)
        return 3

    async with Harness(app, replay=replay) as harness:
        task = await harness.start(three)
    assert (task.result, list(task.steps)) == (3, ["a", "b", "c"])
    assert sorted(ran) == ["a", "b", "c", *["top"] * starts]
    assert not list(tmp_path.iterdir())
    assert (app.store, app.clock) == (f"sqlite:///{tmp_path}/real.db", None)


async def by_chance_in_an_argument(ctx):
    await ctx.step("last", str, uuid.uuid4())


async def by_chance_in_a_name(ctx):
    await ctx.step(f"step-{uuid.uuid4()}", str)


async def by_outside_state(ctx, numbers=itertools.count()):  # noqa: B008
    await ctx.step("odd" if next(numbers) % 2 else "even", str)


async def by_what_a_step_changed(ctx):
    found = []
    await ctx.step("find", found.append, 1)
    return len(found)


@pytest.mark.parametrize(
    ("fn", "says"),
    [
        (by_chance_in_an_argument, "other arguments"),
        (by_chance_in_a_name, "did not reach 'step-"),
        (by_outside_state, "did not reach"),
        (by_what_a_step_changed, "data=1.*its replay with.*data=0"),
    ],
)
async def test_code_that_is_not_replay_safe_is_exposed(app, fn, says):
    @app.task
    async def unsafe(ctx: Context):
        return await fn(ctx)

    async with Harness(app, replay=False) as harness:
        assert (await harness.start(unsafe)).state == "completed"
    async with Harness(app) as harness:
        with pytest.raises(NotReplaySafe, match=says):
            await harness.start(unsafe)


async def test_steps_that_need_each_other_still_run_side_by_side(app):
    barrier = asyncio.Barrier(2)

    @app.task
    async def both(ctx: Context) -> list[int]:
        return sorted(await ctx.map("meet", lambda _: barrier.wait(), "ab"))

    async with Harness(app) as harness:
        assert await harness.run("both") == [0, 1]


async def test_answers_signals_files_and_typed_results(app, tmp_path):
    @app.task
    async def book(ctx: Context, first: Plan, notes: File) -> Plan:
        plan = await ctx.ask("plan", "When?", Plan)
        await ctx.progress("Waiting for the venue")
        await ctx.attach("notes.txt", await notes.read())
        return Plan(day=plan.day, seats=first.seats + await ctx.receive("venue", int))

    (notes := tmp_path / "notes.txt").write_text("hi")
    plan = Plan(day=date(2030, 1, 2), seats=2)
    async with Harness(app) as harness:
        task = await harness.start(book, first=plan, notes=notes)
        assert (task.state, task.questions["plan"].prompt) == ("input_required", "When?")
        with pytest.raises(AssertionError, match="input_required: plan"):
            _ = task.result
        with pytest.raises(AssertionError, match="'plna' is not open"):
            await task.answer("plna", plan)
        with pytest.raises(InvalidInput):
            await task.answer("plan", 7)
        await task.answer("plan", plan)
        assert (task.state, task.status) == ("sleeping", "Waiting for the venue")
        await task.send("venue", 3)
    assert (task.result, task.artifacts) == (Plan(day=plan.day, seats=5), {"notes.txt": b"hi"})


async def test_the_clock_stops_at_every_timer(app):
    @app.task
    async def nag(ctx: Context) -> str:
        for day in range(3):
            try:
                return await ctx.ask(f"ask-{day}", "Well?", timeout=86_400.1)
            except Expired:
                await ctx.write(".")
        return "No answer."

    async with Harness(app) as harness:
        task = await harness.start(nag)
        await harness.advance(2 * 86_400.1)
        assert (task.reply, list(task.questions)) == ("..", ["ask-2"])
        await harness.advance(timedelta(hours=23))
        assert task.state == "input_required"
        await harness.advance(timedelta(hours=2))
        assert task.result == "No answer."
        with pytest.raises(ValueError, match="forward"):
            await harness.advance(-1)


async def test_stubs_by_name_pattern_and_function(app):
    def other(a, *, b) -> date: ...

    @app.task
    async def stubbed(ctx: Context) -> list:
        day = await ctx.step("day", partial(other, b=2), 1)
        return [
            await ctx.step("one", forbidden),
            await ctx.step("page-7", forbidden, 7),
            await ctx.map("each", forbidden, [1, 2]),
            day.day,
        ]

    async def double(number):
        return number * 2

    stubs = {"one": 1, "page-*": double, "each": lambda it: -it, other: lambda a, b: f"2030-0{a}-0{b}"}
    async with Harness(app, stubs=stubs) as harness:
        assert await harness.run(stubbed) == [1, 14, [-1, -2], 2]


async def test_a_stub_that_raises_and_one_that_is_never_met(app):
    @app.task
    async def flaky(ctx: Context) -> int:
        return await ctx.step("call", forbidden, retry=Retry(attempts=2, delay=60))

    async with Harness(app, stubs={"call": OSError("no route")}) as harness:
        task = await harness.start(flaky)
        assert task.state == "sleeping"
        await harness.advance(60)
    assert (task.state, task.status) == ("failed", "Internal error")
    assert "no route" in task.problem
    with pytest.raises(AssertionError, match="stub 'cal'"):
        async with Harness(app, stubs={"call": 1, "cal": 1}) as harness:
            await harness.run(flaky)


async def test_a_stubbed_action_is_approved_blocked_resolved_and_undone_without_touching_anything(app):
    @app.task
    async def pay(ctx: Context) -> None:
        approval = Approval("Pay?", approvers=["maria"], notify=forbidden)
        await ctx.action("pay", forbidden, 5, approval=approval, undo=forbidden, reconcile=forbidden)
        await ctx.sleep("cool-off", 60)

    async with Harness(app, stubs={"pay": TimeoutError}) as harness:
        denied, task = await harness.start(pay), await harness.start(pay)
        await denied.deny("pay", "Too much", by="maria")
        assert denied.status == "Denied by maria: Too much"
        with pytest.raises(AssertionError, match="for maria"):
            await task.approve("pay")
        await task.approve("pay", by="maria")
        assert task.state == "blocked"
        assert "unknown" in task.problem
        await task.resolve("pay", Done(5))
        await task.cancel()
    assert (task.state, task.steps) == ("canceled", {"notify:pay": None, "pay": 5, "undo:pay": None})


async def test_a_chat_with_the_apps_lifespan_and_its_own_send():
    @asynccontextmanager
    async def lifespan():
        yield "!"

    app = App("test", lifespan=lifespan)

    @app.task
    async def chat(ctx: Context, text: str) -> None:
        await ctx.write("/".join([*(it.text for it in await ctx.history()), text]) + ctx.state)
        if await ctx.receive("go", bool) is False:
            raise TaskError("No.")

    async with Harness(app) as harness:
        first = await harness.say(chat, "a")
        await app.send(first.key, "go", True)
        await harness.settle()
        assert first.result == "a!"
        assert (await harness.say(chat, "b", after=first)).reply == "a/a!/b!"
