"""What operators and the test kit see of child tasks."""

from datetime import UTC, datetime

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from pydantic import SecretStr

from durabridge import App, State, StepFailed, TaskError, telemetry
from durabridge.engine.operating.inspection import inspect_task
from durabridge.engine.task.header import read_header
from durabridge.testing import Harness
from tests.operate.conftest import on_sqlite
from tests.support import ANN, eventually


async def child_of(caller, key, state):
    async def find():
        steps = (await inspect_task(caller.store, key)).steps
        headers = [await read_header(caller.store, it.child) for it in steps if it.child]
        return next((it.task.key for it in headers if it and it.task.status.state == state), None)

    return await eventually(find)


@on_sqlite
@pytest.mark.parametrize("is_failing", [False, True])
async def test_a_parent_shows_its_children_and_the_one_that_it_waits_for(app, launch, operator, is_failing):
    @app.task
    async def parent(ctx):
        await ctx.run(child, how="good")
        await (await ctx.start(child, how="bad")).wait()
        stuck = await ctx.start(child, how="stuck")
        if is_failing:
            await ctx.receive("fail")
            raise TaskError("No more.")
        await stuck

    results = {"good": "a result"}

    async def unsure():
        raise ConnectionError

    @app.task(hidden=True)
    async def child(ctx, how: str) -> str:
        if how == "stuck":
            await ctx.action("pay", unsure)
        return results[how]

    caller = await launch(app)
    key = await caller.start("parent")
    stuck = await child_of(caller, key, State.BLOCKED)
    if is_failing:
        await app.send(key, "fail")

    async def is_at_rest():
        header = await read_header(caller.store, key)
        is_parked = await caller.is_parked(key) and header.awaits_children == is_failing
        return is_parked and f"{stuck}, which is blocked" in await operator.show(key)

    await eventually(is_at_rest)
    shown = await operator.show(key)
    assert f"durabridge tasks show {stuck}" in shown
    assert "KeyError: 'bad'" in shown
    assert "a result" not in shown
    report = await operator.json("tasks", "show", key, "--values")
    assert [(it["outcome"], it["value"]) for it in report["steps"] if it["child"]] == [
        ("done", '"a result"'),
        ("failed", None),
        ("waiting", None),
    ]
    assert (await operator.json("tasks", "show", stuck))["task"]["parent"] == key
    assert f"A child of task {key}" in await operator("tasks", "watch", report["steps"][0]["child"])


@on_sqlite
async def test_secrets_stay_masked_between_parent_and_child(app, launch, operator):
    @app.task
    async def parent(ctx, token: SecretStr):
        made = await ctx.run(maker)
        try:
            await ctx.run(child, plain=token.get_secret_value(), given=SecretStr("hush-given"))
        except StepFailed as error:
            raise KeyError(made.get_secret_value()) from error

    @app.task(hidden=True)
    async def maker() -> SecretStr:
        return SecretStr("hush-returned")

    @app.task(hidden=True)
    async def child(ctx, plain: str, given: SecretStr):
        answer = await ctx.ask("pin", f"For {given.get_secret_value()}?", SecretStr)
        raise ValueError(f"Wrong: {plain} {given.get_secret_value()} {answer.get_secret_value()}")

    async def shown(key):
        text = await operator.show(key, "--values", "--all") + await operator.show(key, "--values", "--json")
        assert "hush" not in text
        return text

    caller = await launch(app)
    key = await caller.start("parent", token="hush-parent")
    [question] = (await caller.reaches(key, State.INPUT_REQUIRED)).status.questions
    asker, made = await child_of(caller, key, State.INPUT_REQUIRED), await child_of(caller, key, State.COMPLETED)
    assert "For **" in await shown(key)
    await caller.answer(key, question.id, "hush-answer")
    await caller.reaches(key, State.FAILED)
    assert "Wrong: **" in await shown(asker)
    for it in (asker, made):
        await app.erase(task=it)
    assert "Wrong: **" in await shown(key)


async def test_the_test_kit_shows_stubs_and_starts_children():
    app, asked = App("kit"), []

    @app.task
    async def parent(ctx) -> list[int]:
        return [await ctx.run(child, number=it) for it in (1, 2)]

    @app.task(hidden=True)
    async def child(number: int) -> int:
        return 2 * number

    async with Harness(app) as harness:
        task = await harness.start(parent)
        assert [(it.name, it.result) for it in task.children] == [("child", 2), ("child", 4)]
        assert list(task.steps.values()) == [2, 4]
    async with Harness(app, stubs={child: lambda number: asked.append(number) or 7}) as harness:
        assert await harness.run(parent) == [7, 7]
        assert await harness.run(child, number=4) == 8
    assert asked == [1, 2]
    async with Harness(app, stubs={"child": TaskError("Down.")}) as harness:
        assert (await harness.start(parent)).status == "Down."


async def test_children_and_ticks_are_counted(monkeypatch):
    app, reader = App("counted"), InMemoryMetricReader()
    meter = MeterProvider([reader], shutdown_on_exit=False).get_meter("test")
    for name in ("children", "ticks"):
        monkeypatch.setattr(telemetry, name, meter.create_counter(name))

    @app.task
    async def parent(ctx):
        await ctx.run(child)

    @app.task
    async def child():
        pass

    app.schedule(parent, "* * * * *", owner=ANN)
    async with Harness(app, schedules=True, now=datetime(2027, 1, 1, 0, 0, 30, tzinfo=UTC)) as harness:
        await harness.advance(120)
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    points = {(it.name, *point.attributes.values()): point.value for it in metrics for point in it.data.data_points}
    assert points == {("children", "child", "completed"): 2, ("ticks", "parent", "started"): 2}
