"""The record of approvals, in `tasks approvals` and `tasks show`."""

import asyncio
import csv
import gzip
import io
import json
from contextlib import closing, suppress

import apsw
import pytest
from pydantic import SecretStr

from durabridge import Approval, Budget, Denied, State, TaskError, spend
from durabridge.contract import Answer
from durabridge.drivers import approval
from durabridge.engine.operating.approvals import export_approvals
from durabridge.engine.upkeep.retention import prune
from tests.drivers.engine import Engine
from tests.operate.conftest import on_sqlite
from tests.stored import app as stored
from tests.stored.make import HERE, load_sqlite
from tests.support import BOB, OTHER_ANN, Caller, eventually


async def transfer(amount: int) -> str:
    return f"paid {amount}"


async def pay(ctx, name, **options):
    asking = Approval(f"Pay {name}?", {"amount": 2**70}, approvers=["bob", "cy"], **options)
    with suppress(Denied):
        return await ctx.action(name, transfer, 5, approval=asking)


async def is_asked(caller, key, *ids):
    async def has_them():
        return {it.id for it in (await caller.supervisor.get(key)).status.questions} == set(ids)

    await eventually(has_them)


async def decide(caller, key, id, approved=True, reason=""):
    assert await caller.gateway.answer(BOB, key, {id: Answer({"approved": approved, "reason": reason})})


async def exported(operator, *options):
    return [json.loads(it) for it in (await operator("tasks", "approvals", "--json", *options)).splitlines()]


def outcomes(approvals):
    return {it["id"]: (it["outcome"], it["by"], it["reason"]) for it in approvals}


async def test_every_ending_is_kept_when_the_journal_has_dropped_it(make_app, launch, operator, clock):
    app = make_app(max_events=2)

    @app.task
    async def many(ctx):
        async def give_up():
            asking = asyncio.create_task(pay(ctx, "dropped"))
            await ctx.receive("drop")
            asking.cancel()

        await asyncio.gather(pay(ctx, "yes"), pay(ctx, "no"), pay(ctx, "late", timeout=60), pay(ctx, "cut"), give_up())

    caller = await launch(app)
    began = clock()
    await is_asked(caller, key := await caller.start("many"), "yes", "no", "late", "cut", "dropped")
    await caller.parked(key)
    assert {it["outcome"] for it in await exported(operator)} == {"open"}
    clock.advance(10)
    await decide(caller, key, "yes", reason="Known customer")
    await decide(caller, key, "no", approved=False, reason="Too much")
    await app.send(key, "drop", None)
    await is_asked(caller, key, "late", "cut")
    await caller.parked(key)
    clock.advance(100)
    await is_asked(caller, key, "cut")
    await operator("tasks", "cancel", key, "--by", "olga")
    await caller.reaches(key, State.CANCELED)

    found = {it["id"]: it for it in await exported(operator)}
    assert outcomes(found.values()) == {
        "yes": ("approved", "bob", "Known customer"),
        "no": ("denied", "bob", "Too much"),
        "late": ("expired", None, None),
        "dropped": ("withdrawn", None, "The task went on without it."),
        "cut": ("withdrawn", "olga", "The task was canceled."),
    }
    assert [round(found[id]["closed_at"] - began) for id in ("yes", "late", "cut")] == [10, 60, 110]
    asked = {"task": key, "tenant": "acme", "requester": "ann", "prompt": "Pay no?", "details": {"amount": 2**70}}
    assert found["no"].items() >= {**asked, "approvers": ["bob", "cy"], "unknown": []}.items()
    assert round(found["no"]["asked_at"] - began) == 0

    plain, with_values = await operator.show(key), await operator.show(key, "--values")
    assert "no: Pay no?\n    Asked by ann at 2027-01-15 08:00:00Z, for bob or cy to decide" in plain
    assert "Denied by bob at 2027-01-15 08:00:10Z\n" in plain
    assert ("Too much" in plain, str(2**70) in plain) == (False, False)
    assert f'Details: {{"amount": {2**70}}}' in with_values
    assert "Denied by bob at 2027-01-15 08:00:10Z: Too much" in with_values

    await app.erase(task=key)
    assert await exported(operator) == []


async def test_tasks_that_change_during_an_export_come_once(make_app, launch, monkeypatch):
    for module in ("sqlite.admin", "postgres.admin", "redis.indexes"):
        monkeypatch.setattr(f"durabridge.stores.{module}.SCAN_BATCH", 2)
    app = make_app()

    @app.task
    async def ask(ctx):
        await pay(ctx, "fee")

    caller = await launch(app)
    keys = [await caller.start("ask") for _ in range(8)]
    for key in keys:
        await is_asked(caller, key, "fee")

    async def finish(keys):
        for key in keys:
            await decide(caller, key, "fee")
            await caller.reaches(key, State.COMPLETED)

    await finish(keys[:3])
    export = export_approvals(caller.store)
    found = [await anext(export) for _ in range(4)]
    await finish(keys[3:])
    found += [it async for it in export]
    assert sorted(it.task for it in found) == sorted(keys)


