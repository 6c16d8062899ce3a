"""`@step`, `@action`, `current_context`, scopes and `ctx.log`."""

import asyncio
import logging
from decimal import Decimal

import pytest

from durabridge import App, Approval, Context, Retry, State, action, current_context, idempotency_key, scope, step
from durabridge.testing import Harness
from tests.engine.reruns import replayed
from tests.engine.stand_ins import Arrivals

RAN = []


@pytest.fixture(autouse=True)
def nothing_ran():
    RAN.clear()


@step
async def shout(text: str, *, times: int = 1) -> str:
    RAN.append(text)
    return text.upper() * times


@step(retry=Retry(delay=0))
def flaky(number: int) -> int:
    RAN.append(number)
    assert RAN.count(number) > 1
    return -number


@action(
    approval=lambda order, cents: Approval(f"Refund {order}?", {"cents": cents}) if cents > 10 else None,
    undo=RAN.append,
)
async def pay_back(order: str, cents: int = 40) -> str:
    RAN.append((order, cents, len(idempotency_key())))
    return f"receipt for {order}"


async def test_outside_a_task_they_are_plain_calls():
    RAN.append(7)
    assert (await shout("a", times=2), flaky(7), await pay_back("A-1")) == ("AA", -7, "receipt for A-1")
    with pytest.raises(RuntimeError, match="not running in one"):
        current_context()


async def test_each_call_is_recorded_with_its_options_and_needs_no_ctx(app, launch):
    @app.task
    async def job(text: str):
        results = [await shout(text), await shout(text=text), await shout(text, times=2), await flaky(1)]
        results += await current_context().map("each", flaky, [2])
        results.append(await asyncio.to_thread(flaky, 3))
        await current_context().ask("again", "Again?")
        return results

    caller = await launch(app)
    assert await caller.result(await replayed(caller, text="a")) == ["A", "A", "AA", -1, -2, -3]
    assert RAN == ["a", "a", "a", 1, 1, 2, 2, 3, 3]


async def test_branches_that_arrive_in_another_order_keep_their_own_results(app, launch):
    arrivals = Arrivals("abcd", "dcba")

    async def sub_agent(topic):
        await arrivals.wait(topic)
        return await shout(topic)

    @app.task
    async def job(ctx):
        arrivals.begin()
        answers = await asyncio.gather(*map(sub_agent, "abcd"))
        await ctx.ask("again", "Again?")
        return answers

    caller = await launch(app)
    assert (await caller.result(await replayed(caller)), RAN) == (list("ABCD"), list("abcd"))


async def test_an_argument_that_differs_on_replay_blocks_the_task_and_asks_nobody_twice(app, launch):
    amounts = [20, 30]

    @app.task
    async def job():
        await pay_back("A-1", amounts.pop(0))

    caller = await launch(app)
    key = await caller.start()
    [question] = (await caller.reaches(key, State.INPUT_REQUIRED)).status.questions
    await caller.answer_later(key, question.id, {"approved": True})
    assert "did not reach 'approval:pay_back-" in await caller.problem(key)
    assert not RAN


async def test_an_action_is_approved_by_its_arguments_and_undone():
    app = App("test")

    @app.task
    async def refund(ctx: Context):
        await pay_back("small", 5)
        await pay_back("A-1")
        await ctx.receive("never")

    async with Harness(app) as harness:
        task = await harness.start(refund)
        [question] = task.questions.values()
        assert (question.prompt, question.approval.tool) == ("Refund A-1?", "pay_back")
        await task.approve("pay_back")
        await task.cancel()
    assert RAN == [("small", 5, 36), ("A-1", 40, 36), "receipt for A-1", "receipt for small"]


@pytest.mark.parametrize("key", [shout, "shout"])
async def test_a_stub_stands_in_for_a_decorated_function(key):
    app = App("test")

    @app.task
    async def job():
        return await shout("a", times=2)

    async with Harness(app, stubs={key: lambda text, times: f"{text} {times}"}) as harness:
        assert (await harness.run(job), RAN) == ("a 2", [])


