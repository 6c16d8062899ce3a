"""Actions, approvals and questions inside a step with `nested=True`."""

import asyncio
import time

import pytest

from durabridge import Approval, Budget, Denied, Done, Limit, Retry, State, action, spend
from tests.engine.reruns import crash
from tests.engine.stand_ins import YES, Bank, Log, from_thread
from tests.support import Gate, eventually

PAY = Approval("Pay?", timeout=1000)


def paying(app, bank, ran, approval=PAY, **options):
    """A tool that runs a sub-agent, whose own tool pays."""

    @app.task
    async def work(ctx):
        async def think():
            await ctx.write(await ran.note("thought"))

        async def agent():
            await ran.note("agent")
            await ctx.step("think", think)
            try:
                await ctx.write(f" paid {await ctx.action('pay', bank.pay, 5, approval=approval, **options)}")
            except Denied:
                await ctx.write(" denied")

        await ctx.step("tool", lambda: ctx.step("agent", agent, nested=True), nested=True)

    return app


async def test_an_approval_that_comes_soon_does_not_run_the_step_again(app, launch):
    bank, ran = Bank(), Log()
    caller = await launch(paying(app, bank, ran))
    key = await caller.start()
    await caller.asked(key, "tool/agent/pay")
    await caller.answer(key, "tool/agent/pay", YES)
    assert await caller.result(key) == "thought paid 5"
    assert (bank.log, ran) == ([5], {"agent": 1, "thought": 1})


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("end", ["paid 5", "denied", "expired", "canceled"])
async def test_a_step_that_only_waits_is_parked_with_its_question_open(
    make_app, launch, clock, monkeypatch, end, is_warm
):
    monkeypatch.setattr("durabridge.engine.workers.execution.WORTH_KEEPING", 0 if is_warm else 99)
    bank, ran = Bank(), Log()
    caller = await launch(paying(make_app(concurrency=1), bank, ran))
    key = await caller.start()
    await caller.asked(key, "tool/agent/pay")
    await caller.parked(key)
    await caller.asked(key, "tool/agent/pay")
    await caller.streamed(key, "thought")
    if end == "canceled":
        await caller.cancel(key)
        await caller.reaches(key, State.CANCELED)
        assert (bank.log, ran["agent"]) == ([], 1)
        return
    if end == "expired":
        clock.advance(1001)
    else:
        await caller.answer(key, "tool/agent/pay", {"approved": end != "denied"})
    assert await caller.result(key) == f"thought {end.replace('expired', 'denied')}"
    assert (bank.log, ran) == ([5] if end == "paid 5" else [], {"agent": 2, "thought": 1})
    chunks = [it.body for it in await caller.events(key) if hasattr(it.body, "append")]
    assert all(chunk.append for chunk in chunks[1:])


async def test_with_slots_to_spare_it_is_parked_after_warm_seconds(make_app, launch, clock):
    caller = await launch(paying(make_app(warm_seconds=100, lease_seconds=10_000), Bank(), Log(), Approval("Pay?")))
    key = await caller.start()
    await caller.asked(key, "tool/agent/pay")
    await eventually(lambda: clock.advance(1) or caller.is_parked(key))
    await caller.asked(key, "tool/agent/pay")


async def test_a_question_outlives_a_crash_with_its_id_and_its_expiry(make_app, launch, clock):
    bank, ran = Bank(), Log()
    caller = await launch(paying(make_app(), bank, ran))
    key = await caller.start()
    before = await caller.asked(key, "tool/agent/pay")
    await crash(caller, clock)
    caller = await launch(paying(make_app(max_warm_tasks=0), bank, ran))
    await caller.parked(key)
    assert (await caller.get(key)).status.questions == before.status.questions
    await caller.answer(key, "tool/agent/pay", YES)
    assert await caller.result(key) == "thought paid 5"
    assert (bank.log, ran["thought"]) == ([5], 1)


async def test_a_thread_that_swallows_its_parking_gives_no_result(make_app, launch):
    app, loop = make_app(max_warm_tasks=0), asyncio.get_running_loop()

    @app.task
    async def work(ctx):
        def tool():
            try:
                return from_thread(loop, ctx.ask("name", "Who?"))
            except Exception:
                return "an error"

        return await ctx.step("tool", tool, nested=True)

    caller = await launch(app)
    key = await caller.start()
    await caller.answer_later(key, "tool/name", "Ann")
    assert await caller.result(key) == "Ann"


