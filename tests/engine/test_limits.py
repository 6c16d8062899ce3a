"""`Limit`. `tests/test_limits_under_fire.py` has real workers that are killed."""

import asyncio
import random
import runpy
from collections import Counter
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from durabridge import (
    App,
    Budget,
    Limit,
    Retry,
    RetryAfter,
    SetupError,
    State,
    StepFailed,
    Unavailable,
    action,
    spend,
    step,
    telemetry,
)
from durabridge.cli.tasks.advice import advise
from durabridge.engine.limits.limit import LimitRule, step_rules
from durabridge.engine.limits.tally import MINUTE, MOST_TENANTS, SLICES, Tally
from durabridge.engine.operating.inspection import inspect_task
from durabridge.engine.operating.migration import copy_all
from durabridge.engine.runs.attempts import current_attempt
from durabridge.engine.task.header import read_header
from durabridge.stores import Selection, open_store
from durabridge.testing import Harness
from tests.programs import write_programs
from tests.support import ANN, BOB, OTHER_ANN, Caller, Gate, Outage, ThreadGate, eventually

ONE = Limit("one", at_once=1)

on_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


class Api:
    """Notes the calls that it gets, and holds each until `gate` is open."""

    def __init__(self, *, is_open=False):
        self.gate, self.calls, self.inside, self.most_inside = Gate(), [], 0, 0
        if is_open:
            self.gate.open()

    async def call(self, what):
        self.calls.append(what)
        self.inside += 1
        self.most_inside = max(self.most_inside, self.inside)
        try:
            await self.gate()
            await asyncio.sleep(0)
        finally:
            self.inside -= 1
        return what


def add_work(app, api, limit=ONE, **options):
    @app.task
    async def work(ctx, what: str):
        return await ctx.step("call", api.call, what, limit=limit, **options)


async def rows(store, kind):
    found = [await store.get(it.key) async for batch in store.admin.scan(Selection(kind)) for it in batch]
    return [row for row in found if row]  # a worker may have removed one since the scan


async def waiting(caller, name, **arguments):
    """Starts a task, which must come to park."""
    key = await caller.start(name, **arguments)
    await caller.reaches(key, State.SLEEPING)
    await caller.parked(key)
    return key


async def holding(caller, gate, name="work", **arguments):
    key = await caller.start(name, **arguments)
    await eventually(gate.reached.is_set)
    return key


async def audited(caller, clock):
    """Time passes, with leases renewed, until the limit's holders have been checked."""
    clock.advance(3)
    await asyncio.to_thread(caller.store.renew, caller.supervisor.runner.leases(), 10)

    def is_audited(row):
        has_nothing_to_check = not row.lease and row.due_at > clock.time
        return has_nothing_to_check or Tally.model_validate_json(row.header).audit_at > clock.time

    async def is_done():
        return all(map(is_audited, await rows(caller.store, "limit")))

    await eventually(is_done)


async def test_two_workers_share_the_number_at_once_and_those_who_wait_hold_no_slot(make_app, launch):
    api, apps = Api(), [make_app(concurrency=4), make_app(concurrency=4)]
    for app in apps:
        add_work(app, api, Limit("api", at_once=3))
    callers = [await launch(app) for app in apps]
    keys = [await callers[number % 2].start("work", what=str(number)) for number in range(16)]

    async def all_but_three_are_parked():
        return sum([await callers[0].is_parked(key) for key in keys]) == 13 and api.inside == 3

    await eventually(all_but_three_are_parked)
    api.gate.open()
    assert [await callers[0].result(key) for key in keys] == [str(number) for number in range(16)]
    assert (api.most_inside, len(api.calls)) == (3, 16)


async def test_the_rate_holds_in_every_minute_and_rows_go_when_unused(app, launch, clock):
    api = Api(is_open=True)
    add_work(app, api, Limit("api", per_minute=2))
    caller = await launch(app)
    await caller.run("work", what="a")
    clock.advance(40)
    await caller.run("work", what="b")
    third, fourth = await waiting(caller, "work", what="c"), await waiting(caller, "work", what="d")
    clock.advance(21)
    await caller.result(third)
    assert await caller.is_parked(fourth)
    clock.advance(40)
    await caller.result(fourth)
    await eventually(lambda: not caller.supervisor.runner.started)
    clock.advance(61)

    async def are_gone():
        return not (await rows(caller.store, "limit") or await rows(caller.store, "waiter"))

    await eventually(are_gone)


