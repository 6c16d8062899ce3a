"""`ctx.run` and `ctx.start`."""

import asyncio
from collections import Counter
from datetime import date
from decimal import Decimal
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, SecretStr

from durabridge import (
    Admission,
    Approval,
    Done,
    File,
    FilePart,
    Host,
    InvalidInput,
    Rejected,
    Settings,
    State,
    StepFailed,
    TaskError,
)
from durabridge.contract import Answer, Query
from durabridge.engine.family.handler import FamilyHandler
from durabridge.engine.files.blobs import PIECE_BYTES
from durabridge.engine.operating.inspection import inspect_task
from durabridge.engine.task.header import read_header
from durabridge.engine.upkeep.retention import prune
from durabridge.testing import Harness
from tests.support import ANN, BOB, Gate, all_keys, eventually, freeze_before_creating


class Line(BaseModel):
    price: Decimal
    day: date


async def children_of(caller, key):
    tasks = (await caller.supervisor.list(ANN, Query(limit=5000))).items
    return [task for task in tasks if task.lineage[-1:] == (key,)]


async def only_question(caller, key):
    view = await caller.until(key, lambda status: status.questions)
    [question] = view.status.questions
    return question


async def test_a_child_gets_and_gives_exact_values_and_has_its_parents_owner_and_grants(make_app, launch):
    class Granting(Host):
        async def admit(self, identity, request):
            return await self.supervisor.create(identity, request, grants=["refunds"])

    app, seen = make_app(host=Granting), []

    @app.task
    async def parent(ctx):
        line = await ctx.run(double, line=Line(price=Decimal("1.10"), day=date(2030, 1, 2)), key=SecretStr("s3cret"))
        seen.extend([line, await ctx.run("pair"), await ctx.run(nothing)])

    @app.task(hidden=True)
    async def double(ctx, line: Line, key: SecretStr) -> Line:
        seen.extend([ctx.identity, ctx.grants, key.get_secret_value()])
        return Line(price=line.price * 2, day=line.day)

    @app.task(hidden=True)
    async def pair():
        return 1, Decimal(2)

    @app.task(hidden=True)
    async def nothing():
        pass

    caller = await launch(app)
    await caller.reaches(await caller.start(), State.COMPLETED)
    doubled = Line(price=Decimal("2.20"), day=date(2030, 1, 2))
    assert seen == [ANN, ("refunds",), "s3cret", doubled, (1, Decimal(2)), None]
    assert [spec.name for spec in caller.gateway.catalogue(ANN)] == ["parent"]
    with pytest.raises(InvalidInput, match="no task named 'pair'"):
        await caller.gateway.start(ANN, Admission("pair", {}))


async def test_a_parent_parks_and_so_cannot_take_its_childrens_slots(make_app, launch):
    app, runs = make_app(concurrency=1), Counter()

    @app.task
    async def tree(ctx, depth: int, name: str = "") -> int:
        await ctx.step("count", lambda: runs.update([name]))
        below = (ctx.run(tree, depth=depth - 1, name=name + it) for it in "ab" if depth)
        return 1 + sum(await asyncio.gather(*below))

    assert await (await launch(app)).run(depth=3) == 15
    assert set(runs.values()) == {1}


@pytest.mark.parametrize(
    ("error", "state", "text"),
    [
        (KeyError("private"), State.FAILED, "Internal error"),
        (TaskError("Out of stock."), State.FAILED, "Out of stock."),
        (Rejected("Not for us."), State.REJECTED, "Not for us."),
    ],
)
async def test_a_childs_error_comes_back_as_a_steps_does(app, launch, error, state, text):
    caught = []

    @app.task
    async def parent(ctx):
        try:
            await ctx.run(child)
        except type(error) as raised:
            caught.append(
                (isinstance(raised, StepFailed), str(raised) if isinstance(raised, TaskError) else raised.args)
            )
            raise

    @app.task
    async def child():
        raise error

    caller = await launch(app)
    view = await caller.reaches(await caller.start(), state)
    assert view.status.text == text
    assert caught == [(True, text if isinstance(error, TaskError) else error.args)]


async def test_mistakes_are_named_where_they_are_made(make_app, launch):
    app, errors = make_app(max_child_depth=2), []

    @app.task
    async def parent(ctx):
        for wrong in (lambda: ctx.run("chlid"), lambda: ctx.run(child, depth="x"), lambda: ctx.run(child(ctx, 1))):
            try:
                await wrong()
            except (LookupError, TypeError) as error:
                errors.append(str(error))
        await ctx.run(child, depth=1)

    @app.task
    async def child(ctx, depth: int):
        await ctx.run(child, depth=depth + 1)

    caller = await launch(app)
    view = await caller.reaches(await caller.start(), State.FAILED)
    assert view.status.text == "The depth of child tasks is over the limit of 2 (max_child_depth)."
    assert "'chlid' is not a task of this app, which has: parent, child" in errors[0]
    assert "Invalid arguments for child: depth" in errors[1]
    assert "not a call" in errors[2]


