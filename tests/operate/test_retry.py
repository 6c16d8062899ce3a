"""`tasks retry` and `app.retry`. While the world is broken, `fragile` fails."""

import asyncio
import gzip
from contextlib import suppress
from itertools import count

import pytest
import typer

from durabridge import (
    ActionFailed,
    Admission,
    App,
    Approval,
    Done,
    File,
    FilePart,
    Host,
    State,
    StepFailed,
    TaskError,
    Unavailable,
    WrongState,
    action,
    idempotency_key,
)
from durabridge.cli import cli
from durabridge.contract import Query
from durabridge.engine.files.blobs import PIECE_BYTES
from durabridge.engine.operating.inspection import inspect_task
from durabridge.engine.operating.survey import Filter, newest
from durabridge.engine.upkeep.retention import prune
from durabridge.testing import Harness
from tests.operate.conftest import on_sqlite
from tests.operate.mending import World, mended
from tests.stored import app as stored
from tests.stored.make import HERE, load_sqlite
from tests.support import ANN, Outage, all_keys, said


@pytest.fixture
def world():
    return World()


@pytest.fixture
def desk():
    return App("desk")


async def test_a_retry_keeps_all_that_the_task_had_and_changes_nothing_of_it(make_app, launch, world, clock, operator):
    class Granting(Host):
        async def admit(self, identity, request):
            return await self.supervisor.create(identity, request, grants=["refunds"], weight=3)

    app, large = make_app(host=Granting), b"x" * (PIECE_BYTES + 1)

    @app.task(timeout=1000)
    async def job(ctx, file: File):
        await ctx.step("first", world.do, "first")
        await ctx.action("pay", world.do, f"pay {ctx.key}")
        await ctx.attach("large", large)
        await ctx.attach("small", [1])
        await ctx.write(await ctx.ask("colour", "Which?") + await ctx.receive("early", str))
        await ctx.step("fragile", world.fragile)
        await ctx.write(await ctx.receive("late", str) + f" {len(await file.read())} {ctx.grants[0]}")

    caller = await launch(app)
    file = await caller.gateway.upload(ANN, FilePart.of("a", "text/plain", large))
    old = (await caller.gateway.start(ANN, Admission("job", {"file": file}, said("Hello")))).key
    await app.send(old, "early", " early")
    await caller.answer_later(old, "colour", "red")
    before, events = await caller.reaches(old, State.FAILED), await caller.events(old)
    clock.advance(5000)
    world.is_broken = False
    assert "keeps 5 steps, and goes on from 'fragile'" in await operator("tasks", "retry", old, "--dry-run")
    assert len((await caller.supervisor.list(ANN, Query())).items) == 1
    new = (await operator.json("tasks", "retry", old, "--by", "olga"))["retry"]
    await app.send(old, "late", " late")

    assert await caller.result(new) == f"red early late {len(large)} refunds"
    assert world.did == {"first": 1, f"pay {old}": 1, "fragile": 1}
    assert (await caller.get(old), await caller.events(old)) == (before, events)
    task, view = await caller.supervisor.get(new), await caller.get(new)
    assert (task.weight, task.conversation_id, view.content.messages[0].text) == (3, before.conversation_id, "Hello")
    assert sorted(it.name for it in view.content.artifacts) == ["large", "reply", "small"]
    first, second = [await inspect_task(caller.store, key) for key in (old, new)]
    assert second.task.deadline == pytest.approx(second.task.created_at + 1000, abs=1)
    assert [it.idempotency_key for it in second.steps if it.name == "pay"] == [first.steps[1].idempotency_key]
    assert f"Retry of      {old}" in await operator.show(new)
    assert f"Retried as    {new}" in await operator.show(old)
    assert "olga retried it" in await operator.show(old)
    await app.erase(task=old)
    assert await caller.download(new, "large") == large
    await prune(caller.store, 0)
    assert new not in await all_keys(caller.store)