@pytest.mark.parametrize("seed", range(3))
def test_no_window_has_more_starts_than_the_rate_and_the_tally_stays_small(seed):
    chance, now, arrivals, held = random.Random(seed), 0.0, [], []
    tally = Tally(rule=LimitRule(0, "row", "api", per_minute=300, at_once=40))
    for number in range(4000):
        now += chance.expovariate(15)
        tally.forget_the_past(now)
        held += [(it, now) for it in tally.take([str(number)], "task", "lease", now, is_behind=False)]
        if held and chance.random() < 0.6:
            permit, taken_at = held.pop(chance.randrange(len(held)))
            arrivals.append(chance.uniform(taken_at, now))
            tally.give_back(permit, started_by=now)
        tally.next_place(f"tenant {number}", 1)
        assert len(tally.starts) <= SLICES + 1
        assert len(tally.held) <= 40
        assert len(tally.tails) <= MOST_TENANTS
    arrivals.sort()
    assert len(arrivals) > 0.8 * 300 * now / MINUTE
    assert min(later - earlier for earlier, later in zip(arrivals, arrivals[300:], strict=False)) >= MINUTE


async def test_waiters_go_in_order_and_a_flood_does_not_hold_up_another_tenant(app, launch):
    api = Api()
    add_work(app, api)
    caller = await launch(app)
    await holding(caller, api.gate, what="first")
    flood = [await waiting(caller, "work", what=str(number)) for number in range(8)]
    await waiting(Caller(caller.running, OTHER_ANN), "work", what="other")
    api.gate.open()
    await caller.result(flood[-1])
    assert api.calls == ["first", "0", "other", *"1234567"]


@on_sqlite
async def test_each_waiter_is_woken_once_and_the_limits_row_does_not_grow(app, launch):
    api = Api()
    add_work(app, api, Limit("api", at_once=2))
    caller = await launch(app)
    keys = [await caller.start("work", what=str(number)) for number in range(30)]

    async def all_wait():
        return len(await rows(caller.store, "waiter")) == 28

    await eventually(all_wait)
    [row] = await rows(caller.store, "limit")
    assert len(row.header) < 500
    api.gate.open()
    for key in keys:
        await caller.result(key)
    assert max([(await read_header(caller.store, key)).fence for key in keys]) == 2


@on_sqlite
async def test_the_steps_of_a_process_share_commits_of_the_limits_row(app, launch):
    api, commits = Api(is_open=True), Counter()

    @app.task
    async def many(ctx):
        return await ctx.map("call", api.call, range(100), concurrency=100, limit=Limit("api", at_once=50))

    caller = await launch(app)
    commit = caller.store.commit
    caller.store.commit = lambda it: commits.update([it.queue]) or commit(it)
    assert await caller.run("many") == list(range(100))
    assert api.most_inside <= 50
    assert 0 < commits["tallies"] < 25


@on_sqlite
@pytest.mark.parametrize(
    ("key", "waits"),
    [
        ("tenant", {"same", "colleague", "other host"}),
        ("owner", {"same", "other host"}),
        (lambda host: host, {"same", "colleague", "stranger"}),
    ],
)
async def test_each_key_has_a_limit_of_its_own(app, launch, key, waits):
    @step(limit=Limit("api", per_minute=1, key=key))
    async def fetch(host="secret-host"):
        return host

    @app.task
    async def work(host: str = ""):
        return await (fetch(host=host) if host else fetch())

    caller = await launch(app)
    await caller.run("work")
    cases = {"same": (ANN, ""), "colleague": (BOB, ""), "stranger": (OTHER_ANN, ""), "other host": (ANN, "b")}
    for case, (identity, host) in cases.items():
        own = Caller(caller.running, identity)
        await (waiting(own, "work", host=host) if case in waits else own.run("work", host=host))
    stored = repr(await rows(caller.store, "limit"))
    assert not any(text in stored for text in ("secret-host", "acme"))