async def test_a_grandchilds_questions_and_approvals_reach_the_first_tasks_client(app, launch):
    @app.task
    async def parent(ctx):
        return await ctx.run(child)

    @app.task
    async def child(ctx):
        return await ctx.run(grandchild)

    @app.task
    async def grandchild(ctx):
        colour = await ctx.ask("colour", "Which colour?")
        await ctx.approve("paint", Approval(f"Paint it {colour}?", approvers=[BOB.actor_id]))
        return colour

    caller = await launch(app)
    question = await only_question(caller, key := await caller.start())
    assert (question.prompt, question.id.rpartition("/")[2]) == ("Which colour?", "colour")
    assert [it.text for it in (await caller.get(key)).content.messages] == ["Which colour?"]
    assert [it.key for it in (await caller.gateway.inbox(ANN, Query())).items] == [key]
    assert await caller.gateway.answer(ANN, key, {question.id: Answer("red")})
    assert not await caller.gateway.answer(ANN, key, {question.id: Answer("blue")})

    async def inbox():
        return (await caller.gateway.inbox(BOB, Query())).items

    await eventually(inbox)
    [waiting] = await inbox()
    assert (waiting.key, waiting.question.prompt) == (key, "Paint it red?")
    assert not await caller.gateway.answer(ANN, key, {waiting.question.id: Answer({"approved": True})})
    await caller.gateway.answer(BOB, key, {waiting.question.id: Answer({"approved": True})})
    assert await caller.result(key) == "red"


async def test_a_question_that_the_child_lets_go_leaves_the_parent_too(app, launch, clock):
    @app.task
    async def parent(ctx):
        await asyncio.gather(ctx.run(child), ctx.ask("own", "Mine?"))

    @app.task
    async def child(ctx):
        with pytest.raises(TimeoutError):
            await ctx.ask("theirs", "Theirs?", timeout=60)
        await ctx.receive("never")

    caller = await launch(app)
    await caller.until(key := await caller.start(), lambda status: len(status.questions) == 2)
    clock.advance(61)
    await caller.until(key, lambda status: [it.id for it in status.questions] == ["own"])
    await caller.answer(key, "own", "yes")
    await caller.reaches(key, State.SLEEPING)


@pytest.mark.parametrize("how", ["cancel", "deadline", "failure"])
async def test_a_parent_ends_only_once_its_children_have_stopped_and_undone_their_actions(app, launch, clock, how):
    undoing, paid = Gate(), []

    @app.task(timeout=100)
    async def parent(ctx):
        await ctx.start(child, number=1)
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.run(child, number=2))
            await ctx.receive("fail")
            raise TaskError("No.")

    async def refund(number):
        await undoing()
        paid.remove(number)

    def pay(number):
        paid.append(number)
        return number

    @app.task
    async def child(ctx, number: int):
        await ctx.action("pay", pay, number, undo=refund)
        await ctx.receive("never")

    caller = await launch(app)
    key = await caller.start()
    await eventually(lambda: len(paid) == 2)
    if how == "deadline":
        clock.advance(101)
    else:
        await (caller.cancel(key) if how == "cancel" else app.send(key, "fail"))
    await undoing.reached.wait()

    async def only_waits():
        return (await read_header(caller.store, key)).awaits_children

    await eventually(only_waits)
    assert not (await caller.get(key)).status.state.is_terminal
    undoing.open()
    await caller.reaches(key, State.CANCELED if how == "cancel" else State.FAILED)
    assert not paid
    assert all(it.status.state.is_terminal for it in await children_of(caller, key))


async def test_giving_up_a_run_cancels_the_child_and_giving_up_a_wait_does_not(app, launch, clock):
    @app.task
    async def parent(ctx):
        kept = await ctx.start(child, name="kept")
        for waiting in (lambda: ctx.run(child, name="given up"), kept.result):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(waiting(), 100)
        await ctx.ask("go", "Go on?")
        return " ".join(await asyncio.gather(kept.result(), kept))

    @app.task
    async def child(ctx, name: str):
        await ctx.sleep("work", 1000)
        return name

    caller = await launch(app)
    key = await caller.start()

    async def states_are(*states):
        return sorted(it.status.state for it in await children_of(caller, key)) == sorted(states)

    async def asks_after_a_while():
        clock.advance(20)
        return (await caller.get(key)).status.questions

    await eventually(lambda: states_are(State.SLEEPING, State.SLEEPING))
    await eventually(asks_after_a_while)
    await eventually(lambda: states_are(State.SLEEPING, State.CANCELED))
    await caller.answer(key, "go", "yes")
    clock.advance(1000)
    assert await caller.result(key) == "kept kept"