async def test_parallel_questions_are_answered_one_by_one(make_app, launch):
    app = make_app(max_warm_tasks=0)

    @app.task
    async def work(ctx):
        async def tool():
            return await asyncio.gather(ctx.ask("a", "?"), ctx.approve("b", Approval("?")))

        return await ctx.step("tool", tool, nested=True)

    caller = await launch(app)
    key = await caller.start()
    await caller.answer_later(key, "tool/b", YES)
    await caller.answer_later(key, "tool/a", "A")
    assert await caller.result(key) == ["A", None]


@pytest.mark.parametrize("loop_is_held_up", [False, True])
async def test_a_timeout_around_a_question_fires_and_the_steps_own_stands_still(make_app, launch, loop_is_held_up):
    app = make_app(max_warm_tasks=0)

    @app.task
    async def work(ctx):
        async def tool():
            try:
                return await asyncio.wait_for(ctx.ask("name", "Who?"), 0.5)
            except TimeoutError:
                return "nobody"

        return await ctx.step("tool", tool, nested=True, timeout=0.4)

    caller = await launch(app)
    key = await caller.start()
    if loop_is_held_up:  # until the timeout is overdue, so that the engine looks at the step before it fires
        asyncio.get_running_loop().call_later(0.25, time.sleep, 0.5)
    assert await caller.result(key) == "nobody"


@pytest.mark.parametrize("holds", ["a permit", "a thread", "a heartbeat"])
async def test_a_waiting_step_gives_up_what_it_holds(make_app, launch, holds):
    app = make_app(step_threads=1, warm_seconds=0.01 if holds == "a heartbeat" else 1000)
    loop, limit = asyncio.get_running_loop(), Limit("tools", at_once=1) if holds == "a permit" else None

    @app.task
    async def work(ctx):
        async def tool():
            asking = asyncio.create_task(ctx.ask("name", "Who?"))
            while not asking.done():
                await asyncio.wait([asking], timeout=0.05 if holds == "a heartbeat" else None)
            return asking.result()

        fn = (lambda: from_thread(loop, tool())) if holds == "a thread" else tool
        return await ctx.step("tool", fn, nested=True, limit=limit)

    caller = await launch(app)
    first = await caller.start()
    await caller.asked(first, "tool/name")
    await caller.asked(await caller.start(), "tool/name")
    await caller.answer_later(first, "tool/name", "Ann")
    assert await caller.result(first) == "Ann"


async def test_a_budget_is_asked_for_with_the_task_parked(make_app, launch):
    app, ran = make_app(max_warm_tasks=0), Log()

    async def model(n):
        spend(tokens=60)
        return await ran.note(n)

    @app.task(budget=Budget(tokens=100, ask_for={"tokens": 100}))
    async def work(ctx):
        async def agent():
            return [await ctx.step(f"model {n}", model, n) for n in range(3)]

        return await ctx.step("agent", agent, nested=True)

    caller = await launch(app)
    key = await caller.start()
    await caller.answer_later(key, "budget#more-1", YES)
    assert await caller.result(key) == [0, 1, 2]
    assert ran == {0: 1, 1: 1, 2: 1}


@pytest.mark.parametrize("way", ["reconcile", "operator", "cancel"])
async def test_an_inner_action_that_was_cut_off_is_settled_and_not_repeated(make_app, launch, clock, way):
    gate = Gate()
    bank, options = Bank(gate), {"reconcile": lambda amount: Done(amount)} if way == "reconcile" else {}
    caller = await launch(paying(make_app(), bank, Log(), None, **options))
    key = await caller.start()
    await gate.reached.wait()
    crashing = asyncio.create_task(crash(caller, clock))
    await asyncio.sleep(0)
    gate.open()
    await crashing
    app = paying(make_app(), bank, Log(), None, **options)
    caller = await launch(app)
    if way != "reconcile":
        assert "outcome of action 'tool/agent/pay' is unknown" in await caller.problem(key)
        if way == "cancel":
            await caller.cancel(key)
            assert "outcome of action 'tool/agent/pay' is unknown" in await caller.problem(key)
        await app.resolve(key, "tool/agent/pay", Done(5), by="olga")
    if way == "cancel":
        await caller.reaches(key, State.CANCELED)
    else:
        assert await caller.result(key) == "thought paid 5"
    assert bank.log == [5]