async def test_two_operators_and_a_crash_halfway_make_one_task(app, launch, world):
    @app.task
    async def job(ctx):
        await ctx.action("pay", world.do, await ctx.step("fragile", world.fragile, "pay"))

    worker = await launch(app)
    old = await worker.start()
    await worker.reaches(old, State.FAILED)
    await worker.stop()
    world.is_broken = False
    idle = await launch(app, worker=False)
    outage = Outage(idle.store, ["commit"])
    with pytest.raises(Unavailable):
        await app.retry(old)
    outage.end()
    [new] = set(await asyncio.gather(*(app.retry(old) for _ in range(3))))
    assert {it.key for it in (await idle.supervisor.list(ANN, Query())).items} == {old, new}
    with pytest.raises(WrongState, match="The task is queued"):
        await app.retry(new)
    assert await idle.supervisor.run(new)
    await app.erase(task=new)
    with pytest.raises(WrongState, match="which was removed"):
        await app.retry(old)


async def test_a_failure_that_was_caught_can_stay_while_the_one_that_ended_the_task_goes(desk, world):
    @desk.task
    async def job(ctx):
        try:
            return await ctx.step("card", world.fragile, "card")
        except StepFailed:
            await ctx.action("invoice", world.do, "invoice")
            return await ctx.step("post", world.fragile, "post")

    async with Harness(desk) as harness:
        task = await harness.start(job)
        with pytest.raises(WrongState, match=r"it did 'invoice'.*--keep-failures"):
            await mended(harness, world, task)
        assert (await harness.retry(task, keep_failures=True)).result == "post"
    assert world.did == {"invoice": 1, "post": 1}


@pytest.mark.parametrize("ending", ["step", "wrapped", "bug", "timeout", "denied", "cancel", "deadline"])
async def test_cleanup_steps_run_again_and_cleanup_actions_do_not(desk, world, ending):
    @desk.task(timeout=500)
    async def job(ctx):
        await ctx.step("first", world.do, "first")
        try:
            if ending == "step":
                await ctx.step("fragile", world.fragile)
            elif ending == "wrapped":
                try:
                    await ctx.step("fragile", world.fragile)
                except KeyError:
                    raise TaskError("Sorry.") from None
            elif ending == "bug":
                await world.fragile()
            elif ending == "denied":
                await ctx.approve("go", Approval("Go?"))
            else:
                async with asyncio.timeout(100 if ending == "timeout" else None):
                    await ctx.approve("go", Approval("Go?"))
            await ctx.action("ship", world.do, "ship")
        finally:
            await ctx.step("tidy", world.do, "tidy")
            await ctx.action("tell", world.do, "tell", approval=None if world.is_broken else Approval("Tell?"))

    async with Harness(desk, replay=False) as harness:
        task = await harness.start(job)
        if task.questions:
            await {"denied": lambda: task.deny("go"), "cancel": task.cancel}.get(ending, lambda: harness.advance(500))()
        task = await mended(harness, world, task, "canceled" if ending == "cancel" else "failed", keep_done=True)
        if task.questions:
            await harness.advance(99)
            await task.approve("go")
        assert task.state == "completed", task
    assert [world.did[it] for it in ("first", "ship", "tidy", "tell")] == [1, 1, 2, 1]


async def test_an_action_is_not_repeated_along_a_chain_of_retries_that_do_not_all_reach_it(desk, world):
    attempts = count()

    @desk.task
    async def job(ctx):
        attempt = await ctx.step("which", lambda: 0) + len(world.keys)
        try:
            await ctx.step("fragile", world.fragile)
        finally:
            if attempt != 1:
                await ctx.action("tell", world.do, "tell")

    async with Harness(desk) as harness:
        task = await harness.start(job)
        for _ in range(2):
            world.keys.append(next(attempts))
            task = await harness.retry(task, keep_done=True)
        assert (await mended(harness, world, task, keep_done=True)).steps["tell"] == "tell"
    assert world.did["tell"] == 1


async def test_an_undone_action_has_a_new_key_and_approval_and_no_step_keeps_its_old_result(desk, world):
    @desk.task
    async def job(ctx):
        await ctx.step("first", world.do, "first")
        seat = await ctx.action("reserve", world.reserve, undo=world.release, approval=Approval("Reserve?"))
        label = await ctx.step("label", lambda: f"seat {seat}")
        await ctx.action("tell", world.do, "tell")
        return await ctx.step("print", world.fragile, label)

    async with Harness(desk) as harness:
        task = await harness.start(job)
        await task.approve("reserve")
        task = await mended(harness, world, task)
        assert len(world.keys) == 1
        await task.approve("reserve")
        assert task.result == "seat 2"
    assert len(set(world.keys)) == 2
    assert world.did == {"first": 1, "tell": 1, "release 1": 1, "seat 2": 1}


