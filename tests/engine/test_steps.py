"""`ctx.step` and `ctx.map`."""

import asyncio
import datetime
import json
import math
import sys
import threading
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import pytest
from pydantic import BaseModel, Field, SecretStr

from durabridge import Approval, Rejected, Retry, State, StepFailed, TaskError
from tests.engine.reruns import replayed
from tests.support import Gate


class Order(BaseModel):
    total: Decimal = Field(serialization_alias="sum")
    placed: datetime.date


async def test_a_recorded_step_does_not_run_again(app, launch):
    ran = Counter()

    async def by_coroutine(n):
        ran["async"] += 1
        return n + 1

    def by_thread(n, *, times):
        ran[threading.current_thread().name.split("_")[0]] += 1
        return n * times

    @app.task
    async def job(ctx):
        a = await ctx.step("a", by_coroutine, 1)
        b = await ctx.step("b", partial(by_thread, times=10), a)
        c = await ctx.step("c", lambda: by_coroutine(b))
        await ctx.ask("again", "Again?")
        return c

    caller = await launch(app)
    assert await caller.result(await replayed(caller)) == 21
    assert ran == {"async": 2, "durabridge-step": 1}


@pytest.mark.parametrize(
    ("returns", "value", "expected"),
    [
        (Order, Order(total="1.10", placed="2026-01-02"), Order(total="1.10", placed="2026-01-02")),
        (list[Order], [{"total": 3, "placed": "2026-01-02"}], [Order(total=3, placed="2026-01-02")]),
        (bytes, b"\xff\x00", b"\xff\x00"),
        (int, 2**80 + 1, 2**80 + 1),
        (float, math.inf, math.inf),
        (dict[int, tuple[int, int]], {1: (2, 3)}, {1: (2, 3)}),
        (None, None, None),
        ("unannotated", {1: (2, math.inf)}, {1: [2, math.inf]}),
    ],
)
async def test_the_first_run_gets_what_a_replay_gets(app, launch, returns, value, expected):
    seen = []

    def produce():
        return value

    if returns != "unannotated":
        produce.__annotations__["return"] = returns

    @app.task
    async def job(ctx):
        seen.append(await ctx.step("s", produce))
        await ctx.ask("again", "Again?")

    caller = await launch(app)
    await caller.result(await replayed(caller))
    assert seen == [expected, expected]


async def test_a_failure_is_recorded_and_raised_alike_on_replay(app, launch):
    seen, ran = [], []

    def explode():
        ran.append(1)
        raise KeyError("secret")

    @app.task
    async def job(ctx):
        try:
            await ctx.step("s", explode)
        except StepFailed as error:
            seen.append((isinstance(error, KeyError), error.step, error.error_type, error.message))
        await ctx.ask("again", "Again?")

    caller = await launch(app)
    await caller.result(await replayed(caller))
    assert seen == [(True, "s", "KeyError", "'secret'")] * 2
    assert len(ran) == 1


@pytest.mark.parametrize("where", ["function", "step", "task group"])
@pytest.mark.parametrize(
    ("error", "state", "text"),
    [
        (TaskError("Nothing to refund."), State.FAILED, "Nothing to refund."),
        (Rejected("Not my job."), State.REJECTED, "Not my job."),
        (RuntimeError("secret \udcff"), State.FAILED, "Internal error"),
    ],
)
async def test_only_a_task_error_is_public(app, launch, where, error, state, text):
    async def fail():
        raise error

    @app.task
    async def job(ctx):
        if where == "task group":
            async with asyncio.TaskGroup() as group:
                group.create_task(ctx.step("s", fail))
        await (ctx.step("s", fail) if where == "step" else fail())

    caller = await launch(app)
    key = await caller.start()
    assert (await caller.reaches(key, state)).status.text == text
    assert "secret" not in repr(await caller.events(key))
    assert ("secret" in (await caller.supervisor.problem(key) or "")) == (text == "Internal error")


@pytest.mark.parametrize("how", ["exit", "exit in step", "cancelled", "cancelled in step"])
async def test_what_is_not_an_exception_fails_the_task_and_spares_the_worker(app, launch, how):
    async def leave():
        if how.startswith("exit"):
            sys.exit(3)
        raise asyncio.CancelledError

    @app.task
    async def job(ctx):
        await (ctx.step("s", leave) if how.endswith("step") else leave())

    caller = await launch(app)
    assert (await caller.reaches(await caller.start(), State.FAILED)).status.internal


async def test_retries_wait_on_durable_timers(app, launch, clock):
    tries = []

    def flaky():
        tries.append(clock.time)
        if len(tries) < 3:
            raise ConnectionError
        return "up"

    @app.task
    async def job(ctx):
        return await ctx.step("s", flaky, retry=Retry(attempts=3, delay=100, backoff=2))

    caller = await launch(app)
    key = await caller.start()
    for pause in (100, 200):
        await caller.reaches(key, State.SLEEPING)
        await caller.stop()
        caller = await launch(app, worker=False)
        clock.advance(pause - 1)
        assert not await caller.supervisor.run(key)
        clock.advance(1)
        assert await caller.supervisor.run(key)
    assert await caller.result(key) == "up"