async def test_calls_with_several_limits_in_any_order_do_not_deadlock(app, launch):
    apis = {name: Api(is_open=True) for name in "abc"}
    limits = {name: Limit(name, at_once=1) for name in "abc"}

    async def call(names):
        await asyncio.gather(*(apis[name].call(name) for name in names))

    @app.task
    async def work(ctx, sets: list[str]):
        await asyncio.gather(*(ctx.step(it, call, it, limit=[limits[name] for name in it]) for it in sets))

    caller, chance = await launch(app), random.Random(1)
    sets = ["ab", "ba", "bc", "ca", "cba", "a", "b", "c"]
    for key in [await caller.start("work", sets=chance.sample(sets, 3)) for _ in range(10)]:
        await caller.result(key)
    assert {api.most_inside for api in apis.values()} == {1}


async def test_every_try_takes_a_permit_a_replay_none_and_waiting_uses_no_try():
    app, times, limit = App("test"), [], Limit("api", per_minute=1)

    def flaky():
        times.append(round(harness.now - began))
        return 1 / (len(times) > 2)

    def look():
        times.append(round(harness.now - began))
        return "found" if len(times) > 4 else None

    @app.task
    async def work(ctx):
        await ctx.step("flaky", flaky, limit=limit, retry=Retry(attempts=3), timeout=5)
        return await ctx.poll("look", look, limit=limit)

    async with Harness(app) as harness:
        began = harness.now
        task = await harness.start(work)
        await harness.advance(241)
        assert task.result == "found"
    assert times == [0, 60, 120, 180, 240]


async def test_an_action_records_no_intent_until_it_has_its_permit_and_its_undo_needs_one(app, launch, clock):
    done = []

    @action(limit=Limit("bank", per_minute=1), undo=lambda who: done.append(f"undo {who}"))
    async def pay(who: str):
        done.append(who)
        return who

    @app.task
    async def work(who: str):
        await pay(who)
        assert who != "failing"

    caller = await launch(app)
    await caller.run("work", who="first")
    canceled, failing = await waiting(caller, "work", who="canceled"), await waiting(caller, "work", who="failing")
    assert not await caller.store.records(canceled, "actions")
    report = await inspect_task(caller.store, canceled)
    assert [(it.kind, it.name) for it in report.waits] == [("limit", "bank")]
    assert (report.task.limits, report.task.signals) == (("bank",), ())
    assert "the limit 'bank'" in advise(report.waits[0], report.task, report.now, "").waits_for
    await caller.cancel(canceled)
    await caller.reaches(canceled, State.CANCELED)
    clock.advance(61)
    await eventually(lambda: "failing" in done)
    await caller.parked(failing)
    assert done == ["first", "failing"]
    clock.advance(61)
    await caller.reaches(failing, State.FAILED)
    assert done == ["first", "failing", "undo failing"]


@on_sqlite
@pytest.mark.parametrize("ending", ["cancel", "timeout", "shutdown"])
async def test_a_permit_comes_back_only_when_the_function_has_really_returned(make_app, launch, clock, ending):
    api, thread, first, second = Api(is_open=True), ThreadGate(), make_app(), make_app()

    @first.task
    async def slow(ctx):
        await ctx.step("slow", thread.__call__, limit=ONE, timeout=0.01 if ending == "timeout" else None)

    add_work(second, api)
    holder, caller = await launch(first), await launch(second)
    key = await holding(holder, thread, "slow")
    next_key = await waiting(caller, "work", what="next")
    stopping = asyncio.ensure_future(
        holder.cancel(key) if ending == "cancel" else holder.stop() if ending == "shutdown" else asyncio.sleep(0)
    )
    for _ in range(10):  # three times its lease
        await audited(holder, clock)
    assert not api.calls
    thread.opened.set()
    await caller.result(next_key)
    await stopping


