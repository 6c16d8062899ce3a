"""`Budget`, `spend` and `reserve=`."""

import asyncio
import decimal
import random
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from durabridge import (
    Admission,
    App,
    Budget,
    Host,
    Identity,
    InvalidInput,
    Limit,
    OverBudget,
    Retry,
    SetupError,
    State,
    Unavailable,
    action,
    spend,
    step,
)
from durabridge.contract import Answer, Query
from durabridge.engine.budgets.account_store import ACCOUNT, Address
from durabridge.engine.budgets.model import QUEUE
from durabridge.engine.budgets.reports import tenant_usage
from durabridge.engine.operating.inspection import inspect_task
from durabridge.engine.operating.migration import copy_all
from durabridge.engine.task.records import read_calls
from durabridge.engine.upkeep.retention import prune
from durabridge.stores import Owner, open_store
from durabridge.testing import Harness
from tests.support import ANN, BOB, OTHER_ANN, PATIENCE, Caller, Gate, ThreadGate, all_keys, eventually

ACME = Address(Owner("acme", ""))
CFO = Identity("acme", "cfo")
on_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


@step
async def think(number, tokens=10):
    spend(tokens=tokens)
    return number


async def think_until_refused():
    for number in range(100):
        try:
            await think(number)
        except OverBudget:
            return number
    return "never refused"


async def today(caller):
    return (await caller.supervisor.tenant_usage("acme"))[0].used


async def account_of(caller, address=ACME):
    row = await caller.store.get(address.key)
    return row and ACCOUNT.load(row.header)


async def settled(caller):
    async def is_settled():
        return not caller.supervisor.runner.started and QUEUE not in await caller.store.queues()

    await eventually(is_settled)


async def question_of(caller, key):
    async def asked():
        return (await caller.supervisor.get(key)).status.questions

    [question] = await eventually(asked)
    return question


async def decide(caller, key, approved, by=ANN):
    question = await question_of(caller, key)
    return await caller.gateway.answer(by, key, {question.id: Answer({"approved": approved})})


async def result_as_time_passes(caller, clock, key):
    async def has_ended():
        clock.advance(0.5 if await caller.is_parked(key) else 0)
        return (await caller.get(key)).status.state.is_terminal

    await eventually(has_ended)
    return await caller.result(key)


# Reporting.


async def test_usage_is_exact_and_counts_from_every_kind_of_step_once_across_replays():
    app = App("test")

    @step
    def in_thread():
        spend(usd=0.1)
        spend(usd=0.2, tokens=0)

    @action
    async def pay():
        await think("a step inside a step", 5)
        spend(usd="1000000.000001")

    @app.task
    async def work(ctx):
        await in_thread()
        await pay()
        await ctx.poll("look", lambda: spend(looks=1) or True)
        await ctx.ask("go", "Go on?")

    with decimal.localcontext(prec=3):
        async with Harness(app) as harness:
            task = await harness.start(work)
            await task.answer("go", "yes")
    assert (task.state, task.usage) == ("completed", {"usd": Decimal("1000000.300001"), "tokens": 5, "looks": 1})


async def test_spend_is_harmless_outside_a_task_and_refused_between_steps():
    assert await think(1) == 1
    app = App("test")

    @app.task
    async def work():
        spend(tokens=1)

    async with Harness(app) as harness:
        assert "outside a step" in (await harness.start(work)).problem


async def test_usage_is_in_the_commit_of_its_step(app, launch):
    @app.task
    async def work(ctx):
        await ctx.step("one", think, 1)
        await ctx.step("two", think, 2)

    caller, seen = await launch(app), []
    commit = caller.store.commit

    async def watched(it):
        seen.extend((name, it.header) for section, name in it.records if section == "calls")
        return await commit(it)

    caller.store.commit = watched
    await caller.run()
    assert [(name, b'"usage":{"tokens":"10"}' in header) for name, header in seen] == [("one", True), ("two", False)]
    assert b'"usage":{"tokens":"20"}' in seen[1][1]


