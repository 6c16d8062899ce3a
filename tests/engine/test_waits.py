"""`ctx.ask`, `ctx.receive` and `ctx.sleep`, and how a run parks."""

import asyncio
import gc
import threading
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field

from durabridge import Context, Declined, Expired, NotFound, State, WrongState
from durabridge.contract import Answer
from durabridge.engine.task.header import read_header
from tests.support import ANN, Gate, eventually


async def test_a_parked_task_holds_no_lease_no_coroutine_and_no_memory(app, launch):
    @app.task
    async def job(ctx):
        return await ctx.ask("name", "Name?")

    caller = await launch(app)
    await asyncio.sleep(0)
    before = asyncio.all_tasks()
    keys = [await caller.start() for _ in range(20)]
    await asyncio.gather(*(caller.asked(key, "name") for key in keys))
    for key in keys:
        header = await read_header(caller.store, key)
        assert (header.lease, header.due_at) == (None, None)
    # PostgreSQL's store starts a task for each of its few connections when that is first needed, and keeps it.
    await eventually(lambda: all("Lanes." in it.get_coro().__qualname__ for it in asyncio.all_tasks() - before))
    gc.collect()
    assert not [it for it in gc.get_objects() if type(it) is Context and it.key in keys]


async def test_questions_open_together_and_each_answer_frees_its_branch(app, launch):
    got = asyncio.Event()

    async def first(ctx):
        answer = await ctx.ask("a", "A?", int)
        got.set()
        return answer

    async def deeply(levels, call):
        return await call() if levels == 0 else (await asyncio.gather(deeply(levels - 1, call)))[0]

    @app.task
    async def job(ctx):
        return await asyncio.gather(first(ctx), deeply(8, lambda: ctx.ask("b", "B?", bool)))

    caller = await launch(app)
    key = await caller.start()
    view = await caller.reaches(key, State.INPUT_REQUIRED)
    assert [question.id for question in view.status.questions] == ["a", "b"]
    await caller.answer(key, "a", 7)
    assert [question.id for question in (await caller.get(key)).status.questions] == ["b"]
    await got.wait()
    await caller.answer(key, "b", True)
    assert await caller.result(key) == [7, True]
    assert [message.text for message in (await caller.get(key)).content.messages] == ["A?", "B?"]


async def test_a_question_shows_at_once_and_steps_in_flight_finish_before_the_run_parks(app, launch):
    gate, ran = Gate(), []

    async def branch(ctx):
        await ctx.step("slow", gate)
        await ctx.step("next", lambda: ran.append(1))

    @app.task
    async def job(ctx):
        await asyncio.gather(ctx.ask("q", "Q?"), branch(ctx))

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    await caller.asked(key, "q")
    assert not await caller.is_parked(key)
    gate.open()
    await caller.parked(key)
    assert ran == [1]


async def test_a_timer_and_a_signal_wake_their_branches_while_a_step_runs(app, launch, clock):
    gate = Gate()

    async def branch(ctx):
        await ctx.sleep("nap", 60)
        value = await ctx.receive("go", int)
        gate.open()
        return value

    @app.task
    async def job(ctx):
        return (await asyncio.gather(branch(ctx), ctx.step("slow", gate)))[0]

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    clock.advance(61)
    await app.send(key, "go", 5)
    assert await caller.result(key) == 5


async def test_an_unwinding_run_can_do_nothing(app, launch):
    ran, raised = [], []

    @app.task
    async def job(ctx):
        try:
            return await ctx.ask("q", "Q?")
        except BaseException:
            for call in (ctx.step("s", lambda: ran.append(1)), ctx.write("x"), ctx.progress("x"), ctx.history()):
                try:
                    await call
                except asyncio.CancelledError:
                    raised.append(1)
            return "swallowed"

    caller = await launch(app)
    key = await caller.start()
    view = await caller.asked(key, "q")
    assert (ran, len(raised), view.content.artifacts, view.status.text) == ([], 4, (), "")
    await caller.answer(key, "q", "answered")
    assert await caller.result(key) == "answered"


