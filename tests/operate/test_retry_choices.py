"""Where a retry cannot know what is right, and so stops for the operator."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest

from durabridge import App, State, TaskError, WrongState
from durabridge.testing import Harness
from tests.operate.conftest import on_sqlite
from tests.operate.mending import World, mended

KEEP_FAILURES = {"keep_failures": True}


@pytest.mark.parametrize(("choice", "letters"), [("keep", 3), ("start", 5)])
async def test_a_child_with_new_arguments_does_not_repeat_the_action_of_an_old_one(choice, letters):
    desk, world, numbers = App("desk"), World(), count()

    @desk.task(hidden=True)
    async def post(ctx, text: str):
        return await ctx.action("mail", world.do, text)

    @desk.task(hidden=True)
    async def send(ctx, text: str):
        return await ctx.run(post, text=text)

    @desk.task
    async def job(ctx):
        async def one(who):
            if who == "bob":
                await ctx.step("fragile", world.fragile)
            await ctx.sleep(f"nap {who}", 1)
            return await ctx.run(send, text=await ctx.step(who, lambda: f"{who} {next(numbers)}"))

        results = await asyncio.gather(*map(one, ["ann", "bob", "cy"]), return_exceptions=True)
        if isinstance(results[1], Exception):
            raise results[1]
        return results

    async with Harness(desk) as harness:
        task = await harness.start(job)
        await harness.advance(2)
        task = await mended(harness, world, task)
        await harness.advance(2)
        assert (task.state, len(world.did)) == ("blocked", 3)
        assert f"tasks cancel {task.key}" in task.problem
        await task.cancel()
        task = await harness.retry(task, changed_children=choice)
        await harness.advance(2)
        assert [it.split()[0] for it in task.result] == ["ann", "bob", "cy"]
        assert all(world.did[it] == 1 for it in task.result)
    assert len(world.did) - 1 == letters


def desk_that_posts(world):
    desk = App("desk")

    @desk.task(hidden=True)
    async def post(ctx, text: str):
        if not text.startswith("draft"):
            await ctx.action("mail", world.do, text)
        return text

    return desk, post


async def test_a_child_with_new_arguments_repeats_no_action_in_cleanup():
    world, numbers, refusals = World(), count(), []
    desk, post = desk_that_posts(world)

    @desk.task
    async def job(ctx):
        with suppress(KeyError):
            await ctx.step("optional", world.fragile, "optional")
        text = await ctx.step("text", lambda: f"letter {next(numbers)}")
        try:
            if not world.is_broken:
                await ctx.receive("never")
        finally:
            try:
                await ctx.run(post, text=text)
            except RuntimeError as error:
                await ctx.step("note", refusals.append, str(error))
                await ctx.sleep("so that the refusal is replayed", 1)
        raise TaskError("Sorry.")

    async with Harness(desk) as harness:
        task = await mended(harness, world, await harness.start(job), keep_done=True)
        await task.cancel()
        await harness.advance(2)
        assert task.state == "canceled"
    assert [it for it in world.did if it.startswith("letter")] == ["letter 0"]
    assert ["could repeat an action" in it for it in refusals] == [True]


@pytest.mark.parametrize("change", ["moved", "behind one with no action"])
async def test_keeping_changed_children_repeats_no_action(change):
    world, numbers = World(), count()
    desk, post = desk_that_posts(world)

    @desk.task
    async def job(ctx):
        with suppress(KeyError):
            await ctx.step("optional", world.fragile, "optional")
        number = await ctx.step("number", lambda: next(numbers))
        if change == "moved":
            letter = ctx.run(post, text=f"letter {number}")
            results = await (asyncio.gather(letter) if number else letter)
        else:
            results = [await ctx.run(post, text=f"{it} {number}") for it in ("draft", "letter")]
        if not number:
            raise TaskError("Sorry.")
        return results

    async with Harness(desk) as harness:
        task = await mended(harness, world, await harness.start(job), keep_done=True, changed_children="keep")
        assert task.state == "blocked" if change == "moved" else task.result == ["draft 0", "letter 0"]
    assert [it for it in world.did if it.startswith("letter")] == ["letter 0"]


@pytest.mark.parametrize("way", ["action", "child", "branch", "caught"])
@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_task_that_acted_on_its_failure_is_retried_only_on_purpose(way, is_nested):
    desk, world = App("desk"), World()

    @desk.task(hidden=True)
    async def release(ctx):
        await ctx.action("free", world.do, "release")

    @desk.task
    async def job(ctx):
        await ctx.action("book", world.do, "book")
        try:
            return await ctx.step("fragile", world.fragile)
        except KeyError:
            call = ctx.run(release) if way == "child" else ctx.action("release", world.do, "release")
            await (asyncio.gather(call) if way == "branch" else call)
            if way != "caught":
                raise
        raise TaskError("Sorry.")

    @desk.task
    async def root(ctx):
        return await ctx.run(job)

    async with Harness(desk) as harness:
        task = await harness.start(root if is_nested else job)
        with pytest.raises(WrongState, match=r"release.*--keep-done"):
            await mended(harness, world, task)
        assert (await harness.retry(task, keep_done=True)).result == "fragile"
    assert world.did == {"book": 1, "release": 1, "fragile": 1}


@pytest.mark.parametrize(
    ("ending", "options", "result"),
    [("own", {}, ["a"]), ("own", KEEP_FAILURES, None), ("step", {}, ["a"]), ("step", KEEP_FAILURES, [])],
)
async def test_caught_failures_run_again_unless_they_are_kept_on_purpose(ending, options, result):
    desk, world = App("desk"), World()

    @desk.task
    async def job(ctx):
        results = await asyncio.gather(ctx.step("a", world.fragile, "a"), return_exceptions=True)
        await ctx.step("log", world.fragile if ending == "step" else world.do, "log")
        if ending == "own" and results != ["a"]:
            raise TaskError("Some failed.")
        return [it for it in results if it == "a"]

    async with Harness(desk) as harness:
        task = await mended(harness, world, await harness.start(job), **options)
        assert (task.result if task.state == "completed" else None) == result


@on_sqlite
async def test_the_command_says_what_stands_in_the_way_and_how_to_go_on(app, launch, operator):
    world = World()

    @app.task
    async def job(ctx):
        with suppress(KeyError):
            await ctx.step("optional", world.fragile)
        try:
            await ctx.run(child)
        finally:
            await ctx.action("tell", world.do, "tell")

    @app.task(hidden=True)
    async def child(ctx):
        await ctx.step("fragile", world.fragile)

    caller = await launch(app)
    key = await caller.start("job")
    await caller.reaches(key, State.FAILED)
    world.is_broken = False
    assert "Left out: 1 child task." in await operator("tasks", "retry", "--name", "child", "--dry-run")
    assert "it did 'tell'" in await operator("tasks", "retry", "--name", "job", "--yes", code=1)
    retry = ("tasks", "retry", key, "--keep-done")
    assert "It keeps 1 failure." in await operator(*retry, "--dry-run", "--keep-failures")
    assert "failure" not in await operator(*retry, "--dry-run")
    await operator(*retry, "--changed-children", "maybe", code=2)
    stuck = (await operator.json(*retry, "--version", "7"))["retry"]
    assert f"tasks cancel {stuck}" in await operator(*retry, "--version", "1")
    await operator("tasks", "cancel", stuck)
    await caller.reaches(stuck, State.CANCELED)
    await caller.result((await operator.json("tasks", "retry", stuck, "--version", "1"))["retry"])
    assert world.did["tell"] == 1
