"""asyncio's and anyio's timeouts, sleeps and threads around `ctx` calls."""

import asyncio
import math
import random
from contextlib import suppress

import anyio
import pytest
import uvloop

from durabridge import App, Approval, State
from durabridge.testing import Harness
from tests.engine.reruns import crash, replayed
from tests.engine.stand_ins import YES, Bank
from tests.support import Gate, ThreadGate, eventually, served

HOUR = 3600


async def by_timeout(call, seconds):
    async with asyncio.timeout(seconds):
        return await call


async def by_timeout_at(call, seconds):
    async with asyncio.timeout_at(asyncio.get_running_loop().time() + seconds):
        return await call


async def by_wait(call, seconds):
    task = asyncio.create_task(call)
    await asyncio.wait([task], timeout=seconds)
    if task.cancel():
        raise TimeoutError
    return task.result()


async def by_fail_after(call, seconds):
    with anyio.fail_after(seconds):
        return await call


async def by_move_on_after(call, seconds):
    with anyio.move_on_after(seconds):
        return await call
    raise TimeoutError


every_timeout = pytest.mark.parametrize(
    "within", [asyncio.wait_for, by_timeout, by_timeout_at, by_wait, by_fail_after, by_move_on_after]
)


@every_timeout
async def test_the_price_that_was_confirmed_is_the_one_charged(app, launch, clock, within):
    gate, bank, quotes = Gate(), Bank(), []

    async def quote():
        quotes.append(1)
        if len(quotes) == 1:
            await gate()
        return 900

    @app.task
    async def job(ctx):
        try:
            price = await within(ctx.step("quote", quote), HOUR)
        except TimeoutError:
            price = await ctx.step("fallback", int, "10")
        await ctx.ask("confirm", "Go ahead?", bool)
        return await ctx.action("pay", bank.pay, price)

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    clock.advance(HOUR)
    await caller.answer_later(key, "confirm", True)
    assert (await caller.result(key), bank.log, quotes) == (10, [10], [1])  # and the replay did not take an hour


@every_timeout
@pytest.mark.parametrize("call", ["approval", "ask", "poll", "receive", "sleep"])
async def test_a_timeout_fires_at_its_time_across_parking_and_restarts(app, launch, clock, within, call):
    bank = Bank()
    calls = {
        "approval": lambda ctx: ctx.action("it", bank.pay, 5, approval=Approval("Pay?")),
        "ask": lambda ctx: ctx.ask("it", "Well?"),
        "poll": lambda ctx: ctx.poll("it", lambda: None, delay=HOUR * 0.7, max_delay=HOUR),
        "receive": lambda ctx: ctx.receive("it"),
        "sleep": lambda ctx: ctx.sleep("it", 2 * HOUR),
    }

    @app.task
    async def job(ctx):
        try:
            await within(calls[call](ctx), HOUR)
        except TimeoutError:
            await ctx.ask("after", "Too late. Again?")

    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    await caller.stop()
    clock.advance(HOUR - 1)
    caller = await launch(app, worker=False)
    await caller.supervisor.run(key)
    assert "after" not in [it.id for it in (await caller.get(key)).status.questions]
    clock.advance(2)
    assert await caller.supervisor.run(key)
    await caller.asked(key, "after")
    assert not bank.log


@pytest.mark.parametrize(("answered_after", "result"), [(HOUR - 1, 5), (HOUR + 1, "late")])
async def test_a_late_worker_goes_by_which_came_first(app, launch, clock, answered_after, result):
    bank = Bank()

    @app.task
    async def job(ctx):
        try:
            async with asyncio.timeout(HOUR):
                await ctx.approve("pay?", Approval("Pay?"))
        except TimeoutError:
            return "late"
        return await ctx.action("pay", bank.pay, 5)

    caller = await launch(app, worker=False)
    key = await caller.start()
    await caller.supervisor.run(key)
    clock.advance(answered_after)
    await caller.answer(key, "pay?", YES)
    clock.advance(HOUR)
    await caller.supervisor.run(key)
    assert await caller.result(key) == result