async def test_tries_that_fail_time_out_or_are_cancelled_count(app, launch):
    held, thread = Gate(), ThreadGate()

    async def fail():
        spend(failed=1)
        raise OSError

    async def hang(unit, gate):
        try:
            await gate()
        finally:
            spend(**{unit: 1})

    def outlive():
        thread()
        spend(in_thread=1)

    @app.task
    async def work(ctx):
        with suppress(OSError):
            await ctx.step("fail", fail, retry=Retry(3, delay=0))
        with suppress(TimeoutError):
            await ctx.step("slow", hang, "timed_out", Gate(), timeout=0.01)
        await asyncio.gather(ctx.step("hang", lambda: hang("cancelled", held)), ctx.step("thread", outlive))

    caller = await launch(app)
    key = await caller.start()
    await held.reached.wait()
    await eventually(thread.reached.is_set)
    await caller.cancel(key)

    async def is_cut_off():
        return "cancelled" in (await caller.get(key)).usage

    await eventually(is_cut_off)
    thread.opened.set()
    view = await caller.reaches(key, State.CANCELED)
    await settled(caller)
    assert view.usage == await today(caller) == {"failed": 3, "timed_out": 1, "cancelled": 1, "in_thread": 1}
    assert (await read_calls(caller.store, key, "calls"))["fail"].used == {"failed": 3}


async def test_usage_is_stored_while_its_step_still_runs(app, launch, gate):
    async def stream():
        spend(tokens=7)
        await gate()

    @app.task
    async def work(ctx):
        await ctx.step("stream", stream)

    caller = await launch(app)
    key = await caller.start()
    assert await eventually(lambda: today(caller)) == (await caller.get(key)).usage == {"tokens": 7}


@on_sqlite
async def test_a_task_with_no_budget_and_no_usage_touches_no_other_row(app, launch):
    @app.task
    async def work(ctx):
        await ctx.step("one", lambda: spend(tokens=0))

    caller, keys = await launch(app), set()
    get = caller.store.get

    async def watched(key):
        keys.add(key)
        return await get(key)

    caller.store.get = watched
    key = await caller.start()
    await caller.result(key)
    await settled(caller)
    assert [*keys] == await all_keys(caller.store) == [key]


async def test_lost_replies_and_failed_commits_count_nothing_twice(make_app, launch, clock):
    apps, chance = [make_app(tenant_budget=Budget(tokens=10_000, per="day")) for _ in range(2)], random.Random(0)
    for app in apps:

        @app.task(budget=Budget(tokens=1000))
        async def work(ctx):
            for number in range(2):
                await ctx.step(f"think {number}", think, number, reserve={"tokens": 10})
                await ctx.sleep(f"park {number}", 1)

    def unreliable(commit):
        async def committing(it):
            luck = chance.random() if it.key.endswith((".account", ".usage")) else 1
            is_applied = luck > 0.1 and await commit(it)
            if luck < 0.25:
                raise Unavailable
            return is_applied

        return committing

    callers = [await launch(app) for app in apps]
    for caller in callers:
        caller.store.commit = unreliable(caller.store.commit)
    keys = [await caller.start() for caller in callers * 3]

    async def is_all_settled():
        if not any(it.supervisor.runner.started or it.supervisor.errands.running for it in callers):
            clock.advance(app.settings.lease_seconds / 2)
        states = {(await caller.get(key)).status.state for key in keys}
        return states == {State.COMPLETED} and QUEUE not in await caller.store.queues()

    await eventually(is_all_settled)
    assert [(await caller.get(key)).usage for key in keys] == [{"tokens": 20}] * 6
    assert await today(caller) == {"tokens": 120}
    assert not (await account_of(caller)).entries


# At the cap.


async def test_the_error_can_be_caught_and_a_replay_gives_it_again_though_the_period_has_ended():
    app = App("test", tenant_budget=Budget(tokens=25, per="day"))

    @app.task
    async def work(ctx):
        first = await think_until_refused()
        try:
            await think("once more")
        except OverBudget as error:
            facts = [str(error), *error.units, error.per]
        await ctx.sleep("tomorrow", 86_400)
        return [first, await think("again"), *facts]

    async with Harness(app) as harness:
        task = await harness.start(work)
        await harness.advance(86_401)
    assert task.result == [
        3,
        "again",
        "The tenant's budget for the day has 0 tokens left.",
        "tokens",
        "day",
    ]
    assert task.usage == {"tokens": 40}