async def test_a_parent_that_returns_waits_for_a_child_that_it_started_but_not_for_one_that_it_cancelled(app):
    @app.task
    async def parent(ctx):
        await ctx.start(child, seconds=60)
        endless = await ctx.start(child, seconds=1e9)
        await endless.cancel()
        with pytest.raises(TaskError, match="The child task child was canceled"):
            await endless
        return "done"

    @app.task(hidden=True)
    async def child(ctx, seconds: float):
        await ctx.sleep("work", seconds)
        await ctx.ask("colour", "Which colour?")

    async with Harness(app) as harness:
        task = await harness.start(parent)
        assert task.state == State.SLEEPING
        await harness.advance(60)
        await task.answer("colour", "red")
        assert task.result == "done"


async def test_cleanup_can_run_a_child_after_a_cancel(app):
    cleaned = []

    @app.task
    async def parent(ctx):
        try:
            await ctx.run(work)
        finally:
            await ctx.run(clean)

    @app.task
    async def work(ctx):
        await ctx.receive("never")

    @app.task
    async def clean(ctx):
        await ctx.step("clean", cleaned.append, True)

    async with Harness(app) as harness:
        await (task := await harness.start(parent)).cancel()
        assert (task.state, cleaned) == (State.CANCELED, [True])


async def test_a_child_that_retention_removes_is_not_missed_or_started_again(app, launch, clock):
    runs = []

    @app.task
    async def parent(ctx):
        started = await ctx.start(child)
        await ctx.ask("go", "Go on?")
        return await started

    @app.task
    async def child(ctx):
        await ctx.step("count", runs.append, 1)
        return "kept"

    caller = await launch(app)
    await caller.asked(key := await caller.start(), "go")

    async def is_removed():
        clock.advance(1)
        return (await prune(caller.store, 0))["tasks"]

    await eventually(is_removed)
    await caller.answer(key, "go", "yes")
    assert (await caller.result(key), runs) == ("kept", [1])
    await eventually(is_removed)
    assert not await all_keys(caller.store)


async def test_a_worker_that_freezes_as_it_stores_a_child_cannot_start_it_again(make_app, launch, clock, gate):
    def with_tasks(app):
        @app.task
        async def parent(ctx):
            await ctx.receive("begin")
            await ctx.run(child)
            await ctx.ask("go", "Go on?")

        @app.task
        async def child():
            pass

        return app

    frozen = await launch(with_tasks(make_app()))
    key = await frozen.start("parent")
    tried = freeze_before_creating(frozen.store, gate, lambda commit: commit.key != key)
    await frozen.supervisor.send(key, "begin", None)
    await gate.reached.wait()
    await frozen.parked(key)
    other = await launch(with_tasks(make_app()))
    clock.advance(60)
    await other.asked(key, "go")

    async def is_removed():
        clock.advance(1)
        return (await prune(other.store, 0))["tasks"]

    await eventually(is_removed)
    gate.open()
    await tried.wait()
    assert not await children_of(other, key)


@pytest.mark.parametrize("size", [10, PIECE_BYTES + 10])
async def test_a_file_can_be_passed_to_a_child(app, launch, size):
    @app.task
    async def parent(ctx, file: File):
        return await ctx.run(child, files=[file])

    @app.task
    async def child(files: list[File]) -> str:
        return f"{files[0].name} {len(await files[0].read())}"

    caller = await launch(app)
    id = await caller.gateway.upload(ANN, FilePart.of("a.txt", "text/plain", b"x" * size))
    assert await caller.run(file=id) == f"a.txt {size}"


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
async def test_the_stores_work_for_a_parent_is_linear_in_its_children(app, launch):
    @app.task
    async def parent(ctx, count: int):
        return sum(await asyncio.gather(*(ctx.run(child, number=number) for number in range(count))))

    @app.task
    async def child(number: int) -> int:
        return number

    caller, read = await launch(app), Counter()
    records = caller.store.records

    async def counting(*arguments):
        found = await records(*arguments)
        read[count] += 1 + len(found)
        return found

    caller.store.records = counting
    for count in (40, 400):
        assert await caller.run(count=count) == sum(range(count))
    assert read[400] < 20 * read[40]