async def test_a_deadline_around_a_step_is_counted_across_a_crash(app, launch, clock):
    gate = Gate()

    @app.task
    async def job(ctx):
        with suppress(TimeoutError):
            await asyncio.wait_for(ctx.step("endless", gate), HOUR)
        return "timed out"

    caller = await launch(app)
    key = await caller.start()
    await eventually(lambda: caller.store.records(key, "calls"))
    await crash(caller, clock)
    clock.advance(HOUR)
    assert await (await launch(app)).result(key) == "timed out"


async def test_a_timeout_around_io_starts_again_with_that_io(app, launch, clock):
    """Or a crash in the middle of a request would make the request time out at once."""
    gate = Gate()

    async def request():
        async with asyncio.timeout(HOUR):
            await gate()
        return "fetched"

    @app.task
    async def job(ctx):
        return (await asyncio.gather(request(), ctx.ask("q", "?")))[0]

    caller = await launch(app)
    key = await caller.start()
    await caller.asked(key, "q")
    await crash(caller, clock)
    clock.advance(2 * HOUR)
    caller = await launch(app)
    await caller.answer(key, "q", "")
    await eventually(lambda: key in caller.supervisor.runner.runs)
    await caller.reaches(key, State.RUNNING)
    gate.open()
    assert await caller.result(key) == "fetched"


async def test_a_timeout_does_not_wait_for_a_thread_and_the_task_does(app, launch, clock):
    gate = ThreadGate()

    @app.task
    async def job(ctx):
        with suppress(TimeoutError):
            await asyncio.wait_for(ctx.step("slow", gate), HOUR)
        return await ctx.step("fallback", gate.opened.set) or "fell back"

    caller = await launch(app)
    key = await caller.start()
    await asyncio.to_thread(gate.reached.wait)
    clock.advance(HOUR)
    assert await caller.result(key) == "fell back"


@pytest.mark.parametrize("pause", ["sleep", "thread", "yields"])
async def test_branches_go_on_in_the_first_runs_order(app, launch, pause):
    orders, gate = [], Gate()

    @app.task
    async def job(ctx):
        orders.append(order := [])

        async def a():
            for _ in range(1000 if pause == "yields" else 1):
                await (asyncio.to_thread(int) if pause == "thread" else asyncio.sleep(0.01 * (pause == "sleep")))
            order.append(await ctx.step("a", str, "A"))
            gate.open()

        async def b():
            order.append(await ctx.step("b", gate) or "B")

        await asyncio.gather(a(), b())
        await ctx.ask("again", "Again?")

    caller = await launch(app)
    await caller.result(await replayed(caller))
    assert orders == [["A", "B"]] * 2


async def test_a_long_asyncio_sleep_parks_and_is_not_slept_again(app, launch, clock):
    @app.task
    async def job(ctx):
        await asyncio.sleep(HOUR - random.random())
        await ctx.ask("again", "Again?")

    caller = await launch(app)
    key = await caller.start()
    await caller.reaches(key, State.SLEEPING)
    clock.advance(HOUR)
    await caller.answer_later(key, "again")
    await caller.result(key)


async def test_io_outside_a_step_works_and_runs_again(app, launch, stack, http):
    requests = []

    async def server(scope, receive, send):
        requests.append(scope["path"])
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"hello"})

    url = (await stack.enter_async_context(served(server, lifespan="off"))).replace("127.0.0.1", "localhost")

    @app.task
    async def job(ctx):
        text = (await http.get(url)).text  # the first run looks the name up in a thread, and the replay need not
        shouted = await ctx.step("shout", str.upper, text)
        await ctx.ask("again", "Again?")
        return shouted

    caller = await launch(app)
    assert (await caller.result(await replayed(caller)), len(requests)) == ("HELLO", 2)


async def test_what_a_task_leaves_running_for_others_outlives_it(app, launch):
    beats, shared = asyncio.Semaphore(0), []

    async def heartbeat():
        while True:
            await asyncio.sleep(0.001)
            beats.release()

    @app.task
    async def job(ctx):
        shared.append(asyncio.create_task(heartbeat()))  # as a pool does on its first use
        await ctx.step("s", int)

    await (await launch(app)).run()
    for _ in range(50):
        await beats.acquire()
    assert shared[0].cancel()