@pytest.mark.parametrize(("error", "tries"), [(ConnectionError(), 4), (KeyError(), 1), (TaskError("No."), 1)])
async def test_a_retry_policy_says_what_is_retried_and_how_often(app, launch, error, tries):
    ran = []

    def fail():
        ran.append(1)
        raise error

    @app.task
    async def job(ctx):
        await ctx.step("s", fail, retry=Retry(attempts=4, delay=0, on=(ConnectionError, TaskError)))

    caller = await launch(app)
    await caller.reaches(await caller.start(), State.FAILED)
    assert len(ran) == tries


async def test_a_step_that_times_out_fails(app, launch):
    @app.task
    async def job(ctx):
        try:
            await ctx.step("s", Gate(), timeout=0.01)
        except StepFailed as error:
            return f"{error.error_type}: {error.message}"

    assert await (await launch(app)).run() == "TimeoutError: It took longer than its timeout of 0.01 s."


async def test_a_thread_that_timed_out_is_not_retried_until_it_returns(app, launch):
    log = []
    loop = asyncio.get_running_loop()

    def slow():
        log.append("in")
        # Timers fire in order, so by this one the step's own has.
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0.3), loop).result()
        log.append("out")

    @app.task
    async def job(ctx):
        await ctx.step("s", slow, timeout=0.2, retry=Retry(attempts=2, delay=0))

    caller = await launch(app)
    await caller.reaches(await caller.start(), State.FAILED)
    assert log == ["in", "out", "in", "out"]


def misuses():
    async def noop(*args):
        pass

    def wrong() -> int:
        return "many"

    def secret():
        return SecretStr("hunter2")

    def unstorable() -> threading.Thread:
        raise AssertionError("it must not run")

    async def twice(ctx):
        for _ in range(2):
            await ctx.step("s", noop)

    async def attached_twice(ctx):
        for i in range(2):
            await ctx.step(f"s{i}", ctx.attach, "a.txt", "text")

    class Ratio(BaseModel):
        value: float | None

    yield (lambda ctx: ctx.step("s", lambda: b"raw")), "Annotate the return type"
    yield (lambda ctx: ctx.attach("a", "x", media_type=("text/csv", None))), "Expected text"
    yield (lambda ctx: ctx.action("a", lambda: 1)), "lambda hides its arguments"
    yield (lambda ctx: ctx.action("a", partial(lambda n: n, 1))), "lambda hides its arguments"
    yield (lambda ctx: ctx.action("a", noop, undo=wrong)), "undo must take one argument"
    yield (lambda ctx: ctx.action("a", noop, 1, reconcile=wrong)), "reconcile must take the arguments"
    yield (lambda ctx: ctx.action("a", noop, aproval=None)), "no option 'aproval'"
    yield (lambda ctx: ctx.action("a", noop, approval=Approval("?", approvers=[]))), "one or more actor ids"
    yield (lambda ctx: ctx.action("a", noop, approval=Approval("?", approvers="bob"))), "one or more actor ids"
    yield (lambda ctx: ctx.action("a", noop, approval=Approval("?", approvers=["ann"]))), "may not approve"
    yield (lambda ctx: ctx.attach("a", Ratio(value=math.inf))), "no NaN or infinity"
    yield twice, "add the index"
    yield attached_twice, "attached twice"
    yield (lambda ctx: ctx.step("s", noop())), "not a call"
    yield (lambda ctx: ctx.step("s", noop, retry=3)), "takes a Retry"
    yield (lambda ctx: ctx.step(1, noop)), "must be text"
    yield (lambda ctx: ctx.step("s", ctx.step, "inner", noop)), "inside step 's'"
    yield (lambda ctx: ctx.step("s", wrong)), "does not fit the return annotation"
    yield (lambda ctx: ctx.step("s", object)), "Unable to serialize"
    yield (lambda ctx: ctx.step("s", secret)), "asterisks"
    yield (lambda ctx: ctx.step("s", unstorable)), "cannot be stored as JSON"
    yield (lambda ctx: ctx.map("s", noop, {1, 2})), "sorted(items)"
    yield (lambda ctx: ctx.sleep("s", math.nan)), "number of seconds"
    yield (lambda ctx: ctx.write(5)), "Expected text"
    yield (lambda ctx: ctx.attach("reply", "x")), "cannot be named"


@pytest.mark.parametrize(("misuse", "advice"), list(misuses()))
async def test_a_misuse_tells_the_developer_what_to_change(app, launch, misuse, advice):
    @app.task
    async def job(ctx):
        await misuse(ctx)

    caller = await launch(app)
    key = await caller.start()
    await caller.reaches(key, State.FAILED)
    assert advice in await caller.supervisor.problem(key)


