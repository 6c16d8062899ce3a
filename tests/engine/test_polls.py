"""`ctx.poll`, `ctx.approve`, and questions by JSON Schema."""

import pytest

from durabridge import App, Approval, Context, Denied, Expired, InvalidInput, State
from durabridge.testing import Harness
from tests.support import eventually


async def test_a_poll_parks_between_looks_keeps_one_record_and_outlives_its_worker(make_app, launch, clock):
    looks = []

    def look(job: str) -> int | None:
        looks.append(job)
        return 42 if len(looks) == 4 else None

    def make():
        @(app := make_app()).task
        async def wait(ctx: Context) -> int:
            return await ctx.poll("job", look, "j1", delay=10, backoff=1)

        return app

    caller = await launch(make())
    key = await caller.start()
    for count in (1, 2, 3):
        await eventually(lambda count=count: len(looks) == count)
        await caller.parked(key)
        states = [it.body.state for it in await caller.supervisor.events(key, 0)]
        assert states == [State.QUEUED, State.RUNNING, State.SLEEPING]  # a look that finds nothing is no event
        await caller.stop()
        clock.advance(10)
        caller = await launch(make())
    assert await caller.result(key) == 42
    assert list(await caller.store.records(key, "calls")) == ["job"]


async def test_the_pauses_grow_and_the_last_look_is_at_the_timeout():
    app, looks = App("test"), []

    @app.task
    async def wait(ctx: Context) -> str:
        try:
            return await ctx.poll("job", lambda: looks.append(ctx.now()), backoff=2, max_delay=5, timeout=15)
        except Expired:
            return "late"

    async with Harness(app) as harness:
        task = await harness.start(wait)
        await harness.advance(100)
    assert task.result == "late"
    assert [round(it - looks[0], 2) for it in looks] == [0, 1, 3, 7, 12, 15]


async def test_only_a_tolerated_error_counts_as_nothing_and_a_falsy_value_is_something():
    app, outcomes = App("test"), [OSError(), 0, KeyError("bug")]

    def look():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    @app.task
    async def wait(ctx: Context) -> int:
        return await ctx.poll("job", look, tolerate=OSError)

    async with Harness(app) as harness:
        task = await harness.start(wait)
        await harness.advance(1)
        assert task.result == 0
        assert "KeyError" in (await harness.start(wait)).problem


async def test_an_approval_by_itself_and_a_question_by_schema():
    app = App("test")

    @app.task
    async def ask(ctx: Context):
        try:
            await ctx.approve("go", Approval("Go?"))
        except Denied as denial:
            return denial.reason
        return await ctx.ask("size", "Size?", {"type": "integer", "minimum": 1})

    async with Harness(app) as harness:
        denied, task = await harness.start(ask), await harness.start(ask)
        await denied.deny("go", "No")
        await task.approve("go")
        with pytest.raises(InvalidInput, match="greater than or equal to 1"):
            await task.answer("size", 0)
        await task.answer("size", "3")
    assert (denied.result, task.result) == ("No", 3)


async def test_an_answer_to_a_question_never_passes_for_an_approval_of_the_same_name():
    app = App("test")

    @app.task
    async def refund(ctx: Context):
        await ctx.ask("refund", "Details?", dict)
        await ctx.approve("refund", Approval("Refund?", approvers=["maria"]))

    async with Harness(app) as harness:
        task = await harness.start(refund)
        await task.answer("refund", {"approved": True})
    assert "used twice" in task.problem


async def test_a_requesters_text_cannot_turn_an_approval_round():
    app = App("test")

    @app.task
    async def pay(ctx: Context, to: str):
        await ctx.approve("pay", Approval(f"Pay {to} 9100?", {"to": [to], to: 1}))

    async with Harness(app) as harness:
        question = (await harness.start(pay, to="Bob\u202e")).questions["pay"]
    assert (question.prompt, question.approval.details) == (
        r"Pay Bob\u202e 9100?",
        {"to": [r"Bob\u202e"], r"Bob\u202e": 1},
    )