async def test_a_secret_that_is_passed_to_a_child_is_kept_from_operators(app, launch):
    @app.task
    async def parent(ctx):
        await ctx.run(child, key=SecretStr("hunter2-hunter2"))

    @app.task
    async def child(key: SecretStr):
        raise ValueError(f"Refused {key.get_secret_value()}")

    caller = await launch(app)
    await caller.reaches(key := await caller.start(), State.FAILED)
    [failed] = await children_of(caller, key)
    shown = repr(await inspect_task(caller.store, failed.key, values=True))
    assert "Refused" in shown
    assert "hunter2" not in shown


async def test_an_answer_that_finds_the_child_blocked_reaches_it_later_and_is_not_asked_for_again(app, launch):
    @app.task
    async def parent(ctx):
        return await ctx.run(child)

    def lose_reply():
        raise ConnectionError

    async def act(ctx):
        await ctx.receive("go")
        await ctx.action("pay", lose_reply)

    @app.task
    async def child(ctx):
        colour, _ = await asyncio.gather(ctx.ask("colour", "Which colour?"), act(ctx))
        return colour

    caller = await launch(app)
    question = await only_question(caller, key := await caller.start())
    [started] = await children_of(caller, key)
    family = caller.supervisor.errands.handlers.pop("family")  # so that the parent has not heard of the block
    await caller.supervisor.send(started.key, "go", None)
    await caller.reaches(started.key, State.BLOCKED)
    await caller.answer(key, question.id, "red")
    caller.supervisor.errands.handlers["family"] = family

    async def has_nothing_due():
        return all(queue.kind != "family" for queue in await caller.store.queues())

    await eventually(has_nothing_due)
    await caller.supervisor.resolve(started.key, "pay", Done(None), by="test")
    assert await caller.result(key) == "red"


async def test_a_cancel_leaves_open_the_questions_of_cleanup_below_it(app, launch):
    answers = []

    @app.task
    async def parent(ctx):
        await ctx.run(child)

    @app.task
    async def child(ctx):
        try:
            await ctx.ask("first", "First?")
        finally:
            await ctx.run(tidy)

    @app.task
    async def tidy(ctx):
        answers.append(await ctx.ask("keep", "Keep the draft?"))

    caller = await launch(app)
    await only_question(caller, key := await caller.start())
    [started] = await children_of(caller, key)
    await caller.supervisor.cancel(started.key)
    await caller.until(key, lambda status: [it.prompt for it in status.questions] == ["Keep the draft?"])
    await caller.supervisor.cancel(key)
    await caller.answer(key, (await only_question(caller, key)).id, "yes")
    await caller.reaches(key, State.CANCELED)
    assert answers == ["yes"]


async def test_a_parent_that_cannot_park_leaves_its_slot_to_its_children(make_app, launch):
    app = make_app(concurrency=1)

    @app.task
    async def parent(ctx):
        one_at_a_time = asyncio.Semaphore(1)

        async def run(number):
            async with one_at_a_time:
                return await ctx.run(child, number=number)

        return await asyncio.gather(*map(run, range(3)))

    @app.task
    async def child(number: int) -> int:
        return number

    assert await (await launch(app)).run() == [0, 1, 2]


async def test_a_parent_stays_with_the_worker_that_has_it_in_memory(make_app, launch, monkeypatch):
    monkeypatch.setattr("durabridge.engine.workers.execution.WORTH_KEEPING", 0)
    monkeypatch.setattr("durabridge.engine.workers.warm.HEAD_START_SECONDS", 1)
    runs = []

    async def parent(ctx):
        runs.append(None)
        return [await ctx.run(child, number=number) for number in range(4)]

    async def child(number: int) -> int:
        return number

    apps = [make_app(), make_app()]
    for app in apps:
        app.task(parent)
        app.task(child)
    first, _ = [await launch(app) for app in apps]
    first.supervisor.errands.handlers.pop("family")  # so that the other hears first of each child's end
    assert await first.run() == [0, 1, 2, 3]
    assert len(runs) == 1


async def test_reports_share_commits_also_when_more_wait_than_a_worker_handles(monkeypatch):
    batches, room = [], asyncio.Semaphore(10)

    async def header_of_a_child(store, key):
        return SimpleNamespace(task=SimpleNamespace(lineage=("parent",)))

    async def tell(key, children):
        batches.append(children)
        for _ in range(20):  # as long as a commit takes beside a read
            await asyncio.sleep(0)
        return True

    async def report(child):
        async with room:
            await family.report(child)

    family = FamilyHandler(None, Settings(), None)
    monkeypatch.setattr("durabridge.engine.family.handler.require_header", header_of_a_child)
    monkeypatch.setattr(family, "tell", tell)
    await asyncio.gather(*map(report, range(100)))
    assert sorted(child for batch in batches for child in batch) == [*range(100)]
    assert len(batches) < 30