@pytest.mark.parametrize("is_decorated", [False, True])
async def test_a_done_action_whose_arguments_change_waits_for_an_operator(desk, world, is_decorated):
    @action(idempotent=True)
    async def tell(what: str) -> str:
        return await world.do(what)

    @desk.task
    async def job(ctx):
        text = f"seat {await ctx.action('reserve', world.reserve, undo=world.release)}"
        await (tell(text) if is_decorated else ctx.action("tell", world.do, text, reconcile=Done))
        await ctx.step("fragile", world.fragile)
        return await tell("farewell")

    async with Harness(desk) as harness:
        task = await mended(harness, world, await harness.start(job))
        assert "with other arguments" in task.problem
        await task.resolve(task.problem.split("'")[1], Done("told"))
        assert task.result == "farewell"
    assert (world.did["seat 1"], world.did["seat 2"]) == (1, 0)


async def test_a_failed_action_is_dispatched_again_and_a_map_goes_on(desk, world):
    async def pay():
        world.keys.append(idempotency_key())
        if len(world.keys) == 1:
            raise ActionFailed("No.")

    async def item(number: int) -> str:
        return await (world.fragile if number in (3, 4) else world.do)(str(number))

    @desk.task
    async def job(ctx):
        await ctx.action("pay", pay)
        return "".join(await ctx.map("items", item, range(8), concurrency=2))

    async with Harness(desk) as harness:
        task = await harness.retry(await harness.start(job))
        assert (await mended(harness, world, task)).result == "01234567"
    assert len(set(world.keys)) == len(world.keys) == 2
    assert [world.did[it] for it in "012"] == [1, 1, 1]


@pytest.mark.parametrize("way", ["run", "start"])
async def test_finished_children_are_kept_and_the_others_are_retried_by_the_same_rules(desk, world, way):
    @desk.task
    async def root(ctx):
        if way == "run":
            return await asyncio.gather(ctx.run(part, name="good"), ctx.run(middle), ctx.run(part, name="slow"))
        children = [await ctx.start(part, name="good"), await ctx.start(middle), await ctx.start(part, name="slow")]
        await ctx.step("note", world.do, children[1].key)
        return [await child for child in children]

    @desk.task(hidden=True)
    async def middle(ctx):
        return await ctx.run(part, name="bad")

    @desk.task(hidden=True)
    async def part(ctx, name: str):
        await ctx.action("pay", world.do, f"{name} {ctx.key}")
        await ctx.sleep("nap", {"good": 1, "bad": 2, "slow": 100}[name])
        return await ctx.step("last", world.fragile if name == "bad" else world.do, name)

    async with Harness(desk) as harness:
        first = await harness.start(root)
        await harness.advance(3)
        assert sorted(it.state for it in first.children) == ["canceled", "completed", "failed"]
        with pytest.raises(WrongState, match=f"tasks retry {first.key}"):
            await harness.retry(first.children[1])
        task = await mended(harness, world, await harness.retry(first))
        await harness.advance(100)
        assert task.result == ["good", "bad", "slow"]
    assert set(world.did.values()) == {1}
    assert len(world.did) == 6 + (way == "start")


async def test_a_child_whose_failure_was_caught_can_stay_and_one_that_is_gone_refuses_the_retry(desk, world):
    @desk.task
    async def root(ctx, catches: bool):
        with suppress(StepFailed if catches else ()):
            await ctx.run(child)
        await ctx.step("on", world.do, "on")
        return await ctx.step("fragile", world.fragile)

    @desk.task
    async def child(ctx):
        await ctx.step("fragile", world.fragile, "child")

    async with Harness(desk) as harness:
        tasks = [await harness.start(root, catches=it) for it in (True, False)]
        for task in tasks:
            await desk.erase(task=task.children[0].key)
        assert (await mended(harness, world, tasks[0], keep_failures=True)).result == "fragile"
        with pytest.raises(WrongState, match="was removed"):
            await harness.retry(tasks[1])
    assert not world.did["child"]


