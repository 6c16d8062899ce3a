"""A replay that cannot be the first run over again is right all the same, or is blocked with the reason."""

import asyncio
import itertools
import time
from contextlib import suppress
from dataclasses import dataclass

import pytest

from durabridge import Approval, Retry, State, StepFailed, TaskError
from durabridge.engine.runs import phases
from durabridge.engine.runs.jobs import MAX_GUARDED
from tests.engine.reruns import replayed
from tests.engine.stand_ins import YES, Arrivals, Bank
from tests.support import Gate, eventually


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


async def test_steps_that_come_in_another_order_get_their_own_records(app, launch, caplog):
    names, ran = ["a", "b", "c", "ask"], []
    steps_by_name(app, names, ran)
    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    names[:3] = "cab"
    await caller.answer(key, "ask", "")
    assert (await caller.result(key), ran) == (["c", "a", "b", "ask"], ["a", "b", "c"])
    assert "came to 'c' earlier than when it was recorded" in caplog.text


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


@pytest.mark.parametrize("third", ["ab", "ba"])
async def test_a_replay_that_deadlocks_starts_again_and_in_the_end_is_blocked(app, launch, monkeypatch, third):
    monkeypatch.setattr(phases, "LOCK_PATIENCE", 0.05)
    monkeypatch.setattr(phases, "REPLAY_PATIENCE", 0.5)
    arrivals = Arrivals("ab", "ba", *[third] * 10)

    @app.task
    async def job(ctx):
        lock, order = asyncio.Lock(), []
        arrivals.begin()

        async def branch(name):
            await arrivals.wait(name)
            async with lock:
                order.append(await ctx.step(name, str.upper, name))

        await asyncio.gather(branch("a"), branch("b"))
        await ctx.ask("again", "Again?")
        return order

    caller = await launch(app)
    key = await replayed(caller)
    if third == "ab":
        assert await caller.result(key) == ["A", "B"]
    else:
        assert "did not reach 'a'" in await caller.problem(key)


async def test_a_busy_lock_that_tasks_share_does_not_change_who_won(app, launch, monkeypatch):
    monkeypatch.setattr(phases, "LOCK_PATIENCE", 0)
    limit, runs = asyncio.Semaphore(1), []

    @app.task
    async def job(ctx):
        runs.append(quotes := [])
        gate = Gate()

        async def limited():
            async with limit:
                quotes.append(await ctx.step("a", int, "10"))
            gate.open()

        async def free():
            quotes.append(await ctx.step("b", lambda _: gate(), 0) or 900)

        await asyncio.gather(limited(), free())
        await ctx.ask("ok", "Buy?")
        return quotes[0]

    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    async with limit:
        await caller.answer(key, "ok", "")
        await eventually(lambda: len(runs) > 3)
    assert await caller.result(key) == 10


async def test_a_step_may_be_added_where_other_branches_wait_for_a_lock(app, launch):
    added = []

    @app.task
    async def job(ctx):
        lock = asyncio.Lock()

        async def branch(name):
            async with lock:
                return [await ctx.step(it + name, str, it + name) for it in (*added, "old ")]

        results = await asyncio.gather(branch("a"), branch("b"))
        await ctx.ask("q", "?")
        return results

    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    added.append("new ")
    await caller.answer(key, "q", "")
    assert await caller.result(key) == [["new a", "old a"], ["new b", "old b"]]


async def test_a_timeout_that_the_code_no_longer_sets_blocks_the_task(app, launch):
    seconds = 3600

    @app.task
    async def job(ctx):
        async with asyncio.timeout(seconds):
            await ctx.ask("q", "?")

    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    seconds = None
    await caller.answer(key, "q", "")
    assert "did not set a timeout" in await caller.problem(key)


async def test_a_call_gets_its_arguments_as_they_were_when_it_was_made(app, launch):
    @dataclass
    class Letter:
        to: list
        copies: set

    async def send(envelope, client):
        return [envelope["letter"].to, sorted(envelope["letter"].copies), client is lock]

    lock = asyncio.Lock()

    @app.task
    async def job(ctx):
        envelope, sending = {"letter": Letter([], set())}, []
        for name in "ab":
            envelope["letter"].to = [name]
            envelope["letter"].copies.add(name)
            sending.append(asyncio.create_task(ctx.action(name, send, envelope, lock)))
            await asyncio.sleep(0)
        envelope.clear()
        return await asyncio.gather(*sending)

    assert await (await launch(app)).run() == [[["a"], ["a"], True], [["b"], ["a", "b"], True]]


async def test_objects_in_another_order_do_not_get_each_others_records(app, launch):
    orders = ["abc", "bca"]

    @app.task
    async def job(ctx):
        for index, topic in enumerate(orders.pop(0)):
            agent = Agent(topic)
            agent.messages[0].pop("at")
            await ctx.step(f"s{index}", agent.think)
        await ctx.ask("again", "Again?")

    caller = await launch(app)
    assert "its 'self' has the value that it had in another call" in await caller.problem(await replayed(caller))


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


@pytest.mark.parametrize("culprit", [None, 0, MAX_GUARDED + 9])
async def test_a_step_that_changes_its_arguments_fails_however_many_run_beside_it(app, launch, culprit):
    lists = [[number] for number in range(MAX_GUARDED + 10)]
    all_have_started = asyncio.Barrier(len(lists))

    async def work(items):
        await all_have_started.wait()
        if items == [culprit]:
            items.append("more")

    @app.task
    async def job(ctx):
        steps = (ctx.step(f"s{it[0]}", work, it) for it in lists)
        return [it.message for it in await asyncio.gather(*steps, return_exceptions=True) if it]

    failures = await (await launch(app)).run()
    assert len(failures) == (culprit is not None)
    assert all(f"'s{culprit}'" in it and "changed its arguments" in it for it in failures)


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