@pytest.mark.parametrize(
    ("limit", "work"),
    [
        ("max_steps", lambda ctx: ctx.map("s", str, range(11))),
        ("max_result_bytes", lambda ctx: ctx.step("s", lambda: "x" * 11)),
        ("max_result_bytes", lambda ctx: asyncio.sleep(0, "x" * 11)),
        ("max_result_bytes", lambda ctx: ctx.write("x" * 11)),
        ("max_json_depth", lambda ctx: ctx.attach("deep", json.loads("[" * 11 + "]" * 11))),
        ("max_file_bytes", lambda ctx: ctx.attach("f", bytes(11))),
    ],
)
async def test_a_limit_fails_the_task_by_name(make_app, launch, limit, work):
    app = make_app(**{limit: 10})

    @app.task
    async def job(ctx):
        return await work(ctx)

    caller = await launch(app)
    assert f"limit of 10 ({limit})" in (await caller.reaches(await caller.start(), State.FAILED)).status.text


async def test_other_arguments_on_replay_block_the_task_until_it_is_resumed(app, launch, caplog):
    amount = 10

    @app.task
    async def job(ctx):
        paid = await ctx.step("pay", abs, amount)
        await ctx.ask("again", "Again?")
        return paid

    caller = await launch(app)
    key = await caller.start()
    await caller.asked(key, "again")
    amount = 99
    await caller.answer(key, "again", "yes")
    assert (await caller.reaches(key, State.BLOCKED)).status.text == "Waiting for an operator."
    assert "ctx.step('pay') was recorded with other arguments" in await caller.supervisor.problem(key)
    amount = 10
    await app.resume(key)
    assert await caller.result(key) == 10
    assert f"Task {key} (job) is blocked" in caplog.text


async def test_arguments_that_are_not_data_may_differ_on_replay(make_app, launch):
    @dataclass
    class Shared:
        calls: int = 0

    @asynccontextmanager
    async def lifespan():
        yield Shared()

    app = make_app(lifespan=lifespan)

    def use(state, lock, rows):
        state.calls += 1
        return list(rows)

    @app.task
    async def job(ctx):
        rows = await ctx.step("s", use, ctx.state, threading.Lock(), (n for n in (1, 2)))
        await ctx.ask("again", "Again?")
        return [rows, ctx.state.calls]

    caller = await launch(app)
    assert await caller.result(await replayed(caller)) == [[1, 2], 1]


async def test_map_keeps_the_order_and_the_bound(app, launch):
    running, peak, ran = set(), [], []
    full = asyncio.Event()

    async def square(n: int) -> int:
        running.add(n)
        peak.append(len(running))
        if len(running) == 4:
            full.set()
        await full.wait()
        for _ in range(20 - n):
            await asyncio.sleep(0)
        running.remove(n)
        ran.append(n)
        return n * n

    @app.task
    async def job(ctx):
        squares = await ctx.map("square", square, range(20), concurrency=4)
        await ctx.ask("again", "Again?")
        return [squares, await ctx.map("none", square, [])]

    caller = await launch(app)
    assert await caller.result(await replayed(caller)) == [[n * n for n in range(20)], []]
    assert max(peak) == 4
    assert sorted(ran) == list(range(20)) != ran


async def test_map_stops_at_a_failure_and_a_replay_starts_nothing_more(app, launch):
    ran, errors = [], []

    async def check(n):
        ran.append(n)
        if n in (4, 5):
            raise ValueError(n)

    @app.task
    async def job(ctx):
        try:
            await ctx.map("check", check, range(100), concurrency=3)
        except StepFailed as error:
            errors.append((error.step, len(ran)))
        await ctx.ask("again", "Again?")

    caller = await launch(app)
    await caller.result(await replayed(caller))
    assert errors == [("check[4]", len(ran))] * 2
    assert len(ran) < 10


async def test_a_task_group_inside_a_step_fails_like_any_other_code(app, launch):
    tries = []

    async def fail():
        raise ConnectionError

    async def fan_out():
        tries.append(1)
        async with asyncio.TaskGroup() as group:
            group.create_task(fail() if len(tries) < 3 else asyncio.sleep(0))
            await asyncio.sleep(0 if len(tries) == 3 else 60)
        return len(tries)

    @app.task
    async def job(ctx):
        return await ctx.step("s", fan_out, retry=Retry(delay=0))

    assert await (await launch(app)).run() == 3


async def test_a_map_can_go_on_past_failures_and_report_its_progress(app, launch):
    def invert(number: int) -> float:
        return 1 / number

    @app.task
    async def batch(ctx):
        results = await ctx.map(
            "invert", invert, [1, 0, 2], concurrency=1, progress="{done}/{total}", return_exceptions=True
        )
        await ctx.ask("more", "More?")
        return [getattr(it, "error_type", it) for it in results]

    caller = await launch(app)
    key = await caller.start()
    assert (await caller.asked(key, "more")).status.text == "3/3"
    await caller.answer(key, "more", "no")
    assert await caller.result(key) == [1, "ZeroDivisionError", 0.5]