@on_sqlite
async def test_in_bulk_by_filter_and_on_a_new_version(app, launch, world, clock, operator):
    @app.task
    async def job(ctx):
        await ctx.step("first", world.do, "first")
        await ctx.run(child)

    @app.task(hidden=True)
    async def child():
        raise KeyError

    caller, keys = await launch(app), []
    for _ in range(4):
        keys.append(await caller.start("job"))
        await caller.reaches(keys[-1], State.FAILED)
        clock.advance(3600)

    @app.task(name="job", version=2)
    async def fixed(ctx):
        return await ctx.step("first", world.do, "first") + " fixed"

    window = ("tasks", "retry", "--since", "3.5h", "--until", "1.5h")
    for wrong in (["tasks", "retry"], [*window, keys[0]], [*window, "--state", "completed"], [*window, "--name", ""]):
        await operator(*wrong, "--yes", code=2)
    assert "no terminal" in await operator(*window, code=2)
    assert "Would retry 2 tasks." in await operator(*window, "--dry-run")
    assert "Would retry 0 tasks." in await operator(*window, "--owner", "acme/bob", "--dry-run")
    retried = (await operator.json(*window, "--name", "job", "--version", "2", "--yes"))["retried"]
    assert [it["id"] for it in retried] == keys[1:3]
    assert [await caller.result(it["retry"]) for it in retried] == ["first fixed"] * 2
    assert "Retried 0 tasks." in await operator(*window, "--yes")
    assert "already retried" in await operator("tasks", "retry", keys[1])
    assert world.did["first"] == 4


@on_sqlite
async def test_tasks_of_format_1_can_be_retried(store_url, clock, launch):
    load_sqlite(gzip.decompress((HERE / "sqlite-1.db.gz").read_bytes()), store_url)
    clock.advance(1)
    app = stored.make_app(store_url, clock, world := stored.World())
    caller = await launch(app)
    keys = {it.task.conversation_id: it.task.key for it in await newest(caller.store, Filter(), 100)}
    key = await app.retry(keys["canceled"])
    await caller.answer_later(key, "colour", "red")
    assert await caller.result(key) == "canceled: red"
    assert [it for it in world.calls if it.endswith("canceled")] == ["reserve canceled"]
    assert (await caller.reaches(await app.retry(keys["failed"]), State.FAILED)).status.text == "Out of stock."


async def test_the_cleanup_of_branches_that_a_bug_in_a_task_group_cancelled_runs_again(desk, world):
    @desk.task
    async def job(ctx):
        async def holder():
            try:
                await ctx.sleep("nap", 10)
                await ctx.action("ship", world.do, "ship")
            finally:
                await ctx.step("tidy", world.do, "tidy")

        async def buggy():
            await ctx.step("first", world.do, "first")
            await world.fragile()

        async with asyncio.TaskGroup() as group:
            group.create_task(holder())
            group.create_task(buggy())

    async with Harness(desk, replay=False) as harness:
        task = await mended(harness, world, await harness.start(job))
        await harness.advance(10)
        assert task.state == "completed", task
    assert [world.did[it] for it in ("first", "ship", "tidy")] == [1, 1, 2]


async def test_an_action_of_a_parallel_branch_is_not_repeated_though_its_step_now_gives_another_result(desk, world):
    @action
    async def tell(what: str) -> str:
        return await world.do(what)

    @desk.task
    async def job(ctx):
        async def slow():
            await ctx.sleep("nap", 10)
            await tell(f"draft {await ctx.step('draft', lambda: 2 - world.is_broken)}")

        failed, _ = await asyncio.gather(ctx.step("fragile", world.fragile), slow(), return_exceptions=True)
        if isinstance(failed, Exception):
            await tell("failed")
            raise failed
        await tell("done")

    async with Harness(desk) as harness:
        task = await harness.start(job)
        await harness.advance(10)
        task = await mended(harness, world, task, keep_done=True)
        await harness.advance(10)
        await task.resolve(task.problem.split("'")[1], Done("told"))
        assert task.state == "completed", task
    assert world.did == {"draft 1": 1, "failed": 1, "fragile": 1, "done": 1}


@on_sqlite
@pytest.mark.parametrize("words", [["retry", "--state", "failed"], ["erase", "--tenant", "acme"]])
async def test_a_closed_standard_input_cannot_confirm(app, launch, operator, monkeypatch, words):
    @app.task
    async def job(ctx):
        raise KeyError

    caller = await launch(app)
    await caller.reaches(await caller.start("job"), State.FAILED)
    monkeypatch.setattr("sys.stdin", None)
    with pytest.raises(typer.BadParameter, match="no terminal"):
        await asyncio.to_thread(cli, ["tasks", *words, "--store", operator.url], standalone_mode=False)