async def test_in_a_step_a_step_is_a_plain_call_and_an_action_is_refused():
    app = App("test")

    @step
    async def outer(pays: bool) -> str:
        await current_context().write("working")
        return await (pay_back("A-1") if pays else shout("a"))

    @app.task
    async def job(pays: bool):
        return await outer(pays)

    async with Harness(app) as harness:
        task = await harness.start(job, pays=False)
        assert (task.result, len(task.steps)) == ("A", 1)
        assert "pay_back was called inside 'outer-" in (await harness.start(job, pays=True)).problem


def test_a_wrong_use_is_refused_where_it_is_declared():
    with pytest.raises(TypeError, match="no option 'retries'"):
        step(retries=3)
    with pytest.raises(TypeError, match="by keyword"):
        action("pay")
    with pytest.raises(TypeError, match="generator"):
        step(lambda: (yield))


async def test_a_scope_lets_copies_of_a_sub_agent_use_the_same_names():
    app = App("test")

    async def sub_agent(ctx, topic):
        with scope(topic):
            [found] = await ctx.map("search", str.upper, [topic])
            with ctx.scope("review"):
                return found + await ctx.ask("ok", "Well?")

    @app.task
    async def job(ctx):
        return await asyncio.gather(sub_agent(ctx, "a"), sub_agent(ctx, "b"))

    async with Harness(app) as harness:
        task = await harness.start(job)
        await task.answer("b/review/ok", "2")
        await task.answer("a/review/ok", "1")
    assert (task.result, sorted(task.steps)) == (["A1", "B2"], ["a/search[0]", "b/search[0]"])


async def test_the_log_is_quiet_on_replay(app, launch, caplog):
    caplog.set_level(logging.INFO, "durabridge.task")

    @app.task
    async def job(ctx):
        try:
            ctx.log.info("Before %s", "it", extra={"order": 7})
            await ctx.step("s", ctx.log.info, "Inside")
            ctx.log.info("Between")
            await ctx.ask("again", "Again?")
        finally:
            ctx.log.info("After")

    caller = await launch(app)
    key = await replayed(caller)
    await caller.result(key)
    said = [it for it in caplog.records if it.name == "durabridge.task"]
    assert [it.getMessage() for it in said] == ["Before it", "Inside", "Between", "After"]
    assert (said[0].task_id, said[0].order) == (key, 7)


class Customer:
    def __init__(self, name):
        self.name, self.page, self.bank = name, 0, BANK

    @action
    async def bill(self, cents):
        self.bank.requests += 1
        RAN.append(self.name)
        return self.name, Decimal(cents)

    @step
    async def next_page(self):
        self.page += 1


class Bank:
    requests = 0

    @step
    def balance(self):
        self.requests += 1
        return self.requests


BANK = Bank()


@pytest.mark.parametrize("held_by", ["self", "a closure"])
async def test_objects_in_another_order_keep_their_own_results(app, launch, held_by):
    orders = ["abc", "cab"]

    async def bill(name):
        @action
        async def nested():
            RAN.append(name)
            return name, Decimal(5)

        return await (Customer(name).bill(5) if held_by == "self" else nested())

    @app.task
    async def job(ctx):
        await BANK.balance()
        receipts = {name: await bill(name) for name in orders.pop(0)}
        await ctx.ask("again", "Again?")
        return receipts == {name: (name, Decimal(5)) for name in "abc"}

    caller = await launch(app)
    assert (await caller.result(await replayed(caller)), RAN) == (True, ["a", "b", "c"])


@pytest.mark.parametrize("changes", ["self", "a captured list"])
async def test_a_step_that_changes_what_the_function_made_fails(app, launch, changes):
    @app.task
    async def job():
        failed = []

        @step
        async def note():
            failed.append(1)

        await (Customer("ann").next_page() if changes == "self" else note())

    caller = await launch(app)
    assert "changed its arguments" in await caller.problem(await caller.start(), State.FAILED)


@pytest.mark.filterwarnings("ignore:coroutine 'flaky' was never awaited")
@pytest.mark.parametrize("then", ["returns", "acts"])
async def test_a_sync_step_that_is_not_awaited_fails_the_task(app, launch, then):
    @app.task
    async def job():
        if flaky(0) and then == "acts":
            await pay_back("A-1", 5)

    caller = await launch(app)
    assert "flaky() was called and never awaited" in await caller.problem(await caller.start(), State.FAILED)
    assert not RAN
