"""A replay that cannot be the first run over again is right all the same, or is blocked with the reason."""

import asyncio
import itertools
import time
from contextlib import suppress

import pytest

from durabridge import Approval, Retry, State, StepFailed, TaskError
from durabridge.engine.runs import phases
from tests.engine.test_actions import YES, Bank
from tests.engine.test_steps import replayed
from tests.support import Gate


def steps_by_name(app, names, ran):
    @app.task
    async def job(ctx):
        for name in names:
            await (ctx.ask(name, "?") if name.startswith("ask") else ctx.step(name, ran.append, name))
        return names


async def test_steps_may_be_added_anywhere_and_keep_their_place(app, launch):
    names, ran = ["a", "b", "ask 1", "ask 2", "ask 3"], []
    steps_by_name(app, names, ran)
    caller = await launch(app)
    key = await caller.start()
    for id, added in (("ask 1", ["first", "second"]), ("ask 2", ["before those"]), ("ask 3", [])):
        await caller.asked(key, id)
        await caller.parked(key)
        names[:0] = added
        await caller.answer(key, id, "")
    await caller.result(key)
    assert ran == ["a", "b", "first", "second", "before those"]


async def test_an_added_step_may_wait_for_its_retry(app, launch, clock):
    tries, is_added = [], False

    def flaky():
        tries.append(1)
        assert len(tries) > 1

    @app.task
    async def job(ctx):
        if is_added:
            await ctx.step("new", flaky, retry=Retry(delay=60))
        await ctx.step("old", int)
        return await asyncio.gather(ctx.ask("a", "?"), ctx.ask("b", "?"))

    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    is_added = True
    await caller.answer(key, "a", "1")
    await caller.parked(key)
    await caller.answer(key, "b", "2")
    clock.advance(60)
    assert await caller.result(key) == ["1", "2"]


@pytest.mark.parametrize("change", [["b", "ask"], ["renamed", "b", "ask"], []])
async def test_a_record_that_is_no_longer_reached_blocks_the_task_until_the_code_is_restored(app, launch, change):
    names, ran = ["a", "b", "ask"], []
    steps_by_name(app, names, ran)
    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    names[:] = change
    await caller.answer(key, "ask", "")
    assert "did not reach 'a'" in await caller.problem(key)
    names[:] = ["a", "b", "ask"]
    await app.resume(key)
    await caller.result(key)
    assert ran.count("a") == ran.count("b") == 1


async def test_steps_that_come_in_another_order_get_their_own_records(app, launch):
    names, ran = ["a", "b", "c", "ask"], []
    steps_by_name(app, names, ran)
    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    names[:3] = "cab"
    await caller.answer(key, "ask", "")
    assert (await caller.result(key), ran) == (["c", "a", "b", "ask"], ["a", "b", "c"])


async def test_a_task_that_has_gone_astray_can_be_canceled(app, launch):
    path = ["a"]

    @app.task
    async def job(ctx):
        with suppress(TaskError):
            await ctx.step(path[0], int)
            await ctx.ask("q", "?")

    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    path[0] = "b"
    await caller.cancel(key)
    assert "could not be replayed to run its cleanup" in await caller.problem(key, State.CANCELED)


async def test_an_error_that_only_the_replay_meets_does_not_fail_the_task(app, launch):
    outages = [False, True, False]

    @app.task
    async def job(ctx):
        if outages.pop(0):
            raise ConnectionError("I/O outside a step")
        await ctx.step("s", int)
        return await ctx.ask("again", "Again?")

    caller = await launch(app)
    key = await replayed(caller)
    assert "ConnectionError: I/O outside a step" in await caller.problem(key)
    await app.resume(key)
    assert await caller.result(key) == "yes"


async def test_a_call_that_was_cancelled_and_now_is_not_is_not_run(app, launch):
    is_patient = False

    @app.task
    async def job(ctx):
        with suppress(TimeoutError):
            async with asyncio.timeout(None if is_patient else 0.05):
                await ctx.step("quote", Gate())
        await ctx.ask("q", "?")

    caller = await launch(app)
    key = await caller.start()
    await caller.asked(key, "q")
    await caller.parked(key)
    is_patient = True
    await caller.answer(key, "q", "")
    assert "did not cancel 'quote', as an earlier run did" in await caller.problem(key)


class Arrivals:
    """Lets branches through in an order that the engine cannot see, as I/O does."""

    def __init__(self, *orders):
        self.orders = list(orders)

    def begin(self):
        self.order = self.orders.pop(0)
        self.events = {name: asyncio.Event() for name in self.order}
        asyncio.get_running_loop().call_soon(self.events[self.order[0]].set)

    async def wait(self, name):
        await self.events[name].wait()
        for following in self.order[self.order.index(name) + 1 :][:1]:
            self.events[following].set()