@every_timeout
def test_on_uvloop_and_in_the_test_kit(within):
    app = App("test")

    @app.task
    async def job(ctx):
        try:
            return await within(ctx.ask("q", "?"), HOUR)
        except TimeoutError:
            return await ctx.step("fallback", str, "late")

    async def main():
        async with Harness(app) as harness:
            task = await harness.start(job)
            await harness.advance(HOUR - 1)
            assert list(task.questions) == ["q"]
            await harness.advance(2)
            return task.result

    assert uvloop.run(main()) == "late"


@pytest.mark.parametrize(("answered_after", "result"), [(10, "in time"), (HOUR + 1, "late")])
async def test_a_timeout_that_only_the_first_run_sets_moves_no_other(app, launch, clock, answered_after, result):
    cache = []

    @app.task
    async def job(ctx):
        if not cache:
            async with asyncio.timeout(5):
                cache.append(await asyncio.to_thread(int))
        with suppress(TimeoutError):
            async with asyncio.timeout(HOUR):
                await ctx.ask("q", "?")
                return "in time"
        return "late"

    caller = await launch(app, worker=False)
    key = await caller.start()
    await caller.supervisor.run(key)
    clock.advance(answered_after)
    await caller.answer(key, "q", "")
    await caller.supervisor.run(key)
    assert await caller.result(key) == result


async def test_the_timeout_of_as_completed_holds_across_a_restart(app, launch, clock):
    @app.task
    async def job(ctx):
        with suppress(TimeoutError):
            for it in asyncio.as_completed([ctx.ask("a", "?"), ctx.ask("b", "?")], timeout=HOUR):
                await it
        return "late"

    caller = await launch(app)
    key = await caller.start()
    await caller.asked(key, "a", "b")
    await caller.stop()
    clock.advance(HOUR)
    assert await (await launch(app)).result(key) == "late"


async def test_as_completed_over_an_iterator_keeps_its_order(app, launch):
    orders, clutter = [], []

    async def work(number):
        await asyncio.sleep(0.001)
        return number

    @app.task
    async def job(ctx):
        clutter.extend(work(0) for _ in range(7))  # so that each run's coroutines lie elsewhere in memory
        orders.append([await it for it in asyncio.as_completed(map(work, range(12)))])
        await ctx.ask("again", "Again?")

    caller = await launch(app)
    await caller.result(await replayed(caller))
    for it in clutter:
        it.close()
    assert orders[0] == orders[1]


async def test_a_timeout_may_be_endless(app, launch):
    @app.task
    async def job(ctx):
        return await asyncio.wait_for(ctx.ask("again", "Again?"), math.inf)

    caller = await launch(app)
    assert await caller.result(await replayed(caller)) == "yes"


async def test_a_task_is_not_parked_while_a_branch_that_it_does_not_await_is_in_a_thread(app, launch):
    gate, left = ThreadGate(), []

    @app.task
    async def job(ctx):
        async def invite():
            await asyncio.to_thread(gate)
            await ctx.step("invite", app.send, ctx.key, "clicked", "yes")

        left.append(asyncio.create_task(invite()))
        return await ctx.receive("clicked")

    caller = await launch(app)
    key = await caller.start()
    await eventually(lambda: caller.store.records(key, "calls"))
    gate.opened.set()
    assert await caller.result(key) == "yes"


async def test_the_stores_own_tasks_are_never_taken_for_the_functions(app, launch):
    """Their timeouts would wait for a commit, which would wait for them."""

    @app.task
    async def job(ctx):
        sending = asyncio.create_task(app.send(ctx.key, "s", 1))
        seen = set()
        while not sending.done():
            seen |= {task.get_coro().__name__ for task in app.supervisor.runner.runs[ctx.key].function.branches.by_task}
            await asyncio.sleep(0)
        return sorted(seen)

    assert await (await launch(app)).run() == ["_call", "send"]
