"""Leases, takeovers, outages, cancels, timeouts, versions and shutdown."""

import asyncio
import contextvars
import threading
from collections import Counter

import pytest

from durabridge import Admission, DataPart, Message, State, TextPart, Unavailable
from durabridge.contract import Chunk
from durabridge.engine.task.header import read_header
from tests.engine.reruns import twin
from tests.support import ANN, PATIENCE, Gate, Outage, ThreadGate, eventually, said


async def test_hundreds_of_tasks_run_at_once_by_default(app, launch):
    coroutines, threads = asyncio.Barrier(300), threading.Barrier(200)

    @app.task
    async def job(ctx, n: int):
        await ctx.step("meet", coroutines.wait)
        if n < 200:
            await ctx.step("meet in threads", threads.wait, PATIENCE)
        return n

    caller = await launch(app)
    keys = await asyncio.gather(*(caller.start(n=n) for n in range(300)))
    assert [await caller.result(key) for key in keys] == list(range(300))


async def test_concurrency_is_bounded(make_app, launch):
    app, gate = make_app(concurrency=2), Gate()

    @app.task
    async def job(ctx):
        await ctx.step("s", gate)

    caller = await launch(app)
    keys = [await caller.start() for _ in range(5)]
    await caller.reaches(keys[1], State.RUNNING)
    assert [(await caller.get(key)).status.state for key in keys] == ["running"] * 2 + ["queued"] * 3
    gate.open()
    for key in keys:
        await caller.result(key)


async def test_each_task_is_run_by_one_of_several_workers(make_app, app, launch):
    ran = Counter()

    @app.task
    async def job(ctx):
        await ctx.step("s", lambda: ran.update([ctx.key]))

    callers = [await launch(twin(make_app, app)) for _ in range(3)]
    keys = await asyncio.gather(*(callers[i % 3].start() for i in range(60)))
    for key in keys:
        await callers[0].result(key)
    assert ran == dict.fromkeys(keys, 1)


async def test_a_run_sees_no_context_variable_of_the_request(app, launch):
    variable = contextvars.ContextVar("request", default="clean")

    @app.task
    async def job(ctx):
        return variable.get()

    caller = await launch(app, worker=False)
    key = await caller.start()
    variable.set("leaked")
    await caller.supervisor.run(key)
    assert await caller.result(key) == "clean"


async def test_a_step_that_outlasts_three_leases_runs_once(make_app, launch, clock):
    app, gate, ran = make_app(lease_seconds=0.2), Gate(), []

    @app.task
    async def job(ctx):
        ran.append(1)
        await ctx.step("s", gate)

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    await launch(twin(make_app, app))

    async def renewed():
        return (await caller.store.get(key)).due_at > clock.time + 0.15

    for _ in range(6):
        clock.advance(0.1)
        await eventually(renewed)
    gate.open()
    await caller.result(key)
    assert ran == [1]


@pytest.mark.parametrize(("stall_seconds", "expected"), [(300, "renewed"), (0.001, "gave up")])
async def test_a_blocked_loop_keeps_its_lease_up_to_the_stall_limit(
    make_app, launch, monkeypatch, stall_seconds, expected
):
    app = make_app(lease_seconds=0.04, stall_seconds=stall_seconds)
    seen, ticks = [], threading.Semaphore(0)

    def note(what):
        seen.append(what)
        ticks.release()

    @app.task
    async def job(ctx):
        monkeypatch.setattr(caller.store, "renew", lambda *_: note("renewed"))
        monkeypatch.setattr("durabridge.engine.workers.leases.logger.error", lambda *_: note("gave up"))
        for _ in range(4):  # blocks the event loop
            assert ticks.acquire(timeout=PATIENCE)
        return seen[3]

    caller = await launch(app)
    assert await caller.run() == expected