@on_sqlite
async def test_an_approval_that_a_block_hides_keeps_its_first_time(app, launch, operator, clock):
    def lose_the_reply():
        raise ConnectionError

    @app.task
    async def both(ctx):
        async def block():
            await ctx.receive("now")
            await ctx.action("send", lose_the_reply)

        await asyncio.gather(pay(ctx, "fee"), block())

    caller = await launch(app)
    await is_asked(caller, key := await caller.start("both"), "fee")
    [first] = await exported(operator)
    await app.send(key, "now", None)
    await caller.reaches(key, State.BLOCKED)
    assert outcomes(await exported(operator)) == {"fee": ("withdrawn", None, "The task was blocked.")}
    clock.advance(86_400)
    await operator("tasks", "resolve", key, "--done")
    await is_asked(caller, key, "fee")
    await decide(caller, key, "fee")
    [last] = await exported(operator, "--until", "2027-01-16")
    assert (last["asked_at"], last["outcome"]) == (first["asked_at"], "approved")


@on_sqlite
async def test_a_child_s_approval_is_one_record_wherever_it_is_decided(make_app, launch, operator, clock):
    app = make_app()

    @app.task
    async def child(ctx, pin: SecretStr):
        async def inside():
            await ctx.approve("inner", Approval(f"Use {pin.get_secret_value()}?", approvers=["bob"]))

        await asyncio.gather(pay(ctx, "above"), pay(ctx, "below"), ctx.step("nest", inside, nested=True))

    @app.task
    async def parent(ctx):
        await ctx.run(child, pin="MARKER-1234")

    async with app.running() as running:
        caller = Caller(running)
        key = await caller.start("parent")

        async def shown():
            questions = (await caller.supervisor.get(key)).status.questions
            return len(questions) == 3 and {it.id.rpartition("/")[2]: it.id for it in questions}

        ids = await eventually(shown)
        [child_key] = {it["task"] for it in await exported(operator)}
        await decide(caller, child_key, "below", approved=False)
        await is_asked(caller, key, ids["above"], ids["inner"])

    async with app.running(worker=False) as running:
        decided_at = clock()
        for name in ("above", "inner"):
            await decide(Caller(running), key, ids[name])
    clock.advance(3600)
    await (await launch(app)).reaches(key, State.COMPLETED)

    found = {it["id"]: it for it in await exported(operator)}
    expected = {"above": "approved", "below": "denied", "nest/inner": "approved"}
    assert {id: it["outcome"] for id, it in found.items()} == expected
    assert len(await exported(operator)) == 3
    assert (found["above"]["parent"], round(found["above"]["closed_at"] - decided_at)) == (key, 0)
    in_parent = (await operator.json("tasks", "show", key, "--values"))["approvals"]
    assert {it["id"].partition("/")[2]: it["outcome"] for it in in_parent if it["child"] == child_key} == expected
    assert "MARKER" not in json.dumps([found, in_parent])


@on_sqlite
async def test_remote_work_a_budget_and_a_task_that_fails_meanwhile(app, launch, operator):
    engine = Engine()
    engine.shows(approval("pay", "Pay remotely?", {"cents": 5}, approvers=["bob"]))
    app.add(engine, name="remote")

    async def think():
        spend(tokens=10)

    @app.task(budget=Budget(tokens=10, ask_for={"tokens": 10}, approvers=["bob"]))
    async def costly(ctx):
        for name in ("one", "two"):
            await ctx.step(name, think)

    @app.task
    async def failing(ctx):
        async def fail():
            await ctx.receive("now")
            raise TaskError("No.")

        await asyncio.gather(pay(ctx, "left"), fail())

    caller = await launch(app)
    for name, id in (("remote", "work:pay"), ("costly", "budget#more-1")):
        await is_asked(caller, key := await caller.start(name), id)
        await decide(caller, key, id, reason=name)
    await is_asked(caller, key := await caller.start("failing"), "left")
    await app.send(key, "now", None)
    await caller.reaches(key, State.FAILED)
    assert outcomes(await exported(operator)) == {
        "work:pay": ("approved", "bob", "remote"),
        "budget#more-1": ("approved", "bob", "costly"),
        "left": ("withdrawn", None, "The task ended."),
    }


