"""`tasks resolve`, `cancel` and `prune`, and the gauges."""

import asyncio

import pytest

from durabridge import Admission, Done, Retry, State, WrongState
from durabridge.engine.operating import census, interventions
from durabridge.engine.operating.census import DueWork
from durabridge.stores import open_store
from tests.operate.conftest import on_sqlite
from tests.stored.app import make_app as stored_app
from tests.support import BOB, Caller, all_keys


def lose_reply() -> int:
    raise ConnectionError("No reply.")


async def test_every_resolve_is_recorded_and_none_erases_another(operator, app, launch):
    @app.task
    async def pay(ctx) -> int:
        return await ctx.action("pay", lose_reply)

    caller = await launch(app)
    key = await caller.start()
    for options in (["--resume"], ["--done", "--result", '"many"', "--by", "olga"], ["--done", "--result", 5]):
        await caller.reaches(key, State.BLOCKED)
        await operator("tasks", "resolve", key, *options, LOGNAME="pat", SUDO_USER=None)
    assert await caller.result(key) == 5
    assert "many" not in await operator.show(key)
    report = await operator.json("tasks", "show", key, "--values")
    history = report["interventions"]
    assert [(it["kind"], it["by"], it["value"]) for it in history] == [
        ("resume", "pat", None),
        ("done", "olga", '"many"'),
        ("done", "pat", "5"),
    ]
    assert report["task"]["created_at"] < history[0]["at"] < history[1]["at"] < history[2]["at"]
    assert ("is unknown" in history[1]["problem"], "does not fit" in history[2]["problem"]) == (True, True)
    assert report["problem"] is None
    assert "Z  olga resolved 'pay' as done, with \"many\"" in await operator.show(key, "--values")
    assert "completed, not blocked" in await operator("tasks", "resolve", key, "--done", code=1)


@on_sqlite
async def test_a_failed_undo_is_resolved_and_the_failure_before_it_is_not_lost(operator, app, launch):
    def release(result):
        raise OSError("Cannot release.")

    @app.task
    async def book(ctx):
        await ctx.action("book", int, undo=release, retry=Retry(attempts=1))
        raise KeyError("the first cause")

    caller = await launch(app)
    await caller.reaches(key := await caller.start(), State.BLOCKED)
    text = await operator.show(key)
    assert all(it in text for it in ("will end failed", "--action undo:book --done", "Cannot release", "first cause"))
    assert "futures" not in text
    assert "is an undo" in await operator("tasks", "resolve", key, "--failed", "no", code=1)
    await operator("tasks", "resolve", key, "--done", "--by", "olga")
    await caller.reaches(key, State.FAILED)
    report = await operator.json("tasks", "show", key)
    assert "the first cause" in report["failure"]
    assert (report["steps"][-1]["outcome"], report["steps"][-1]["by"]) == ("done", "olga")


@on_sqlite
async def test_a_task_whose_code_changed_is_resumed_once_it_is_restored(operator, app, launch):
    amounts = [1]

    @app.task
    async def pay(ctx) -> str:
        await ctx.step("look", str, amounts[-1])
        return await ctx.receive("go", str)

    caller = await launch(app)
    await caller.reaches(key := await caller.start(), State.SLEEPING)
    amounts.append(2)
    await app.send(key, "go", "gone")
    await caller.reaches(key, State.BLOCKED)
    assert f"resolve {key} --resume  # once the problem" in await operator.show(key)
    assert "No action of this task is in doubt" in await operator("tasks", "resolve", key, "--done", code=1)
    amounts.pop()
    await operator("tasks", "resolve", key, "--resume")
    assert await caller.result(key) == "gone"


@on_sqlite
async def test_bad_input_is_named_and_changes_nothing(operator, app, launch):
    @app.task
    async def pay(ctx):
        await asyncio.gather(ctx.action("a", lose_reply), ctx.action("b", lose_reply))

    caller = await launch(app)
    before = await caller.reaches(key := await caller.start(), State.BLOCKED)
    for arguments, code, cause in [
        (["resolve", key], 2, "exactly one of"),
        (["resolve", key, "--done", "--resume"], 2, "exactly one of"),
        (["resolve", key, "--failed", " "], 2, "Say why"),
        (["resolve", key, "--resume", "--result", 1], 2, "--result goes with --done"),
        (["resolve", key, "--done", "--result", "ch_1"], 2, "--result '\"ch_1\"'"),
        (["resolve", key, "--done", "--result", "NaN"], 2, "not JSON"),
        (["resolve", key, "--resume", "--by", ""], 2, "Give your name"),
        (["resolve", key, "--done"], 1, "Say which with --action: 'a', 'b'"),
        (["resolve", key, "--done", "--action", "c"], 1, "Those are: a, b"),
        (["prune"], 2, "--older-than"),
        (["prune", "--older-than", 30], 2, "with a unit"),
        *(([it, key[:-1]], 1, "There is no task") for it in ("show", "watch", "cancel")),
        (["resolve", "\udcff", "--resume"], 1, "There is no task"),
    ]:
        assert cause in await operator("tasks", *arguments, code=code)
    assert await caller.get(key) == before