async def test_a_worker_that_lost_its_lease_commits_nothing(make_app, app, launch, clock, monkeypatch, caplog):
    gates = [Gate(), Gate()]
    turns = iter(enumerate(gates))

    async def work():
        turn, gate = next(turns)
        await gate()
        return turn

    @app.task
    async def job(ctx):
        return await ctx.step("s", work)

    first = await launch(app, worker=False)
    monkeypatch.setattr(first.store, "renew", lambda *_: None)
    monkeypatch.setattr("durabridge.engine.runs.run.Run.hint", lambda *_: None)  # so it finds out only by writing
    key = await first.start()
    zombie = asyncio.create_task(first.supervisor.run(key))
    await gates[0].reached.wait()
    second = await launch(twin(make_app, app))
    clock.advance(11)
    await gates[1].reached.wait()
    gates[0].open()
    await zombie
    assert "no longer holds" in caplog.text
    assert not await second.store.records(key, "calls")
    gates[1].open()
    assert await second.result(key) == 1


async def test_a_store_outage_reaches_no_task_and_fails_none(app, launch):
    gate, ran, caught = Gate(), Counter(), []

    async def work(key):
        await gate()
        ran[key] += 1

    @app.task
    async def job(ctx):
        try:
            await ctx.step("s", work, ctx.key)
        except Exception as error:
            caught.append(error)

    caller = await launch(app)
    keys = await asyncio.gather(*(caller.start() for _ in range(20)))
    await gate.reached.wait()
    outage = Outage(caller.store, ("create", "commit", "get", "records", "queues"))
    gate.open()
    with pytest.raises(Unavailable):
        await caller.start()
    await eventually(lambda: outage.failures > 60)
    outage.end()
    for key in keys:
        await caller.result(key)
        assert (await read_header(caller.store, key)).fence == 1
    assert (ran, caught) == (dict.fromkeys(keys, 1), [])


async def test_a_commit_whose_reply_was_lost_is_not_applied_twice(app, launch, monkeypatch):
    ran = []

    async def work(ctx, word):
        ran.append(word)
        await ctx.write(word)
        await ctx.attach(word, [word])

    @app.task
    async def job(ctx):
        await ctx.step("a", work, ctx, "one")
        await ctx.sleep("nap", 0)
        await ctx.step("b", work, ctx, "two")

    caller = await launch(app)
    commit = caller.store.commit

    async def lose_reply(change):
        if await commit(change):
            raise Unavailable
        return False

    monkeypatch.setattr(caller.store, "commit", lose_reply)
    key = await caller.start()
    assert await caller.result(key) == "onetwo"
    assert ran == ["one", "two"]
    attached = [it.body.artifact.name for it in await caller.events(key) if isinstance(it.body, Chunk)]
    assert (attached.count("one"), attached.count("two")) == (1, 1)


async def test_leases_are_still_renewed_after_an_unexpected_error_in_the_store(make_app, launch, monkeypatch, caplog):
    app, gate, renewals = make_app(lease_seconds=0.02), Gate(), []

    @app.task
    async def job(ctx):
        await ctx.step("s", gate)

    caller = await launch(app)
    renew = caller.store.renew

    def fail_once(*arguments):
        renewals.append(arguments)
        if len(renewals) == 1:
            raise KeyError("odd")
        renew(*arguments)

    monkeypatch.setattr(caller.store, "renew", fail_once)
    await caller.start()
    await eventually(lambda: len(renewals) > 2)
    assert "failed to renew leases" in caplog.text


async def test_leases_get_time_to_be_renewed_after_an_outage(make_app, app, launch, clock):
    gate = Gate()

    @app.task
    async def job(ctx):
        await ctx.step("s", gate)

    holder = await launch(app)
    key = await holder.start()
    await gate.reached.wait()
    other = await launch(twin(make_app, app), worker=False)
    other.supervisor.runner.outages.note(Unavailable())
    clock.advance(11)
    assert not await other.supervisor.run(key)


async def test_a_cancel_stops_a_task_wherever_it_is(make_app, app, launch):
    gate, stopped = Gate(), []

    async def work():
        try:
            await gate()
        finally:
            await asyncio.sleep(0)
            stopped.append(1)

    @app.task
    async def job(ctx, how: str):
        await {"step": lambda: ctx.step("s", work), "ask": lambda: ctx.ask("q", "?")}[how]()

    server = await launch(app, worker=False)
    queued = await server.start(how="step")
    await server.cancel(queued)
    assert (await server.get(queued)).status.state == State.CANCELED
    await launch(twin(make_app, app))
    parked, running = await server.start(how="ask"), await server.start(how="step")
    await server.asked(parked, "q")
    await gate.reached.wait()
    for key in (parked, running):
        await server.cancel(key)
        assert not (await server.reaches(key, State.CANCELED)).status.questions
    assert stopped == [1]