class Agent:
    def __init__(self, topic):
        self.messages = [{"text": topic, "at": time.time()}]

    async def think(self):
        return self.messages[0]["text"].upper()


@pytest.mark.parametrize("hidden_in", ["a closure", "self"])
@pytest.mark.parametrize("second", ["abcd", "dacb"])
async def test_sub_agents_that_share_a_counter_never_get_each_others_answers(app, launch, hidden_in, second):
    arrivals = Arrivals("abcd", second)

    @app.task
    async def job(ctx):
        numbers = itertools.count()
        arrivals.begin()

        async def sub_agent(topic):
            await arrivals.wait(topic)
            agent = Agent(topic)
            return await ctx.step(
                f"model-{next(numbers)}", agent.think if hidden_in == "self" else lambda: agent.think()
            )

        answers = await asyncio.gather(*map(sub_agent, "abcd"))
        await ctx.ask("again", "Again?")
        return answers

    caller = await launch(app)
    key = await replayed(caller)
    if second == "abcd":
        assert await caller.result(key) == list("ABCD")
    else:
        assert "mixed up with another call: it is made by another branch" in await caller.problem(key)


async def test_branches_that_take_a_lock_in_another_order_do_not_deadlock(app, launch, monkeypatch):
    monkeypatch.setattr(phases, "SHORT_PATIENCE", 0)
    arrivals = Arrivals("ab", "ba")

    @app.task
    async def job(ctx):
        lock = asyncio.Lock()
        arrivals.begin()

        async def branch(name):
            await arrivals.wait(name)
            async with lock:
                return await ctx.step(name, str.upper, name)

        answers = await asyncio.gather(branch("a"), branch("b"))
        await ctx.ask("again", "Again?")
        return answers

    caller = await launch(app)
    assert await caller.result(await replayed(caller)) == ["A", "B"]


async def test_a_loop_in_another_order_does_not_put_results_under_the_wrong_names(app, launch):
    orders = ["abc", "bca"]

    @app.task
    async def job(ctx):
        results = {}
        for index, name in enumerate(orders.pop(0)):
            results[name] = await ctx.step(f"s{index}", lambda: name.upper())  # noqa: B023
        await ctx.ask("again", "Again?")
        return results

    caller = await launch(app)
    assert "'name' has the value that it had in another call" in await caller.problem(await replayed(caller))


async def test_a_timestamp_may_hide_in_a_closure(app, launch):
    @app.task
    async def job(ctx):
        async def branch(name):
            now = str(time.time_ns())
            return await ctx.step(name, lambda: name + now)

        results = [await branch("a"), *await asyncio.gather(branch("b"), branch("c"))]
        await ctx.ask("again", "Again?")
        return [it[0] for it in results]

    caller = await launch(app)
    assert await caller.result(await replayed(caller)) == ["a", "b", "c"]


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("change", [lambda it: it.append(1), lambda it: it[-1]["tags"].add(2), list.clear])
async def test_a_step_that_changes_its_argument_fails_at_once(app, launch, size, change):
    @app.task
    async def job(ctx):
        gate, rows = Gate(), [{"tags": {1}} for _ in range(size)]

        async def sibling():
            await ctx.step("quick", len, rows)
            gate.open()

        async def changes(rows):
            await gate()
            await asyncio.sleep(0.01)
            change(rows)

        try:
            await asyncio.gather(ctx.step("s", changes, rows, retry=Retry(delay=0)), sibling())
        except StepFailed as error:
            return error.message

    assert "'s' changed its arguments, and a replay would not" in await (await launch(app)).run()


async def test_the_function_may_change_what_a_step_in_flight_was_given(app, launch):
    @app.task
    async def job(ctx):
        gate, transcript = Gate(), ["hello"]

        async def sibling():
            transcript.append(await ctx.step("quick", str, "more"))
            await ctx.step("let go", lambda: asyncio.sleep(0))
            gate.open()

        await asyncio.gather(ctx.step("slow", lambda _: gate(), transcript), sibling())
        return transcript

    assert await (await launch(app)).run() == ["hello", "more"]


async def test_users_names_cannot_collide_with_the_engines(app, launch):
    bank, log = Bank(), []

    @app.task
    async def job(ctx):
        for name in ("undo:pay", "approval:pay", "notify:pay", "stop:"):
            await ctx.step(name, log.append, name)
        approval = Approval("Pay?", notify=lambda notice: log.append("notified"))
        await ctx.action("pay", bank.pay, 5, approval=approval, undo=bank.take_back)
        raise TaskError("No.")

    caller = await launch(app)
    key = await caller.start()
    await caller.answer_later(key, "pay", YES)
    await caller.reaches(key, State.FAILED)
    assert (bank.log, log) == ([5, -5], ["undo:pay", "approval:pay", "notify:pay", "stop:", "notified"])
