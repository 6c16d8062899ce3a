"""What a step may do to the process, what a shutdown may do to a step, and when a step is tried again."""

import asyncio
import gc
import sys
import threading
import weakref
from contextlib import suppress
from email.utils import formatdate

import anyio
import httpx2
import pytest

from durabridge import Retry, RetryAfter, State, StepFailed
from durabridge.engine.runs.function import Function
from durabridge.engine.runs.ledger import Ledger
from durabridge.engine.runs.run import Run
from tests.engine.reruns import replayed
from tests.support import Gate, ThreadGate, eventually


class SoldOut(Exception):
    def __init__(self, *, item):
        super().__init__(f"No more {item}")
        self.item = item


@pytest.mark.parametrize("catching", [SoldOut, StepFailed])
async def test_an_error_is_caught_by_either_class_and_looks_the_same_on_replay(app, launch, catching):
    seen = []

    def order():
        raise SoldOut(item="tea") from KeyError("stock")

    @app.task
    async def job(ctx):
        try:
            await ctx.step("order", order)
        except catching as error:
            seen.append((str(error), error.item, isinstance(error.__cause__, SoldOut), error.__cause__.__cause__.args))
        await ctx.ask("again", "Again?")

    caller = await launch(app)
    await caller.result(await replayed(caller))
    assert seen == [("No more tea", "tea", True, ("stock",))] * 2


async def leave(error=SystemExit):
    raise error


async def in_task_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(leave())


async def in_anyio_group():
    async with anyio.create_task_group() as group:
        group.start_soon(leave)


async def cancels_itself():
    asyncio.current_task().cancel()
    await Gate()()


@pytest.mark.parametrize("where", ["step", "function"])
@pytest.mark.parametrize(
    "misdeed",
    [
        lambda: asyncio.gather(leave()),
        lambda: asyncio.gather(leave(KeyboardInterrupt)),
        lambda: asyncio.gather(leave(asyncio.CancelledError)),
        lambda: asyncio.to_thread(sys.exit, 2),
        in_task_group,
        in_anyio_group,
        cancels_itself,
    ],
)
async def test_nothing_that_a_task_does_stops_the_process(app, launch, caplog, where, misdeed):
    async def work():
        await misdeed()

    @app.task
    async def job(ctx):
        await (ctx.step("s", work) if where == "step" else work())

    caller = await launch(app)
    assert (await caller.reaches(await caller.start(), State.FAILED)).status.internal


async def swallow_own_cancel():
    """As some libraries do, which leaves the task's count of cancels above zero."""
    with suppress(asyncio.CancelledError):
        await cancels_itself()
    return "done"


async def test_a_steps_own_cancel_is_not_taken_for_the_engines(app, launch):
    gate, results = Gate(), []

    async def hang():
        await swallow_own_cancel()
        await gate()

    @app.task
    async def job(ctx):
        results.append(await ctx.step("returns", swallow_own_cancel))
        await ctx.step("hangs", hang)

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    await caller.supervisor.cancel(key)
    await caller.reaches(key, State.CANCELED)
    assert results == ["done"]


async def test_a_step_cannot_undo_its_timeout(app, launch):
    async def stubborn():
        with suppress(asyncio.CancelledError):
            await Gate()()
        asyncio.current_task().uncancel()
        return "late"

    @app.task
    async def job(ctx):
        try:
            return await ctx.step("s", stubborn, timeout=0.01)
        except TimeoutError:
            return "timed out"

    caller = await launch(app)
    assert await caller.result(await caller.start()) == "timed out"


async def test_what_a_step_was_given_is_freed_without_the_garbage_collector(app, launch):
    class Large:
        pass

    async def work(large):
        pass

    given = weakref.WeakSet()

    @app.task
    async def job(ctx):
        for index in range(10):
            given.add(large := Large())
            await ctx.step(f"s{index}", work, large)
        return len(given)

    caller = await launch(app)
    gc.disable()
    try:
        assert await caller.result(await caller.start()) <= 2
    finally:
        gc.enable()


@pytest.mark.parametrize("has_step", [False, True])
async def test_a_finished_run_is_freed_without_the_garbage_collector(app, launch, has_step):
    def runs():
        return sum(type(it) in (Run, Function, Ledger) for it in gc.get_objects())

    @app.task
    async def job(ctx):
        await ctx.write("Hello")
        return await ctx.step("s", lambda: "done") if has_step else "done"

    caller = await launch(app)
    gc.collect()
    before = runs()
    gc.disable()
    try:
        assert await caller.result(await caller.start()) == "done"
        await eventually(lambda: runs() <= before)
    finally:
        gc.enable()