async def test_a_task_is_not_canceled_until_its_thread_has_returned(app, launch):
    gate, unwound = ThreadGate(), Gate()

    async def sibling():
        try:
            await Gate()()
        finally:
            unwound.reached.set()

    @app.task
    async def job(ctx):
        await asyncio.gather(ctx.step("thread", gate), ctx.step("sibling", sibling))

    caller = await launch(app)
    key = await caller.start()
    await asyncio.to_thread(gate.reached.wait)
    await caller.cancel(key)
    await unwound.reached.wait()
    await caller.result(await start_probe(app, caller))
    assert (await caller.get(key)).status.state == State.RUNNING
    gate.opened.set()
    await caller.reaches(key, State.CANCELED)


async def start_probe(app, caller):
    """A task whose whole life gives the engine time to do anything that it was about to."""

    @app.task
    async def probe(ctx):
        pass

    return await caller.start("probe")


@pytest.mark.parametrize("waiting", [True, False])
async def test_a_time_limit_ends_a_task_that_runs_or_waits(app, launch, clock, waiting):
    @app.task(timeout=60)
    async def job(ctx):
        await (ctx.ask("q", "?") if waiting else ctx.step("s", Gate()))

    caller = await launch(app)
    key = await caller.start()
    await caller.reaches(key, State.INPUT_REQUIRED if waiting else State.RUNNING)
    clock.advance(61)
    assert (await caller.reaches(key, State.FAILED)).status.text == "The task did not finish within its limit of 60 s."


async def test_shutdown_lets_a_step_finish_starts_no_other_and_hands_the_task_back(make_app, launch):
    app, gate, ran = make_app(shutdown_seconds=PATIENCE), Gate(), []

    async def work(name):
        ran.append(name)
        await gate()

    @app.task
    async def job(ctx):
        await ctx.step("a", work, "a")
        await ctx.step("b", work, "b")

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    stopping = asyncio.create_task(caller.stop())
    await eventually(lambda: caller.supervisor.runner.is_closing)
    gate.open()
    await stopping
    assert ran == ["a"]
    caller = await launch(app)  # the clock has not moved, so no lease was waited out
    await caller.result(key)
    assert ran == ["a", "b"]


async def test_shutdown_records_a_thread_that_outlasts_it(app, launch):
    gate, ran = ThreadGate(), []

    @app.task
    async def job(ctx):
        return await ctx.step("s", lambda: (ran.append(1), gate())[1])

    caller = await launch(app)
    key = await caller.start()
    await asyncio.to_thread(gate.reached.wait)
    stopping = asyncio.create_task(caller.stop())
    await eventually(lambda: caller.supervisor.runner.runs[key].function.is_gone)
    gate.opened.set()
    await stopping
    assert await (await launch(app)).result(key) == "thread done"
    assert ran == [1]


async def test_shutdowns_are_never_charged_as_crashes(make_app, launch):
    app, entered = make_app(max_crashes=5), asyncio.Semaphore(0)

    async def work():
        entered.release()
        try:
            await Gate()()
        except asyncio.CancelledError:
            return "half done"  # which must not be recorded as its result

    @app.task
    async def job(ctx):
        await ctx.step("s", work)

    key = None
    for _ in range(8):
        caller = await launch(app)
        key = key or await caller.start()
        await entered.acquire()
        await caller.stop()
    assert (await (await launch(app, worker=False)).get(key)).status.state == State.RUNNING


async def test_shutdown_does_not_hang_on_a_dead_store(app, launch, clock):
    gate = Gate()

    @app.task
    async def job(ctx):
        await ctx.step("s", gate)
        return "done"

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    Outage(caller.store)
    gate.open()
    await caller.stop()
    clock.advance(11)
    assert await (await launch(app)).result(key) == "done"