async def test_a_timer_is_set_once_and_outlives_the_process(app, launch, clock):
    @app.task
    async def job(ctx):
        await asyncio.gather(ctx.sleep("nap", 3600), ctx.receive("poke"))
        return "awake"

    caller = await launch(app)
    key = await caller.start()
    await caller.reaches(key, State.SLEEPING)
    await caller.stop()
    caller = await launch(app, worker=False)
    clock.advance(3000)
    await app.send(key, "poke")
    assert await caller.supervisor.run(key)
    assert (await caller.get(key)).status.state == State.SLEEPING
    clock.advance(600)
    assert await caller.supervisor.run(key)
    assert await caller.result(key) == "awake"


class Callback(BaseModel):
    ok: bool = Field(alias="isOk")


async def test_a_signal_may_come_first_and_comes_once(app, launch):
    @app.task
    async def job(ctx):
        return (await ctx.receive("done", Callback)).ok

    caller = await launch(app, worker=False)
    key = await caller.start()
    await app.send(key, "done", Callback(isOk=True))
    with pytest.raises(WrongState, match="another value"):
        await app.send(key, "done", {"ok": False})
    await caller.supervisor.run(key)
    assert await caller.result(key) is True
    await app.send(key, "done", {"ok": True})
    with pytest.raises(WrongState, match="already completed"):
        await app.send(key, "late")
    with pytest.raises(NotFound):
        await app.send("unknown", "done")


async def test_a_client_can_neither_see_nor_send_a_signal(app, launch):
    @app.task
    async def job(ctx):
        return await ctx.receive("hidden")

    caller = await launch(app)
    key = await caller.start()
    await caller.reaches(key, State.SLEEPING)
    for id in ("hidden", "signal hidden"):
        await caller.answer(key, id, "forged")
        assert not await caller.supervisor.answer(key, {id: Answer("forged")}, None)
    await app.send(key, "hidden", "real")
    assert await caller.result(key) == "real"
    assert "hidden" not in repr(await caller.events(key))


async def test_a_wait_that_expired_stays_expired_on_replay(app, launch, clock):
    @app.task
    async def job(ctx):
        try:
            outcome = await ctx.receive("late", timeout=60)
        except TimeoutError:
            outcome = "expired"
        await ctx.ask("again", "Again?")
        return outcome

    caller = await launch(app)
    key = await caller.start()
    await caller.reaches(key, State.SLEEPING)
    clock.advance(61)
    await caller.asked(key, "again")
    await app.send(key, "late", "arrived")
    await caller.answer(key, "again", "yes")
    assert await caller.result(key) == "expired"


async def test_a_signal_stored_just_before_the_expiry_is_recorded_wins(app, launch, clock, monkeypatch):
    @app.task
    async def job(ctx):
        return await ctx.receive("s", timeout=60)

    caller = await launch(app)
    key = await caller.start()
    await caller.reaches(key, State.SLEEPING)
    commit = caller.store.commit

    async def signal_first(change):
        if ("calls", "s") in change.records:
            monkeypatch.setattr(caller.store, "commit", commit)
            await app.send(key, "s", "in time")
        return await commit(change)

    monkeypatch.setattr(caller.store, "commit", signal_first)
    clock.advance(61)
    assert await caller.result(key) == "in time"


async def test_a_question_expires_by_the_time_it_was_first_shown(app, launch, clock):
    gate = Gate()

    async def patient(ctx):
        try:
            await ctx.ask("q", "Q?", timeout=100)
        except Expired:
            await ctx.step("after", gate)

    @app.task
    async def job(ctx):
        await asyncio.gather(patient(ctx), ctx.receive("poke"))

    caller = await launch(app, worker=False)
    key = await caller.start()
    await caller.supervisor.run(key)
    [shown] = (await caller.get(key)).status.questions
    clock.advance(60)
    await app.send(key, "poke")
    await caller.supervisor.run(key)
    assert (await caller.get(key)).status.questions == (shown,)
    clock.advance(41)
    running = asyncio.create_task(caller.supervisor.run(key))
    assert not (await caller.reaches(key, State.RUNNING)).status.questions
    gate.open()
    await running
    await caller.result(key)


async def test_a_declined_question_can_be_caught_and_otherwise_fails_in_public(app, launch):
    @app.task
    async def job(ctx):
        try:
            await ctx.ask("a", "Tea?")
        except Declined:
            await ctx.ask("b", "Coffee?")

    caller = await launch(app)
    key = await caller.start()
    for id in "ab":
        await caller.asked(key, id)
        await caller.gateway.answer(ANN, key, {id: Answer(declined=True)})
    assert (await caller.reaches(key, State.FAILED)).status.text == "The client declined to answer: Coffee?"