async def test_an_action_is_refused_before_its_intent_and_undos_and_cleanup_are_not(app, launch):
    done = []

    def note(what):
        done.append(what)
        spend(tokens=1)

    @asynccontextmanager
    async def machine(ctx):
        try:
            yield
        finally:
            await ctx.step("exit", note, "exit")

    class Lease:
        def __init__(self, ctx):
            self.ctx = ctx

        async def __aenter__(self):
            pass

        async def __aexit__(self, *error):
            await self.ctx.step("aexit", note, "aexit")

    @app.task(budget=Budget(tokens=10))
    async def work(ctx):
        await ctx.action("book", note, "book", undo=lambda _: note("undo"))
        async with machine(ctx), Lease(ctx):
            try:
                await think(1)
            finally:
                await ctx.step("finally", note, "finally")
                await ctx.map("branch", note, ["branch"])
            await ctx.step("free", note, "free", free=True)
            try:
                await ctx.action("pay", note, "pay")
            except OverBudget:
                await ctx.step("fall back", note, "fall back")

    caller = await launch(app)
    key = await caller.start()
    view = await caller.reaches(key, State.FAILED)
    assert view.status.text == "The task's budget of 10 tokens has 0 tokens left."
    assert done == ["book", "finally", "branch", "free", "aexit", "exit", "undo"]
    assert view.usage == {"tokens": 17}
    assert list(await read_calls(caller.store, key, "actions")) == ["book"]


async def test_retries_and_polls_stop_at_the_cap():
    app = App("test")

    def fail():
        spend(tokens=10)
        raise OSError

    @app.task(budget=Budget(tokens=25))
    async def retrying(ctx):
        await ctx.step("fail", fail, retry=Retry(100))

    @app.task(budget=Budget(tokens=25))
    async def polling(ctx):
        await ctx.poll("look", fail, tolerate=Exception)

    async with Harness(app) as harness:
        tasks = [await harness.start(retrying), await harness.start(polling)]
        await harness.advance(60)
    assert [(it.state, it.usage) for it in tasks] == [("failed", {"tokens": 30})] * 2


async def test_children_share_their_parents_budget_and_may_have_a_tighter_one():
    app = App("test")

    @app.task(budget=Budget(tokens=100))
    async def parent(ctx):
        await think("own")
        return [await ctx.run(tight), await ctx.run(middle), await think_until_refused()]

    @app.task(hidden=True)
    async def middle(ctx):
        return await ctx.run(loose)

    @app.task(hidden=True, budget=Budget(tokens=20))
    async def tight():
        return await think_until_refused()

    @app.task(hidden=True, budget=Budget(tokens=1000))
    async def loose():
        return await think_until_refused()

    async with Harness(app) as harness:
        task = await harness.start(parent)
    assert (task.result, task.usage) == ([2, 7, 0], {"tokens": 100})


async def test_the_host_and_the_app_set_budgets_and_no_client_does(make_app, launch):
    class Plans(Host):
        async def admit(self, identity, request):
            if identity != BOB:
                return await super().admit(identity, request)
            plan = [Budget(tokens=90, per="day"), Budget(tokens=80, per="month")]
            return await self.supervisor.create(identity, request, budget=Budget(tokens=40), tenant_budget=plan)

    app = make_app(host=Plans, tenant_budget=lambda tenant: Budget(tokens=30, per="day") if tenant == "acme" else None)
    app.task(budget=Budget(tokens=20))(think_until_refused)
    ann = await launch(app)
    bob, stranger = Caller(ann.running, BOB), Caller(ann.running, OTHER_ANN)
    assert [await it.run() for it in (ann, ann, ann, bob, bob, stranger, stranger)] == [2, 1, 0, 4, 1, 2, 2]
    with pytest.raises(InvalidInput):
        await ann.gateway.start(ANN, Admission("think_until_refused", {"budget": {"tokens": 1000}}))