async def test_a_task_stays_on_the_version_it_was_admitted_to(make_app, launch, clock, caplog):
    async def old(ctx):
        await ctx.ask("q", "?")
        return "old"

    async def new(ctx):
        return "new"

    before, only_new, both = make_app(), make_app(), make_app()
    for app, versions in ((before, {9: old}), (only_new, {10: new}), (both, {10: new, 9: old})):
        for version, fn in versions.items():
            app.task(name="job", version=version)(fn)

    caller = await launch(before)
    key = await caller.start()
    await caller.asked(key, "q")
    await caller.stop()
    caller = await launch(only_new)
    await caller.answer(key, "q", "")
    clock.advance(11)
    await eventually(lambda: "waiting for version 9 of 'job'" in caplog.text)
    assert not await caller.supervisor.run(key)
    await caller.stop()
    caller = await launch(both)
    assert (await caller.result(key), await caller.run()) == ("old", "new")


async def test_changed_parameters_under_the_same_version_block_the_task(make_app, launch):
    before, after = make_app(), make_app()

    @before.task(name="job")
    async def old(ctx, order: str):
        pass

    @after.task(name="job")
    async def new(ctx, order_id: str):
        pass

    key = await (await launch(before, worker=False)).start(order="7")
    caller = await launch(after)
    await caller.reaches(key, State.BLOCKED)
    assert "parameters have changed" in await caller.supervisor.problem(key)


async def test_suspects_that_last_make_room_for_the_next(make_app, launch, clock):
    app, entered = make_app(max_crashes=5), asyncio.Semaphore(0)

    async def long_step():
        entered.release()
        await Gate()()

    @app.task
    async def job(ctx):
        await ctx.step("s", long_step)

    for crash in range(2):
        caller = await launch(app)
        for _ in range(3):
            if not crash:
                await caller.start()
            await entered.acquire()
        Outage(caller.store)
        await caller.stop()
        clock.advance(11)
    caller = await launch(app)
    for running in (1, 2, 3):
        await entered.acquire()
        assert len(caller.supervisor.runner.runs) == running
        clock.advance(6)


async def test_a_new_task_runs_once_although_the_reply_to_its_admission_is_lost(app, launch):
    runs = []

    @app.task
    async def job(ctx):
        runs.append(ctx.key)

    async def lose_reply(*arguments):
        await create(*arguments)
        raise Unavailable

    caller = await launch(app)
    create, caller.store.create = caller.store.create, lose_reply
    with pytest.raises(Unavailable):
        await caller.start()
    await caller.reaches((await eventually(lambda: runs))[0], State.COMPLETED)  # with no wait for a lease to end
    assert len(runs) == 1


async def test_a_message_whose_parts_are_a_list_is_stored_as_any_other(app, launch):
    @app.task
    async def job(ctx):
        pass

    caller = await launch(app)
    view = await caller.gateway.start(ANN, Admission("job", {}, Message("m1", "user", [TextPart("hi")])))
    assert view.content.messages == (said("hi"),)


async def test_a_task_whose_admission_is_cancelled_on_its_way_to_the_store_runs_at_once(app, launch, gate):
    runs = []

    @app.task
    async def job(ctx):
        runs.append(ctx.key)

    async def slowly(*arguments):
        await gate()
        return await create(*arguments)

    caller = await launch(app)
    create, caller.store.create = caller.store.create, slowly
    admitting = asyncio.create_task(caller.supervisor.create(ANN, Admission("job", {})))
    await gate.reached.wait()
    admitting.cancel()
    await asyncio.wait([admitting])
    gate.open()
    await eventually(lambda: runs)


async def test_a_read_shows_what_was_stored_although_its_maker_changes_it_later(app, launch):
    form = {}

    @app.task
    async def job(ctx, card: str):
        form["card"] = card
        await ctx.ask("q", Message("m", "agent", (DataPart(form),)))

    caller = await launch(app)
    await caller.asked(first := await caller.start(card="one"), "q")
    await caller.asked(await caller.start(card="two"), "q")
    assert (await caller.get(first)).status.questions[0].message.parts == (DataPart({"card": "one"}),)
