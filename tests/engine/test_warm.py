"""A task with a long history waits in memory for a while, and nothing but its speed depends on that."""

import asyncio
import gc

import pytest

from durabridge import Admission, State
from durabridge.engine.values import digests
from durabridge.engine.workers.execution import WORTH_KEEPING
from tests.engine.reruns import twin
from tests.support import ANN, Gate, Outage, eventually, said


def chatting(app):
    """Returns how often the function has begun, and how often it has been left."""
    log = []

    @app.task
    async def chat(ctx):
        log.append("began")
        try:
            await ctx.map("warm-up", abs, range(WORTH_KEEPING))
            return [await ctx.ask(f"q{turn}", "?") for turn in range(3)]
        finally:
            log.append("left")
            await ctx.step("tidy", log.append, "tidied")

    return log


async def test_it_is_not_replayed_and_takes_neither_a_lease_nor_a_slot(make_app, launch):
    app = make_app(concurrency=1)
    log = chatting(app)
    caller = await launch(app)
    keys = [await caller.start(), await caller.start()]
    for turn in range(3):
        for key in keys:
            await caller.answer_later(key, f"q{turn}", f"{turn}")
    assert [await caller.result(key) for key in keys] == [["0", "1", "2"]] * 2
    assert log.count("began") == 2


@pytest.mark.parametrize("limit", [{"warm_seconds": 0.01}, {"max_warm_tasks": 1}, {"max_warm_tasks": 0}])
async def test_it_is_dropped_at_either_limit_and_then_replayed(make_app, launch, limit):
    app = make_app(**limit)
    log = chatting(app)
    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    await caller.parked(await caller.start())
    await eventually(lambda: "left" in log)
    assert "tidied" not in log
    for turn in range(3):
        await caller.answer_later(key, f"q{turn}", f"{turn}")
    assert await caller.result(key) == ["0", "1", "2"]


async def test_a_copy_is_not_used_once_another_worker_has_had_the_task(make_app, app, launch):
    log = chatting(app)
    first, second = await launch(app, worker=False), await launch(twin(make_app, app), worker=False)
    key = await first.start()
    await first.supervisor.run(key)
    for turn, caller in enumerate((second, first, first)):
        await caller.answer(key, f"q{turn}", f"{turn}")
        assert await caller.supervisor.run(key)
    assert (await first.result(key), log.count("began"), log.count("tidied")) == (["0", "1", "2"], 3, 1)


async def test_it_cleans_up_when_it_is_cancelled_and_not_at_a_shutdown(app, launch):
    log = chatting(app)
    caller = await launch(app)
    keys = [await caller.start(), await caller.start()]
    for key in keys:
        await caller.parked(key)
    await caller.cancel(keys[0])
    await caller.reaches(keys[0], State.CANCELED)
    await caller.stop()
    assert log == ["began", "began", "left", "tidied", "left"]


async def test_a_branch_that_it_does_not_await_wakes_it(app, launch):
    gate, left = Gate(), []

    async def submit(ctx):
        await gate()  # a lock or a queue, for all that the engine can tell
        await ctx.step("submit", app.send, ctx.key, "done", "called back")

    @app.task
    async def job(ctx):
        await ctx.map("warm-up", abs, range(WORTH_KEEPING))
        left.append(asyncio.create_task(submit(ctx)))
        return await ctx.receive("done")

    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    gate.open()
    assert await caller.result(key) == "called back"


async def test_a_transcript_is_not_written_out_anew_for_every_step(app, launch, monkeypatch):
    written = []
    monkeypatch.setattr(digests, "to_json", lambda it, write=digests.to_json: written.append(it) or write(it))

    @app.task
    async def job(ctx):
        transcript = []
        for turn in range(200):
            transcript.append({"text": f"turn {turn}"})
            await ctx.step(f"model-{turn}", len, [{"text": "system"}, *transcript])

    await (await launch(app)).run()
    assert 0 < written.count("turn 40") <= digests.STRETCH


async def test_results_that_the_function_has_dropped_are_not_kept(app, launch):
    gate = Gate()

    @app.task
    async def job(ctx):
        for number in range(5):
            await ctx.step(f"s{number}", lambda: "x" * 100_000)
        await ctx.ask("again", "Again?")
        await ctx.step("hold", gate)

    caller = await launch(app)
    key = await caller.start()
    await caller.answer_later(key, "again")
    await gate.reached.wait()
    gc.collect()
    records = [
        it for it in gc.get_objects() if type(it).__name__ == "Call" and len(getattr(it, "value", "") or "") > 99_999
    ]
    assert not records


async def test_a_wide_function_lets_other_work_in(app, launch, monkeypatch):
    monkeypatch.setattr("durabridge.engine.runs.pump.SLICE_SECONDS", 0)
    order, loop = [], asyncio.get_running_loop()

    async def branch(number):
        order.append(number)
        if number == 0:
            loop.call_soon_threadsafe(order.append, "other work")

    @app.task
    async def job(ctx):
        await asyncio.gather(*map(branch, range(100)))

    await (await launch(app)).run()
    assert order == [0, "other work", *range(1, 100)]


async def test_a_conversation_is_remembered_beyond_its_last_turn(app, launch):
    @app.task
    async def chat(ctx, text: str):
        await ctx.step("note", str.upper, text)
        return [await ctx.earlier("note"), len(await ctx.history())]

    caller = await launch(app)
    for text in "abcd":
        result = await caller.result(
            (await caller.gateway.start(ANN, Admission("chat", {"text": text}, said(text), "c"))).key
        )
    assert result == [["A", "B", "C"], 6]


async def test_it_is_not_kept_while_it_holds_a_lock_that_others_may_need(app, launch):
    limit = asyncio.Semaphore(1)

    @app.task
    async def job(ctx):
        async with limit:
            await ctx.map("warm-up", abs, range(WORTH_KEEPING))
            await ctx.ask("q", "?")

    caller = await launch(app)
    for _ in range(2):
        await caller.asked(await caller.start(), "q")


async def test_it_is_dropped_if_it_has_work_and_cannot_be_claimed(app, launch):
    gate, left = Gate(), []

    @app.task
    async def job(ctx):
        await ctx.map("warm-up", abs, range(WORTH_KEEPING))
        left.append(asyncio.ensure_future(gate()))
        left[-1].add_done_callback(lambda _: left.append(asyncio.create_task(ctx.step("more", int))))
        await ctx.ask("q", "?")

    caller = await launch(app)
    await caller.parked(await caller.start())
    outage = Outage(caller.store, ("commit",))
    gate.open()
    await eventually(lambda: outage.failures and not caller.supervisor.runner.started)
    outage.end()
    assert (outage.failures, len(caller.supervisor.runner.warm)) == (1, 0)
