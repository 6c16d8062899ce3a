"""`finally:` and `async with` when a task is stopped, and what a function leaves behind when it returns."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from durabridge import ActionFailed, Approval, Retry, State, TaskError
from tests.engine.reruns import crash
from tests.engine.stand_ins import Bank
from tests.support import Gate, ThreadGate


@pytest.mark.parametrize("ending", ["cancel", "time limit"])
@pytest.mark.parametrize("during", ["step", "question", "question, after a restart"])
async def test_cleanup_runs_before_the_task_ends_and_never_at_a_parking(app, launch, clock, ending, during):
    gate, log, bank = Gate(), [], Bank()

    async def release(what):
        log.append((what, (await caller.get(key)).status.state.is_terminal, list(bank.log)))

    @asynccontextmanager
    async def seat(ctx):
        try:
            yield
        finally:
            await ctx.step("free the seat", release, "seat")

    @app.task(timeout=600)
    async def job(ctx):
        await ctx.action("pay", bank.pay, 5, undo=bank.take_back)
        try:
            async with seat(ctx):
                await (ctx.step("work", gate) if during == "step" else ctx.ask("q", "?"))
        finally:
            await ctx.step("unlock", release, "lock")

    caller = await launch(app)
    key = await caller.start()
    await (gate.reached.wait() if during == "step" else caller.parked(key))
    if "restart" in during:
        await caller.stop()
        caller = await launch(app)
    assert not log
    await caller.cancel(key) if ending == "cancel" else clock.advance(601)
    await caller.reaches(key, State.CANCELED if ending == "cancel" else State.FAILED)
    assert (log, bank.log) == ([("seat", False, [5]), ("lock", False, [5])], [5, -5])


async def test_cleanup_is_durable(app, launch, clock):
    gate, log = Gate(), []

    async def flaky():
        log.append("try")
        if log.count("try") == 1:
            raise ConnectionError
        await gate()

    @app.task
    async def job(ctx):
        try:
            await ctx.ask("q", "?")
        finally:
            await ctx.step("first", log.append, "first")
            await ctx.step("second", flaky, retry=Retry(delay=100))

    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    await caller.cancel(key)
    await caller.reaches(key, State.SLEEPING)
    clock.advance(100)
    await gate.reached.wait()
    await crash(caller, clock)
    gate.open()
    await (await launch(app)).reaches(key, State.CANCELED)
    assert log == ["first", "try", "try", "try"]


@pytest.mark.parametrize("join", ["gather", "wait", "task group"])
@pytest.mark.parametrize("ending", ["cancel", "error"])
async def test_every_branch_cleans_up(app, launch, join, ending):
    released = []

    async def branch(ctx, name):
        try:
            await ctx.ask(name, "?")
            raise TaskError("No.")
        finally:
            await asyncio.sleep(0.001)
            await asyncio.gather(ctx.step(f"release {name}", released.append, name))

    @app.task
    async def job(ctx):
        if join == "task group":
            async with asyncio.TaskGroup() as group:
                for name in "abc":
                    group.create_task(branch(ctx, name))
        tasks = [asyncio.create_task(branch(ctx, name)) for name in "abc"]
        if join == "wait":
            await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        await asyncio.gather(*tasks)

    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    await (caller.cancel(key) if ending == "cancel" else caller.answer(key, "b", ""))
    await caller.reaches(key, State.CANCELED if ending == "cancel" else State.FAILED)
    assert sorted(released) == ["a", "b", "c"]


async def test_cleanup_may_be_an_action_and_goes_on_after_a_timeout_of_its_own(app, launch):
    bank = Bank()

    async def tidy(ctx):
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(ctx.step("hangs", Gate())), 0.01)
        with suppress(TimeoutError):
            async with asyncio.timeout(0.01):
                await ctx.step("hangs too", Gate())
        await ctx.action("fee", bank.pay, 1)

    @app.task
    async def job(ctx):
        try:
            await ctx.ask("q", "?")
        finally:
            await tidy(ctx)

    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    await caller.cancel(key)
    await caller.reaches(key, State.CANCELED)
    assert bank.log == [1]


async def test_a_function_that_swallows_the_cancel_does_no_more_work(app, launch):
    bank = Bank()

    @app.task
    async def job(ctx):
        with suppress(BaseException):
            await ctx.ask("q", "?")
        for round in range(1000):
            with suppress(BaseException):
                await ctx.action(f"pay-{round}", bank.pay, 5)

    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    await caller.cancel(key)
    await caller.reaches(key, State.CANCELED)
    assert not bank.log


@pytest.mark.parametrize(
    ("cleanup", "says"),
    [
        (lambda ctx: ctx.action("a", print, approval=Approval("?")), "no input"),
        (lambda ctx: ctx.step("s", int, "x"), "ValueError"),
        (lambda ctx: ctx.ask("2", "?"), "no input"),
    ],
)
async def test_cleanup_that_fails_is_reported_and_the_task_is_canceled_all_the_same(app, launch, caplog, cleanup, says):
    @app.task
    async def job(ctx):
        try:
            await ctx.ask("q", "?")
        finally:
            await cleanup(ctx)

    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    await caller.cancel(key)
    assert says in await caller.problem(key, State.CANCELED)
    await caller.stop()
    assert "Its cleanup failed" in caplog.text


async def test_a_parked_task_with_nothing_to_clean_up_is_canceled_without_a_worker(app, launch):
    @app.task
    async def job(ctx):
        await asyncio.gather(ctx.ask("q", "?"), ctx.sleep("nap", 60))

    caller = await launch(app, worker=False)
    key = await caller.start()
    await caller.supervisor.run(key)
    await caller.cancel(key)
    assert (await caller.get(key)).status.state == State.CANCELED


async def test_a_task_is_neither_cleaned_up_nor_canceled_while_a_steps_thread_works(app, launch):
    gate, cut_off, log = ThreadGate(), Gate(), []

    async def work():
        try:
            await asyncio.to_thread(lambda: log.append(gate()))
        finally:
            cut_off.reached.set()

    @app.task
    async def job(ctx):
        try:
            await ctx.step("work", work)
        finally:
            await ctx.step("release", log.append, "released")

    @app.task
    async def probe(ctx):
        await ctx.step("s", int)

    caller = await launch(app)
    key = await caller.start("job")
    await asyncio.to_thread(gate.reached.wait)
    await caller.cancel(key)
    await cut_off.reached.wait()
    await caller.run("probe")  # which gives the engine time to do anything that it was about to
    assert (await caller.get(key)).status.state == State.RUNNING
    gate.opened.set()
    await caller.reaches(key, State.CANCELED)
    assert log == ["thread done", "released"]


async def test_an_action_or_a_step_that_is_started_and_never_awaited_still_runs(app, launch):
    bank, log, left = Bank(), [], []

    @app.task
    async def job(ctx):
        left.append(asyncio.create_task(ctx.action("pay", bank.pay, 5)))
        left.append(asyncio.create_task(ctx.step("tell", log.append, "told")))
        return "done"

    assert (await (await launch(app)).run(), bank.log, log) == ("done", [5], ["told"])


@pytest.mark.parametrize(
    ("approval", "says"), [(Approval("Pay?"), "'pay' waited for its approval. Await it"), (None, "It bounced")]
)
async def test_a_forgotten_action_that_cannot_be_done_fails_the_task(app, launch, approval, says):
    bank, left = Bank(ActionFailed("It bounced")), []

    @app.task
    async def job(ctx):
        left.append(asyncio.create_task(ctx.action("pay", bank.pay, 5, approval=approval)))

    caller = await launch(app)
    assert says in await caller.problem(await caller.start(), State.FAILED)


async def test_the_loser_of_a_race_is_cancelled_when_the_function_returns(app, launch, caplog):
    @app.task
    async def job(ctx):
        racers = [asyncio.create_task(ctx.step("slow", Gate())), asyncio.create_task(ctx.step("quick", int))]
        await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        return "done"

    assert await (await launch(app)).run() == "done"
    assert "without awaiting its step 'slow'" in caplog.text


@pytest.mark.parametrize("ending", ["cancel", "return"])
async def test_a_branch_that_has_made_no_call_yet_cleans_up_and_outlives_no_run(app, launch, ending):
    log, branches = [], []

    @app.task
    async def job(ctx):
        async def hold():
            try:
                await asyncio.sleep(3600)
            finally:
                await ctx.step("release", log.append, "released")

        branches.append(asyncio.create_task(hold()))
        await ctx.ask("q", "?")

    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    await (caller.cancel(key) if ending == "cancel" else caller.answer(key, "q", ""))
    await caller.until(key, lambda status: status.state.is_terminal)
    assert (log, [it.done() for it in branches]) == (["released"], [True, True])


async def test_a_branch_that_is_left_on_its_way_to_an_action_fails_the_task(app, launch):
    bank, left = Bank(), []

    @app.task
    async def job(ctx):
        async def later():
            await asyncio.sleep(5)
            await ctx.action("pay", bank.pay, 5)

        left.append(asyncio.create_task(later()))

    caller = await launch(app)
    assert "before its branch 'later' came to its action" in await caller.problem(await caller.start(), State.FAILED)


@pytest.mark.parametrize("ending", ["cancel", "return"])
async def test_the_cleanup_deep_in_a_branch_that_is_left_behind_is_not_cut_short(app, launch, ending):
    released, left = [], []

    async def leaf(ctx, name):
        try:
            await ctx.receive(name)
        finally:
            await asyncio.sleep(0.001)
            await ctx.step(f"release {name}", released.append, name)

    async def parent(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(leaf(ctx, "a"))
            group.create_task(asyncio.wait_for(leaf(ctx, "b"), 3600))

    @app.task
    async def job(ctx):
        left.append(asyncio.create_task(parent(ctx)))
        await ctx.ask("q", "?")

    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    await (caller.cancel(key) if ending == "cancel" else caller.answer(key, "q", ""))
    await caller.until(key, lambda status: status.state.is_terminal)
    assert sorted(released) == ["a", "b"]


async def test_what_a_branch_that_is_left_behind_raises_after_its_action_does_not_fail_the_task(app, launch):
    bank, left = Bank(), []

    @app.task
    async def job(ctx):
        async def branch():
            await ctx.action("pay", bank.pay, 5)
            raise LookupError

        left.append(asyncio.create_task(branch()))
        return "done"

    assert (await (await launch(app)).run(), bank.log) == ("done", [5])