async def test_of_two_operators_at_once_one_is_heard_and_the_other_told(keys, store_url, clock):
    async with open_store(store_url, clock) as store:
        tries = (interventions.resolve(store, keys["blocked"], "pay", Done(by), by=by) for by in "ab")
        outcomes = await asyncio.gather(*tries, return_exceptions=True)
        [lost] = [by for by, it in zip("ab", outcomes, strict=True) if isinstance(it, WrongState)]
        history = interventions.history(await store.records(keys["blocked"], "about"))
    assert [it.by for it in history] == ["olga", "ab".replace(lost, "")]


async def test_cancel_is_recorded_and_honest(operator, keys, store_url, clock, world, launch):
    assert "is canceled" in await operator("tasks", "cancel", keys["queued"], "--by", "olga")
    assert "is canceled" in await operator("tasks", "cancel", keys["queued"], "--by", "pat")
    assert [it["by"] for it in (await operator.json("tasks", "show", keys["queued"]))["interventions"]] == ["olga"]
    assert "already completed" in await operator("tasks", "cancel", keys["completed"], code=1)
    caller = await launch(stored_app(store_url, clock, world))
    assert "The cancel is stored" in await operator("tasks", "cancel", keys["blocked"])
    await caller.reaches(keys["blocked"], State.BLOCKED)
    await operator("tasks", "resolve", keys["blocked"], "--failed", "The bank has no such payment.")
    await caller.reaches(keys["blocked"], State.CANCELED)
    assert "release blocked" in world.calls


@pytest.mark.parametrize("store_url", ["redis"], indirect=True)
async def test_a_worker_that_never_polls_is_woken(operator, make_app, launch):
    app = make_app(poll_seconds=3600)

    @app.task
    async def pay(ctx):
        await ctx.action("pay", lose_reply)
        await ctx.receive("never")

    caller = await launch(app)
    await caller.reaches(key := await caller.start(), State.BLOCKED)
    await operator("tasks", "resolve", key, "--done", "--result", 1)
    await caller.reaches(key, State.SLEEPING)
    await operator("tasks", "cancel", key)
    await caller.reaches(key, State.CANCELED)


async def test_prune_removes_what_its_dry_run_counted(operator, keys, store_url, clock, world, launch):
    idle = await launch(stored_app(store_url, clock, world), worker=False)
    await idle.cancel(await idle.start("order", case="alone"))
    turn = await idle.supervisor.create(idle.identity, turn_of("failed"))
    clock.advance(31 * 86_400)
    await idle.cancel(young := await idle.start("order", case="young"))
    before = set(await all_keys(idle.store))
    # The completed one has a webhook to deliver, and the failed one a later turn.
    counts = {"tasks": 4, "uploads": 1, "kept": 2}
    assert await operator.json("tasks", "prune", "--older-than", "30d", "--dry-run") == {"dry_run": True, **counts}
    assert "Removed 0 finished tasks and 0 uploads" in await operator("tasks", "prune", "--older-than", "5w")
    assert set(await all_keys(idle.store)) == before
    assert await operator.json("tasks", "prune", "--older-than", "30d") == {"dry_run": False, **counts}
    left = set(await all_keys(idle.store))
    assert len(before - left) == 5
    assert {turn, young} <= left
    assert {case for case, key in keys.items() if key not in left} == {"crashed", "rejected", "canceled"}


def turn_of(conversation):
    return Admission("order", {"case": "turn"}, conversation_id=conversation)


async def test_the_census_counts_what_is_due_by_name_and_what_is_blocked(app, make_app, launch, clock, monkeypatch):
    async def job(ctx):
        await ctx.action("pay", lose_reply)

    async def nap(ctx):
        await ctx.sleep("nap", 1000)

    newer = make_app()
    app.task(job), app.task(nap), newer.task(version=2)(job)
    ann, second = await launch(app, worker=False), await launch(newer, worker=False)
    for caller, name in ((ann, "job"), (Caller(ann.running, BOB), "job"), (ann, "nap")):
        await caller.supervisor.run(await caller.start(name))
    await ann.cancel(await ann.start("nap"))
    assert await census.take_census(ann.store) == census.Census({}, blocked=2)
    await ann.start("job")
    clock.advance(60)
    await second.start("job"), await second.start("job")
    assert (await census.take_census(ann.store)).backlogs == {"job": DueWork(3, pytest.approx(60, abs=0.1))}
    monkeypatch.setattr(census, "MOST_COUNTED", 2)
    assert (await census.take_census(ann.store)).backlogs["job"].due == 2