async def test_an_answer_that_a_validator_refuses_is_asked_for_again_under_a_new_id(app, launch):
    def even(n):
        if n % 2:
            raise ValueError("it must be even")
        return n

    @app.task
    async def job(ctx):
        return await ctx.ask("n", "Number?", Annotated[int, AfterValidator(even)])

    caller = await launch(app)
    key = await caller.start()
    await caller.asked(key, "n")
    await caller.answer(key, "n", 3)
    assert "it must be even" in (await caller.asked(key, "n#2")).status.questions[0].prompt
    await caller.answer(key, "n#2", 4)
    assert await caller.result(key) == 4


async def test_an_answer_is_never_given_to_a_question_that_has_changed(app, launch):
    prompt = "Delete one file?"

    @app.task
    async def job(ctx):
        return await ctx.ask("sure", prompt, bool)

    caller = await launch(app)
    key = await caller.start()
    await caller.asked(key, "sure")
    prompt = "Delete everything?"
    await caller.answer(key, "sure", True)
    await caller.reaches(key, State.BLOCKED)


@pytest.mark.parametrize("join", ["gather", "task group", "wait"])
async def test_a_run_is_not_parked_while_a_branch_waits_for_something_else(app, launch, join):
    limiter = asyncio.Semaphore(0)

    async def submit(ctx):
        async with limiter:
            await ctx.step("submit", app.send, ctx.key, "done", "called back")

    @app.task
    async def job(ctx):
        calls = [ctx.receive("done"), submit(ctx), ctx.ask("q", "Q?")]
        if join == "task group":
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(call) for call in calls]
        else:
            tasks = [asyncio.create_task(call) for call in calls]
            await (asyncio.gather(*tasks) if join == "gather" else asyncio.wait(tasks))
        return tasks[0].result()

    caller = await launch(app)
    key = await caller.start()
    await caller.asked(key, "q")  # its questions do not wait for that branch
    assert not await caller.is_parked(key)
    limiter.release()
    await caller.parked(key)
    await caller.answer(key, "q", "")
    assert await caller.result(key) == "called back"


class Batch(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    numbers: list[int]


@pytest.mark.parametrize("way", ["ask", "receive"])
async def test_large_mail_is_read_off_the_event_loop_and_only_once(app, launch, way):
    threads, seen = [], []

    def note_thread(batch):
        threads.append(threading.current_thread())
        return batch

    kind = Annotated[Batch, AfterValidator(note_thread)]

    @app.task
    async def job(ctx):
        seen.append(await (ctx.ask("batch", "?", kind) if way == "ask" else ctx.receive("batch", kind)))
        await ctx.ask("more", "?")

    caller, batch = await launch(app), {"numbers": list(range(1000))}
    key = await caller.start()
    await (caller.answer_later(key, "batch", batch) if way == "ask" else caller.supervisor.send(key, "batch", batch))
    await caller.answer_later(key, "more")
    await caller.result(key)
    first, replayed = seen
    assert (first, first.numbers) == (replayed, batch["numbers"])
    [thread] = threads
    assert thread is not threading.current_thread()


async def test_a_large_answer_that_a_validator_refuses_is_asked_for_again(app, launch):
    def sorted_only(numbers):
        assert numbers == sorted(numbers), "sort them"
        return numbers

    @app.task
    async def job(ctx):
        return len(await ctx.ask("numbers", "?", Annotated[list[int], AfterValidator(sorted_only)]))

    caller = await launch(app)
    key = await caller.start()
    await caller.answer_later(key, "numbers", list(range(1000, 0, -1)))
    assert "sort them" in (await caller.asked(key, "numbers#2")).status.questions[0].prompt
    await caller.answer_later(key, "numbers#2", list(range(1000)))
    assert await caller.result(key) == 1000


async def test_a_client_that_waits_sees_the_same_as_one_that_reads(app, launch, gate):
    @app.task
    async def work(ctx):
        await ctx.step("hold", gate)
        await ctx.sleep("nap", 60)

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    waiting = asyncio.create_task(caller.reaches(key, State.SLEEPING))
    await caller.get(key)  # a turn for the client to begin its wait
    gate.open()
    assert (await waiting).wakes_at is not None
    assert await waiting == await caller.get(key)