@pytest.mark.parametrize("is_taken_over", [True, False])
async def test_a_dead_workers_permit_comes_back(make_app, launch, clock, is_taken_over):
    api, gate, dying, living = Api(is_open=True), Gate(), make_app(), make_app()

    async def slow(ctx):
        await ctx.step("slow", gate.__call__, limit=ONE)

    dying.task(slow)
    add_work(living, api)
    if is_taken_over:
        living.task(slow)
    dead = await launch(dying, worker=False)
    run = asyncio.ensure_future(dead.supervisor.run(await dead.start("slow")))
    await gate.reached.wait()
    outage = Outage(dead.store)
    caller = await launch(living)
    key = await waiting(caller, "work", what="next")
    while not api.calls:
        assert clock.time < 1_800_000_100
        await audited(caller, clock)
    gate.open()
    await caller.result(key)
    outage.end()
    await run


@on_sqlite
async def test_waiting_for_a_permit_does_not_clear_a_tasks_crashes(make_app, launch, clock):
    apps, api = [make_app(), make_app()], Api()
    for app in apps:
        add_work(app, api, Limit("api", per_minute=1))
    dead = await launch(apps[0], worker=False)
    key = await dead.start("work", what="poison")
    run = asyncio.ensure_future(dead.supervisor.run(key))
    await api.gate.reached.wait()
    outage = Outage(dead.store)
    clock.advance(11)
    caller = await launch(apps[1])
    await caller.reaches(key, State.SLEEPING)
    assert (await read_header(caller.store, key)).crashes == 1
    outage.end()
    api.gate.open()
    await run


class TooManyRequests(Exception):
    response = SimpleNamespace(headers={"Retry-After": "30"})


@pytest.mark.parametrize("error", [TooManyRequests(), RetryAfter(30)])
async def test_retry_after_pauses_that_key_of_the_limit_for_every_worker(make_app, launch, clock, error):
    apps = [make_app(), make_app()]

    @step(limit=Limit("api", at_once=5, key="tenant"), retry=Retry(attempts=1))
    async def call(fails):
        if fails:
            raise error

    async def work(fails: bool = False):
        await call(fails)

    for app in apps:
        app.task(work)
    first = await launch(apps[0])
    await first.reaches(await first.start("work", fails=True), State.FAILED)
    await first.stop()
    caller = await launch(apps[1])
    key = await waiting(caller, "work")
    await Caller(caller.running, OTHER_ANN).run("work")
    clock.advance(31)
    await caller.result(key)


async def test_a_poll_that_is_not_ready_pauses_nobody_else():
    app = App("test")

    def look():
        raise RetryAfter(30)

    @app.task
    async def watch(ctx):
        await ctx.poll("look", look, limit=ONE)

    add_work(app, Api(is_open=True))
    async with Harness(app) as harness:
        await harness.start(watch)
        assert await harness.run("work", what="a") == "a"


@on_sqlite
async def test_a_call_that_is_given_up_leaves_the_line(app, launch):
    api = Api()
    add_work(app, api)

    @app.task
    async def fickle(ctx):
        call = asyncio.ensure_future(ctx.step("call", api.call, "never", limit=ONE))
        await ctx.ask("stop", "Stop?")
        call.cancel()
        await ctx.ask("end", "End?")

    caller = await launch(app)
    await holding(caller, api.gate, what="first")
    key = await caller.start("fickle")
    await caller.answer_later(key, "stop")
    await caller.asked(key, "end")
    last = await waiting(caller, "work", what="last")
    api.gate.open()
    await caller.result(last)
    assert api.calls == ["first", "last"]