async def test_a_cancel_does_not_interrupt_an_inner_action(app, launch):
    gate, ran, stopped = Gate(), Log(), asyncio.Event()

    @action
    async def pay():
        await gate()
        await ran.note("paid")

    @app.task
    async def work(ctx):
        async def tool():
            try:
                await pay()
            finally:
                stopped.set()

        await ctx.step("tool", tool, nested=True)

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    await caller.cancel(key)
    await stopped.wait()
    assert (await caller.get(key)).status.state == State.RUNNING
    gate.open()
    await caller.reaches(key, State.CANCELED)
    assert ran == {"paid": 1}


@pytest.mark.parametrize("instead", ["nothing", "another action", "another action further down"])
async def test_a_step_that_does_not_come_to_its_action_again_blocks_the_task(app, launch, instead):
    bank, ran = Bank(), Log()

    @app.task
    async def work(ctx):
        async def pay(name):
            await ctx.action(name, bank.pay, 5)

        async def tool():
            await ran.note("tool")
            if ran["tool"] == 1:
                await ctx.step("first", pay, "pay", nested=True)
                raise ConnectionError
            if instead == "another action":
                await pay("other")
            elif instead != "nothing":
                await ctx.step("second", pay, "pay", nested=True)

        await ctx.step("tool", tool, nested=True, retry=Retry(delay=0))

    caller = await launch(app)
    key = await caller.start()
    assert "did not come to its action 'tool/first/pay'" in await caller.problem(key)
    await app.resume(key)
    assert "did not come to its action 'tool/first/pay'" in await caller.problem(key)
    await caller.cancel(key)
    await caller.reaches(key, State.CANCELED)
    assert bank.log == [5]


async def nap_through_a_stall():
    """The nap ends in the same pass of the event loop in which the engine next looks at the step."""
    asyncio.get_running_loop().call_soon(time.sleep, 0.11)
    await asyncio.sleep(0.001)


@pytest.mark.parametrize(
    "nap",
    [lambda: asyncio.sleep(0.1), nap_through_a_stall, lambda: asyncio.gather(nap_through_a_stall())],
    ids=["asleep", "just woken", "just woken in a gather"],
)
async def test_a_new_action_waits_for_a_branch_that_is_on_its_way_to_a_recorded_one(app, launch, nap):
    bank, ran = Bank(), Log()

    @app.task
    async def work(ctx):
        async def slowly():
            for _ in range(3 * (ran["tool"] - 1)):
                await nap()
            await ctx.action("old", bank.pay, 1)
            await ran.note("old")

        async def tool():
            await ran.note("tool")
            branch = asyncio.create_task(slowly())
            if ran["tool"] == 1:
                await branch
                raise ConnectionError
            await ctx.action("new", bank.pay, 2)
            return ran["old"]

        return await ctx.step("tool", tool, nested=True, retry=Retry(delay=0))

    assert await (await launch(app)).run() == 2
    assert bank.log == [1, 2]


async def test_a_retry_sees_again_a_failure_that_an_action_followed(app, launch):
    bank, ran = Bank(), Log()

    async def flaky():
        await ran.note("flaky")
        raise ConnectionError

    @app.task
    async def work(ctx):
        async def tool():
            await ran.note("tool")
            try:
                await ctx.step("flaky", flaky)
            except ConnectionError:
                await ctx.action("instead", bank.pay, 5)
            return 1 / (ran["tool"] - 1)

        return await ctx.step("tool", tool, nested=True, retry=Retry(delay=0))

    assert await (await launch(app)).run() == 1
    assert (bank.log, ran["flaky"]) == ([5], 1)


async def test_a_function_that_no_longer_comes_to_the_outer_step_dispatches_nothing(make_app, launch):
    bank = Bank()

    def build(name):
        app = make_app(max_warm_tasks=0)

        @app.task
        async def work(ctx):
            async def tool():
                await ctx.action("pay", bank.pay, 5)
                await ctx.ask("more", "?")

            await ctx.step(name, tool, nested=True)

        return app

    caller = await launch(build("old"))
    key = await caller.start()
    await caller.asked(key, "old/more")
    await caller.parked(key)
    await caller.stop()
    caller = await launch(build("new"))
    await caller.answer(key, "old/more", "")
    assert "did not reach 'old'" in await caller.problem(key)
    assert bank.log == [5]


async def test_a_step_that_returns_without_awaiting_its_approval_fails(app, launch):
    bank, left = Bank(), []

    @app.task
    async def work(ctx):
        async def tool():
            left.append(asyncio.create_task(ctx.action("pay", bank.pay, 5, approval=PAY)))
            await ctx.step("other", int)

        await ctx.step("tool", tool, nested=True)

    caller = await launch(app)
    assert "returned before its action" in await caller.problem(await caller.start(), State.FAILED)