async def test_periods_are_cut_in_utc_and_none_is_reopened(make_app, launch, clock):
    clock.time = datetime(2027, 1, 31, 23, 59, tzinfo=UTC).timestamp()  # a Sunday
    app = make_app(tenant_budget=Budget(tokens=20, per="week"))
    app.task(think_until_refused)
    caller = await launch(app)
    spent = [await caller.run()]
    for seconds in (50, 20, -30, 86_400):
        await settled(caller)
        clock.advance(seconds)
        spent.append(await caller.run())
    assert spent == [2, 0, 2, 0, 0]
    periods = await tenant_usage(caller.store, "acme", with_past=True)
    assert [(it.per, it.label, it.used.get("tokens")) for it in periods] == [
        ("day", "2027-02-01", 20),
        ("week", "2027-W05", 20),
        ("month", "2027-02", 20),
        ("week", "2027-W04", 20),
        ("day", "2027-01-31", 20),
        ("month", "2027-01", 20),
    ]


# Reserving.


async def test_parallel_steps_wait_for_each_others_reservations_and_never_overspend(app, launch):
    running, most = set(), []

    @step(reserve=lambda number, at_most: {"tokens": at_most})
    async def call(number, at_most=40):
        running.add(number)
        most.append(len(running))
        await eventually(lambda: len(most) > 1)
        spend(tokens=10)
        running.remove(number)

    @app.task(budget=Budget(tokens=100))
    async def work():
        outcomes = await asyncio.gather(*map(call, range(12)), return_exceptions=True)
        return sum(isinstance(it, OverBudget) for it in outcomes)

    caller = await launch(app)
    key = await caller.start()
    assert await caller.result(key) == 5
    assert (max(most), (await caller.get(key)).usage) == (2, {"tokens": 70})


def add_holder(app, gate):
    async def hold():
        await gate()
        spend(tokens=10)

    @app.task
    async def holder(ctx):
        await ctx.step("hold", hold, reserve={"tokens": 80})


def add_waiter(app):
    @app.task(budget=Budget(tokens=500))
    async def waiter(ctx):
        return await ctx.step("think", think, 1, reserve={"tokens": 80}, timeout=5)


async def test_a_task_parks_while_another_has_reserved_the_room(make_app, launch, clock, gate):
    app = make_app(tenant_budget=Budget(tokens=100, per="day"))
    add_holder(app, gate)
    add_waiter(app)
    caller = await launch(app)
    await caller.start("holder")
    await gate.reached.wait()
    key = await caller.start("waiter")
    await caller.reaches(key, State.SLEEPING)
    await caller.parked(key)
    report = await inspect_task(caller.store, key)
    assert [it.kind for it in report.waits] == ["budget"]
    assert [it.reserved for it in report.usage.budgets] == [{}, {"tokens": 80}]
    gate.open()
    assert await result_as_time_passes(caller, clock, key) == 1


async def test_a_dead_workers_reservation_comes_back_though_nobody_takes_its_task(make_app, launch, clock, gate):
    dying, living = (make_app(tenant_budget=Budget(tokens=100, per="day")) for _ in range(2))
    add_holder(dying, gate)
    add_waiter(living)
    dead = await launch(dying, worker=False)
    dead.store.renew = lambda *_: None
    running = asyncio.create_task(dead.supervisor.run(await dead.start("holder")))
    await gate.reached.wait()
    caller = await launch(living)
    key = await caller.start("waiter")
    await caller.reaches(key, State.SLEEPING)
    clock.advance(living.settings.lease_seconds + 1)
    assert await result_as_time_passes(caller, clock, key) == 1
    gate.open()
    await running


# Asking for more.


async def test_an_owner_approves_more_once_for_parallel_steps_and_a_denial_is_final():
    app = App("test")

    @app.task(budget=Budget(tokens=10, ask_for={"tokens": 30}))
    async def work(ctx):
        await think("first")
        await ctx.map("each", think, [1, 2, 3], reserve={"tokens": 10})
        return [await think_until_refused(), await think_until_refused()]

    async with Harness(app) as harness:
        task = await harness.start(work)
        [question] = task.questions.values()
        assert question.prompt == "The task's budget of 10 tokens is spent. Allow 30 tokens more?"
        assert question.approval.details == {"task": "work", "owner": "tester", "more": {"tokens": "30"}}
        await harness.advance(86_400)
        await task.approve(question.id)
        assert (list(task.questions), task.usage) == (["budget#more-2"], {"tokens": 40})
        await task.deny("budget#more-2")
    assert task.result == [0, 0]