@on_sqlite
@pytest.mark.parametrize("style", ["async", "sync"])
async def test_a_step_inside_a_step_keeps_its_limit_and_its_wait_is_no_part_of_the_timeout(app, launch, style):
    api, timers = Api(), []
    add_work(app, api)

    @step(limit=ONE)
    async def inner():
        api.calls.append("inner")

    @step(limit=ONE)
    def inner_sync():
        api.calls.append("inner")

    async def outer():
        timers.append(current_attempt.get().timer)
        await inner()
        await inner()

    def outer_sync():
        timers.append(current_attempt.get().timer)
        inner_sync()
        inner_sync()

    @app.task
    async def nesting(ctx):
        await ctx.step("outer", outer if style == "async" else outer_sync, timeout=100)

    async def wait_until_there_are(count):
        return len(await rows(caller.store, "waiter")) == count

    caller = await launch(app)
    await holding(caller, api.gate, what="first")
    canceled, key = await caller.start("nesting"), await caller.start("nesting")
    await eventually(lambda: wait_until_there_are(2))
    assert [timer.when() for timer in timers] == [None, None]
    await caller.cancel(canceled)
    await caller.reaches(canceled, State.CANCELED)
    api.gate.open()
    await caller.result(key)
    assert api.calls == ["first", "inner", "inner"]


async def test_a_decorated_step_takes_one_permit_however_it_is_called_and_none_outside_a_task():
    app, limit = App("test"), Limit("api", per_minute=3, at_once=1)

    @step(limit=limit)
    def double(number: int) -> int:
        return number * 2

    @step(limit=limit)
    def twice() -> int:
        return double(1) + double(2)

    @app.task
    async def work(ctx):
        return [await double(1), await ctx.step("named", double, 2), *await ctx.map("each", double, [3])]

    @app.task
    async def greedy():
        with pytest.raises(StepFailed, match="Take the limit off the outer step"):
            await twice()

    assert [double(number) for number in range(5)] == [0, 2, 4, 6, 8]
    async with Harness(app) as harness:
        assert await harness.run(work) == [2, 4, 6]
        task = await harness.start(greedy)
        assert task.state == State.SLEEPING
        await harness.advance(60)
        assert task.state == State.COMPLETED


async def test_a_task_limit_counts_the_tasks_that_run_and_each_start_once(app, launch, clock):
    api = Api()

    @app.task(limit=Limit("jobs", per_minute=2, at_once=1, key=lambda customer, what: customer))
    async def job(ctx, customer: str, what: str):
        await ctx.step("call", api.call, what)
        await ctx.ask("go", "Go on?")

    caller = await launch(app)
    first = await holding(caller, api.gate, "job", customer="x", what="1")
    second, third = [await waiting(caller, "job", customer="x", what=what) for what in "23"]
    await caller.start("job", customer="y", what="other")
    await eventually(lambda: api.calls == ["1", "other"])
    api.gate.open()
    for key in (second, first):  # the second began while the first was parked
        await caller.answer_later(key, "go")
        await caller.result(key)
    assert api.calls == ["1", "other", "2"]
    clock.advance(61)
    await caller.asked(third, "go")


@pytest.mark.parametrize("can_park", [True, False])
async def test_a_parent_does_not_deadlock_on_a_limit_that_its_children_need(app, launch, can_park):
    @app.task(limit=Limit("tree", at_once=1))
    async def tree(ctx, depth: int):
        lock = asyncio.Semaphore(2 if can_park else 1)

        async def branch():
            async with lock:
                return await ctx.run(tree, depth=depth - 1)

        return sum(await asyncio.gather(branch(), branch())) if depth else 1

    depth = 2 if can_park else 1
    assert await (await launch(app)).run("tree", depth=depth) == 2**depth


@on_sqlite
async def test_a_deploy_brings_new_numbers(make_app, launch):
    api, old, new = Api(is_open=True), make_app(), make_app()
    add_work(old, api, Limit("api", per_minute=1))
    add_work(new, api, Limit("api", per_minute=3))
    caller = await launch(old)
    await caller.run("work", what="a")
    key = await waiting(caller, "work", what="b")
    await caller.stop()
    caller = await launch(new)
    await caller.run("work", what="c")
    await caller.result(key)
    await waiting(caller, "work", what="d")