async def test_an_error_during_a_shutdown_is_not_the_steps_outcome(make_app, launch):
    app, gate, tries = make_app(shutdown_seconds=30), Gate(), []

    async def work():
        tries.append(1)
        if len(tries) == 1:
            await gate()
            raise ConnectionError("The pool is closed.")
        return "done"

    @app.task
    async def job(ctx):
        return await ctx.step("s", work)

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    stopping = asyncio.create_task(caller.stop())
    await eventually(lambda: caller.supervisor.runner.is_closing)
    gate.open()
    await stopping
    assert await (await launch(app)).result(key) == "done"


@pytest.mark.parametrize("kind", ["step", "action"])
async def test_the_wait_for_a_thread_is_not_part_of_the_timeout(make_app, launch, kind):
    app, gate = make_app(step_threads=1), ThreadGate()

    @app.task
    async def job(ctx):
        async def free_the_thread():
            await asyncio.sleep(0.6)  # timers fire in order, so by now the timeout would have
            gate.opened.set()

        queued = getattr(ctx, kind)("queued", str, "ran", timeout=0.5)
        return (await asyncio.gather(ctx.step("hog", gate), queued, ctx.step("free", free_the_thread)))[1]

    assert await (await launch(app)).run() == "ran"


async def test_a_sync_step_writes_reports_and_attaches(app, launch):
    gate = ThreadGate()

    def work(ctx):
        ctx.write("from ")
        ctx.progress("Halfway")
        gate()
        ctx.attach("notes.txt", "notes")
        asyncio.run(ctx.write(threading.current_thread().name.partition("_")[0]))

    @app.task
    async def job(ctx):
        await ctx.step("s", work, ctx)
        await ctx.ask("again", "Again?")

    caller = await launch(app)
    key = await caller.start()
    await caller.streamed(key, "from ")
    await caller.until(key, lambda status: status.text == "Halfway")
    gate.opened.set()
    await caller.answer_later(key, "again")
    assert (await caller.result(key), await caller.download(key, "notes.txt")) == ("from durabridge-step", b"notes")


def refusal(header):
    request = httpx2.Request("GET", "http://api.test")
    return httpx2.HTTPStatusError(
        "429", request=request, response=httpx2.Response(429, headers={"Retry-After": header})
    )


def wrapped(error):
    outer = RuntimeError("The model is busy.")
    outer.__cause__ = error
    return outer


@pytest.mark.parametrize(
    ("make_error", "retry", "pause"),
    [
        (lambda now: refusal("5"), Retry(), 5),
        (lambda now: refusal("900"), Retry(max_delay=60), 900),
        (lambda now: refusal(formatdate(now + 120, usegmt=True)), Retry(), 120),
        (lambda now: wrapped(refusal("7")), Retry(), 7),
        (lambda now: refusal("2"), Retry(delay=30), 30),
        *((lambda now, it=it: refusal(it), Retry(), 1) for it in ("soon", "-3", "nan", "")),
        (lambda now: refusal("1e99"), Retry(), 86_400),
        (lambda now: RetryAfter(42), None, 42),
        (lambda now: RetryAfter(2), Retry(delay=30, on=KeyError), 2),
        (lambda now: refusal("5"), Retry(on=lambda error: error.response.status_code == 429), 5),
        (lambda now: refusal("5"), Retry(on=lambda error: error.response.status_code >= 500), None),
        (lambda now: refusal("5"), Retry(on=lambda error: error.no_such_thing), None),
        (lambda now: refusal("5"), None, None),
    ],
)
@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
async def test_the_pause_before_a_retry(app, launch, clock, make_error, retry, pause):
    async def call():
        raise make_error(clock.time)

    @app.task
    async def job(ctx):
        await ctx.step("s", call, retry=retry)

    caller = await launch(app)
    key = await caller.start()
    await caller.reaches(key, State.SLEEPING if pause else State.FAILED)
    if pause:
        assert (await caller.store.get(key)).due_at - clock.time == pytest.approx(pause, abs=0.1)


@pytest.mark.parametrize("on", ["KeyError", [KeyError], int, KeyError()])
def test_what_is_no_filter_of_errors_is_refused_at_once(on):
    with pytest.raises(TypeError, match="exception class"):
        Retry(on=on)