@on_sqlite
async def test_a_step_inside_a_step_asks_for_more_and_goes_on_where_it_was(app, launch):
    @app.task(budget=Budget(tokens=20, ask_for={"tokens": 30}))
    async def work(ctx):
        return await ctx.step("agent", think_until_refused)

    caller = await launch(app)
    key = await caller.start()
    await decide(caller, key, True)

    async def asks_again():
        return [it.id for it in (await caller.supervisor.get(key)).status.questions] == ["budget#more-2"]

    await eventually(asks_again)
    await decide(caller, key, False)
    assert await caller.result(key) == 5


async def test_a_request_expires_or_is_withdrawn_with_its_step():
    app = App("test")

    @app.task(budget=Budget(tokens=0, ask_for={"tokens": 10}, ask_timeout=600))
    async def work(ctx):
        with suppress(TimeoutError):
            async with asyncio.timeout(60):
                await think("impatient")
        await ctx.sleep("rest", 60)
        return await think_until_refused()

    async with Harness(app) as harness:
        task = await harness.start(work)
        seen = [list(task.questions)]
        for seconds in (61, 60, 600):
            await harness.advance(seconds)
            seen.append(list(task.questions))
    assert (seen, task.result) == ([["budget#more-1"], [], ["budget#more-2"], []], 0)


async def test_of_many_children_one_asks_the_parents_client():
    app = App("test")

    @app.task(budget=Budget(tokens=20, ask_for={"tokens": 100}))
    async def parent(ctx):
        return await asyncio.gather(*(ctx.run(child, number=it) for it in range(4)))

    @app.task(hidden=True)
    async def child(number: int):
        return await think(number)

    async with Harness(app) as harness:
        task = await harness.start(parent)
        await harness.advance(0.2)
        assert (len(task.questions), task.usage) == (1, {"tokens": 20})
        await task.approve("budget#more-1")
        await harness.advance(1)
    assert (task.result, task.usage) == ([*range(4)], {"tokens": 40})


async def test_only_the_approvers_of_a_tenants_budget_decide(make_app, launch, clock):
    app = make_app(tenant_budget=Budget(tokens=10, per="day", ask_for={"tokens": 20}, approvers=["cfo"]))

    @app.task(budget=Budget(tokens=1000, ask_for={"tokens": 1000}))
    async def work():
        return await think_until_refused()

    caller = await launch(app)
    assert await Caller(caller.running, CFO).run() == 1  # who may not approve a task of their own
    key = await caller.start()
    assert not await decide(caller, key, True, by=ANN)
    assert await decide(caller, key, True, by=CFO)
    await caller.parked(key)
    assert await decide(caller, key, False, by=CFO)
    assert await caller.result(key) == 2
    later = await caller.start()
    await question_of(caller, later)
    await caller.parked(later)
    await caller.cancel(later)
    last = await caller.start()

    async def asks_in_its_place():
        clock.advance(1)
        return (await caller.supervisor.get(last)).status.questions

    await eventually(asks_in_its_place)


async def test_a_step_that_waits_for_an_approval_holds_no_permit():
    app, one = App("test"), Limit("model", at_once=1)

    @app.task(budget=Budget(tokens=0, ask_for={"tokens": 10}))
    async def asking(ctx):
        return await ctx.step("think", think, 1, limit=one)

    @app.task
    async def other(ctx):
        return await ctx.step("think", think, 2, limit=one)

    async with Harness(app) as harness:
        task = await harness.start(asking)
        assert await harness.run(other) == 2
        await task.approve("budget#more-1")
    assert task.result == 1


# What is stored.