@pytest.mark.parametrize("applies", [False, True])
async def test_a_failing_store_fails_no_step_and_loses_no_permit(app, launch, applies):
    api, chance = Api(is_open=True), random.Random(2)
    add_work(app, api)
    caller = await launch(app)
    failures = Counter()

    def failing(operation):
        async def call(commit, *more):
            if commit.queue in ("tallies", "lines") and chance.random() < 0.3:
                failures.update([commit.queue])
                if applies:
                    await operation(commit, *more)
                raise Unavailable
            return await operation(commit, *more)

        return call

    caller.store.commit, caller.store.create = failing(caller.store.commit), failing(caller.store.create)
    keys = await asyncio.gather(*(caller.start("work", what=str(number)) for number in range(8)))
    for key in keys:
        await caller.result(key)
    assert (len(api.calls), api.most_inside) == (8, 1)
    assert failures


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Limit("a b", at_once=1), "name"),
        (lambda: Limit("api"), "needs per_minute, at_once or both"),
        (lambda: Limit("api", per_minute=0), "per_minute of limit 'api'"),
        (lambda: Limit("api", at_once=1.5), "at_once of limit 'api'"),
        (lambda: Limit("api", at_once=1, key="user"), "key of limit 'api'"),
        (lambda: step(limit=5), "limit takes a Limit"),
        (lambda: App("test").task(limit="api")(Api().call), "limit takes a Limit"),
    ],
)
def test_a_bad_argument_is_named(make, message):
    with pytest.raises((ValueError, TypeError, SetupError), match=message):
        make()


async def test_limits_that_clash_and_keys_that_fail_are_clear_errors():
    app, api = App("test"), Api(is_open=True)

    @app.task(limit=Limit("jobs", at_once=1))
    async def work(ctx):
        for limit, message in [
            ([ONE, Limit("one", at_once=2)], "Two different limits are named 'one'"),
            (Limit("jobs", at_once=1), "both a task and a step"),
            (Limit("a", at_once=1, key=lambda: 1), "key of limit 'a' failed"),
            (Limit("b", at_once=1, key=lambda what: object()), "key of limit 'b' must give text"),
        ]:
            with pytest.raises((SetupError, TypeError), match=message):
                await ctx.step("call", api.call, "x", limit=limit)

    with pytest.raises(SetupError, match="Two different limits are named 'jobs'"):
        app.task(limit=Limit("jobs", at_once=2))(api.call)
    async with Harness(app) as harness:
        await harness.run(work)


async def test_a_step_times_out_if_the_inner_call_that_it_waits_behind_hangs():
    app = App("test")

    @step(limit=ONE)
    async def hang():
        await asyncio.Event().wait()

    async def outer():
        await asyncio.gather(hang(), hang())

    @app.task
    async def work(ctx):
        with pytest.raises(TimeoutError):
            await ctx.step("outer", outer, timeout=0.05)

    async with Harness(app) as harness, asyncio.timeout(30):
        await harness.run(work)


async def test_a_task_whose_steps_wait_for_another_limit_and_a_budget_gets_there():
    app, api = App("test"), Api(is_open=True)

    @step(limit=Limit("api", per_minute=2, at_once=2), reserve={"tokens": 60})
    async def call(what: str):
        spend(tokens=1)
        return await api.call(what)

    @app.task(limit=Limit("jobs", at_once=1), budget=Budget(tokens=100))
    async def work(name: str):
        return await asyncio.gather(call(f"{name}1"), call(f"{name}2"))

    async with Harness(app) as harness:
        tasks = [await harness.start(work, name=name) for name in "abc"]
        assert len(api.calls) == 2
        await harness.advance(150)
        assert [task.result for task in tasks] == [[f"{name}1", f"{name}2"] for name in "abc"]


@on_sqlite
async def test_a_permit_for_a_task_that_no_worker_takes_goes_to_the_next(make_app, launch, clock):
    api, old, new, limit = Api(is_open=True), make_app(), make_app(), Limit("api", per_minute=1)
    for app in (old, new):
        add_work(app, api, limit)

    @old.task
    async def stranded(ctx):
        await ctx.step("call", api.call, "stranded", limit=limit)

    caller = await launch(old)
    await caller.run("work", what="first")
    await waiting(caller, "stranded")
    key = await waiting(caller, "work", what="last")
    await caller.stop()
    caller = await launch(new)
    clock.advance(58)
    for _ in range(6):
        await audited(caller, clock)
    await caller.result(key)
    assert api.calls == ["first", "last"]