@on_sqlite
async def test_a_retry_keeps_the_approvals_that_it_rests_on(app, launch, operator):
    is_broken = True

    async def fragile():
        if is_broken:
            raise KeyError

    @app.task
    async def child(ctx):
        await pay(ctx, "fee")

    @app.task
    async def order(ctx):
        await pay(ctx, "first")
        await ctx.run(child)
        await ctx.step("fragile", fragile)

    caller = await launch(app)
    key = await caller.start("order")
    for _ in range(2):

        async def next_question():
            return (await caller.supervisor.get(key)).status.questions

        await decide(caller, key, (await eventually(next_question))[0].id, reason="Fine")
    await caller.reaches(key, State.FAILED)
    askers = {it["prompt"]: it["task"] for it in await exported(operator)}
    is_broken = False
    await caller.reaches(retry := await app.retry(key), State.COMPLETED)
    await app.erase(task=key)
    kept = await exported(operator)
    assert {it["prompt"]: it["inherited_from"] for it in kept} == askers
    assert [(it["task"], it["outcome"], it["by"], it["reason"]) for it in kept] == [
        (retry, "approved", "bob", "Fine")
    ] * 2
    await prune(caller.store, 0)
    assert await exported(operator) == []


@on_sqlite
async def test_filters_and_a_spreadsheet(app, launch, operator, clock):
    @app.task
    async def ask(ctx, prompts: list[str]):
        await asyncio.gather(*(ctx.approve(f"a{n}", Approval(it, {"é": it})) for n, it in enumerate(prompts)))

    caller = await launch(app)
    risky = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\uff1d1", "00123", "1/2", "Mar 3", "TRUE", "'quoted"]
    prompts = [*risky, 'Zoë said "no",\ntwice', "a;=1+1", "a\x1b[2J"]
    await caller.until(await caller.start("ask", prompts=prompts), lambda it: len(it.questions) == len(prompts))
    clock.advance(86_400)
    other = Caller(caller.running, OTHER_ANN)
    await other.asked(await other.start("ask", prompts=["Later?"]), "a0")

    async def prompts_of(*options):
        return {it["prompt"] for it in await exported(operator, *options)}

    assert await prompts_of("--tenant", "globex") == await prompts_of("--since", "1h") == {"Later?"}
    assert await prompts_of("--until", "2027-01-16") == set(prompts)
    assert await prompts_of("--since", "2027-01-15T10:00+01:00", "--until", "2027-01-16") == set()
    assert "is not a time" in await operator("tasks", "approvals", "--since", "March", code=2)
    assert "period is empty" in await operator("tasks", "approvals", "--since", "1h", "--until", "1d", code=1)
    assert "a0: Later?" in await operator("tasks", "approvals", "--tenant", "globex")

    text = await operator("tasks", "approvals", "--csv", "--tenant", "acme")
    rows = {it["id"]: it for it in csv.DictReader(io.StringIO(text.removeprefix("\N{BYTE ORDER MARK}")))}
    cells = [rows[f"a{n}"]["prompt"] for n in range(len(prompts))]
    assert cells == [*(f"'{it}" for it in risky), 'Zoë said "no",\ntwice', "a;'=1+1", "a\\x1b[2J"]
    assert json.loads(rows["a0"]["details"]) == {"é": "=1+1"}
    assert (rows["a0"]["asked_at"], rows["a0"]["approvers"]) == ("2027-01-15 08:00:00Z", '["ann"]')
    assert len(rows["a0"]["task"]) == 34


@on_sqlite
@pytest.mark.parametrize("has_statuses", [True, False])
async def test_a_task_from_the_first_release_says_what_is_known(store_url, launch, operator, clock, has_statuses):
    load_sqlite(gzip.decompress((HERE / "sqlite-1.db.gz").read_bytes()), store_url)
    clock.advance(1)
    async with stored.make_app(store_url, clock, stored.World()).running() as running:
        [before] = await exported(operator)
        await decide(Caller(running), key := before["task"], "pay", reason="Fine")
        await Caller(running).result(key)
    assert (before["prompt"], before["approvers"], before["outcome"]) == ("Pay 40?", ["bob"], "open")

    # As if 0.1.0 had also stored the decision, and perhaps dropped the old statuses since.
    with closing(apsw.Connection(store_url.removeprefix("sqlite:///"))) as db:
        db.execute("DELETE FROM records WHERE section = 'approvals'")
        if not has_statuses:
            first = "'$.task.first_event', json_extract(CAST(header AS TEXT), '$.task.revision')"
            db.execute(
                f"UPDATE rows SET header = CAST(json_set(CAST(header AS TEXT), {first}) AS BLOB) WHERE key = ?", [key]
            )
    [after] = await exported(operator)
    assert outcomes([after]) == {"pay": ("approved", "bob", "Fine")}
    if has_statuses:
        assert (after["prompt"], after["asked_at"], after["unknown"]) == ("Pay 40?", before["asked_at"], [])
        assert after["closed_at"] > after["asked_at"]
    else:
        assert after["unknown"] == ["tool", "prompt", "details", "approvers", "asked_at", "expires_at", "closed_at"]
        assert "Not known: tool, prompt" in await operator.show(key)