async def test_rows_go_with_their_tasks_and_the_tenants_does_not_grow(app, launch, clock):
    @app.task(budget=Budget(tokens=1000))
    async def parent(ctx):
        await asyncio.gather(*(ctx.run(child, number=it) for it in range(3)))

    @app.task(hidden=True, budget=Budget(tokens=100))
    async def child(number: int):
        await think(number)

    caller, sizes = await launch(app), []
    for _ in range(3):
        await caller.run()
        await settled(caller)
        sizes.append(len((await caller.store.get(ACME.key)).header))
    assert len(set(sizes)) == 1
    assert not await caller.store.records(ACME.key, "about")

    async def is_pruned():
        clock.advance(10)
        await prune(caller.store, 1)
        return not (await caller.supervisor.list(ANN, Query())).items

    await eventually(is_pruned)
    assert (await all_keys(caller.store), await today(caller)) == ([ACME.key], {"tokens": 90})
    await app.erase(owner=ANN)
    assert await today(caller) == {"tokens": 90}
    await app.erase(tenant="acme")
    assert await all_keys(caller.store) == []


async def test_a_spent_budget_stays_spent_in_a_store_that_it_is_migrated_to(make_app, launch, tmp_path, clock):
    app = make_app(tenant_budget=Budget(tokens=50, per="month"))

    @app.task(budget=Budget(tokens=30))
    async def work(ctx):
        await think("first")
        await ctx.ask("go", "Go on?")
        return await think_until_refused()

    caller = await launch(app)
    keys = [await caller.start(), await caller.start()]
    for key in keys:
        await caller.asked(key, "go")
    await caller.stop()
    source, app.store = app.store, f"sqlite:///{tmp_path / 'moved.db'}"
    async with open_store(source, clock) as old, open_store(app.store, clock) as new:
        await copy_all(old, new, lambda _: None)
    caller, results = await launch(app), []
    for key in keys:
        await caller.answer(key, "go", "")
        results.append(await caller.result(key))
    assert (results, await today(caller)) == ([2, 1], {"tokens": 50})


@pytest.mark.slow
@on_sqlite
async def test_a_parents_spending_children_write_bytes_in_proportion_to_their_number(make_app, launch):
    app = make_app(max_unfinished_tasks=5000, concurrency=16)

    @app.task(budget=Budget(tokens=100_000))
    async def parent(ctx, count: int):
        await asyncio.gather(*(ctx.run(child, number=it) for it in range(count)))

    @app.task(hidden=True)
    async def child(ctx, number: int):
        await ctx.step("think", think, number, reserve={"tokens": 20})

    caller, written = await launch(app), []
    commit = caller.store.commit

    async def watched(it):
        written[-1] += len(it.header) if it.key.endswith(".account") else 0
        return await commit(it)

    caller.store.commit = watched
    for count in (100, 400):
        written.append(0)
        key = await caller.start(count=count)
        await caller.gateway.wait(ANN, key, lambda _: False, 4 * PATIENCE)
        await caller.result(key)
        await settled(caller)
        assert (await caller.get(key)).usage == {"tokens": 10 * count}
    assert written[1] < 8 * written[0], written  # the square would be 16


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Budget, "needs an amount"),
        (lambda: Budget(tokens=-1), "tokens in Budget must be a number"),
        (lambda: Budget(usd="lots"), "usd in Budget must be a number"),
        (lambda: Budget(tokens=1, per="year"), "per is"),
        (lambda: Budget(tokens=1, ask_for={"usd": 1}), "own units"),
        (lambda: Budget(tokens=1, approvers=["cfo"]), "how much more"),
        (lambda: Budget(tokens=1, ask_for={"tokens": 1}, approvers="cfo"), "list of one or more"),
        (lambda: Budget(tokens=1, ask_for={"tokens": 1}, per="day"), "Name the approvers"),
        (lambda: App("test", tenant_budget=Budget(tokens=1)), "with a period"),
        (lambda: App("test", tenant_budget=[Budget(tokens=1, per="day")] * 2), "one budget for each"),
        (lambda: App("test").task(budget=Budget(tokens=1, per="day"))(think_until_refused), "has no period"),
        (lambda: App("test").task(budget=100)(think_until_refused), "takes a Budget"),
        (lambda: spend(tokens=None), "tokens in spend must be a number"),
        (lambda: spend(tokens=float("nan")), "tokens in spend must be a number"),
        (lambda: spend(**{"a\nb": 1}), "A unit is a short name"),
    ],
)
def test_a_mistake_is_named(make, cause):
    with pytest.raises((TypeError, ValueError, SetupError), match=cause):
        make()