@on_sqlite
async def test_the_count_and_the_line_survive_a_migration(app, launch, clock, store_url, tmp_path):
    api, url = Api(is_open=True), f"sqlite:///{tmp_path / 'new.db'}"
    moved = App("test", store=url, clock=clock, settings=app.settings)
    for each in (app, moved):
        add_work(each, api, Limit("api", per_minute=1))
    caller = await launch(app)
    await caller.run("work", what="a")
    key = await waiting(caller, "work", what="b")
    await caller.stop()
    async with open_store(store_url, clock) as source, open_store(url, clock) as target:
        await copy_all(source, target, lambda _: None)
    caller = await launch(moved)
    await waiting(caller, "work", what="c")
    clock.advance(61)
    await caller.result(key)
    assert api.calls == ["a", "b"]


async def test_waits_and_pauses_are_counted(monkeypatch):
    reader, app, errors = InMemoryMetricReader(), App("test"), [RetryAfter(5)]
    meter = MeterProvider([reader]).get_meter("test")
    for name in ("limit_waits", "limit_pauses"):
        monkeypatch.setattr(telemetry, name, meter.create_counter(name))

    @step(limit=ONE)
    async def call():
        if errors:
            raise errors.pop()

    @app.task
    async def work():
        await call()

    async with Harness(app) as harness:
        await harness.start(work)
        await harness.start(work)
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    points = {it.name: [(dict(point.attributes), point.value) for point in it.data.data_points] for it in metrics}
    assert points == {name: [({"durabridge.limit.name": "one"}, 1)] for name in ("limit_waits", "limit_pauses")}


async def test_the_manuals_example(tmp_path):
    write_programs(tmp_path)
    async with Harness(runpy.run_path(tmp_path / "digest.py")["app"]) as harness:
        task = await harness.start("digest", texts=["tea", "milk", "sugar"])
        assert task.state == State.SLEEPING
        await harness.advance(60)
        assert task.result == ["TEA", "MILK", "SUGAR"]


async def test_a_call_keeps_its_earlier_limit_while_it_waits_for_a_later_one_until_its_task_ends():
    app, api = App("test"), Api(is_open=True)
    own, shared = Limit("own", at_once=1, key="tenant"), Limit("shared", per_minute=1)
    add_work(app, api, own)

    @app.task
    async def both(ctx, what: str):
        await ctx.step("call", api.call, what, limit=[shared, own])

    async with Harness(app) as harness:
        await harness.run(both, what="first")
        keeper, behind = await harness.start(both, what="never"), await harness.start("work", what="last")
        await harness.advance(30)
        assert behind.state == State.SLEEPING
        await keeper.cancel()
        await harness.advance(3)
        assert behind.result == "last"


@on_sqlite
async def test_a_call_that_is_refused_does_not_take_another_of_its_task_out_of_the_line(app, launch):
    own, shared = Limit("own", per_minute=1, key="tenant"), Limit("shared", at_once=1)
    api = Api()
    add_work(app, api, [own, shared])

    @app.task
    async def pair(ctx):
        both = ctx.step("both", api.call, "both", limit=[own, shared])
        await asyncio.gather(both, ctx.step("one", api.call, "one", limit=shared))

    caller = await launch(app)
    await holding(caller, api.gate, what="first")
    [rule] = step_rules([shared], ANN, api.call, (), {})
    create, limiters = caller.store.create, caller.supervisor.runner.limiters

    async def other_is_refused():
        return await rows(caller.store, "waiter") and list(limiters.open) == [rule.row]

    async def join_shared_late(commit, *more):
        if commit.key.startswith(rule.row):
            await eventually(other_is_refused)
        return await create(commit, *more)

    caller.store.create = join_shared_late
    await waiting(caller, "pair")
    assert len(await rows(caller.store, "waiter")) == 2
    api.gate.open()
    await eventually(lambda: api.calls == ["first", "one"])
