"""The store's clock is set while tasks run. Here it runs by itself, as a real one does."""

import asyncio
import signal
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from durabridge import Admission, Budget, Context, Limit, State
from durabridge.contract import Subscription
from durabridge.engine.upkeep import clock_watch
from durabridge.engine.upkeep.clock_watch import ClockWatch
from durabridge.engine.workers import catch_up
from durabridge.stores import clock as server_clock
from durabridge.stores.clock import ServerClock
from durabridge.stores.sqlite.connections import connect
from tests.clients import a2a_client, http_client, send
from tests.processes import APPS, ROOT
from tests.support import ANN, FakeClock, Gate, eventually, said

HOUR = 3600


class RunningClock:
    def __init__(self):
        self.offset = 0

    def __call__(self):
        return time.time() + self.offset

    def advance(self, seconds):
        self.offset += seconds


@pytest.fixture
def store_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def clock():
    return RunningClock()


@pytest.fixture
def quick(monkeypatch):
    for module in (clock_watch, catch_up):
        monkeypatch.setattr(module, "SPREAD_SECONDS", 0.05)
    monkeypatch.setattr(catch_up, "LOOK_SECONDS", 0.01)
    monkeypatch.setattr(catch_up, "REST_FOR_EACH_SECOND", 0)


def holding(app, gate, ran):
    @app.task
    async def work(ctx: Context) -> str:
        async def step():
            ran.append(1)
            await gate()

        await ctx.step("step", step)
        return "done"

    return app


def stop_renewing(caller):
    caller.store.renew = lambda leases, seconds: None


@pytest.mark.parametrize("step", [15, 5 * HOUR])
async def test_a_holder_that_has_not_yet_seen_a_step_forward_keeps_its_task(make_app, launch, clock, gate, step):
    ran = []
    holder = await launch(holding(make_app(), gate, ran))
    stop_renewing(holder)
    other = await launch(holding(make_app(), gate, ran), worker=False)
    key = await holder.start()
    await gate.reached.wait()
    clock.advance(step)
    assert not await asyncio.wait_for(other.supervisor.run(key), 5)
    gate.open()
    assert (await holder.result(key), ran) == ("done", [1])


async def test_a_delivery_that_is_under_way_keeps_its_lease_after_a_step_forward(make_app, launch, clock, gate):
    holder = await launch(holding(make_app(), gate, []))
    other = await launch(holding(make_app(), gate, []), worker=False)
    sending = Gate()
    holder.supervisor.outbox.sinks = {"sink": lambda delivery: sending()}
    other.supervisor.outbox.sinks = {"sink": lambda delivery: asyncio.sleep(0)}
    await holder.supervisor.create(ANN, Admission("work", {}, subscriptions=(Subscription("a", "sink", "there", {}),)))
    await sending.reached.wait()
    clock.advance(HOUR)
    [queue] = [it for it in await other.store.queues() if it.kind == "delivery"]
    assert not await other.supervisor.errands.handle_due(queue)
    sending.open()
    gate.open()


@pytest.mark.parametrize("held", ["permit", "reservation"])
async def test_a_holder_that_has_not_yet_seen_a_step_keeps_what_its_step_holds(make_app, launch, clock, gate, held):
    app, ran = make_app(tenant_budget=Budget(tokens=100, per="month")), []
    options = {"limit": Limit("api", at_once=1)} if held == "permit" else {"reserve": {"tokens": 80}}

    @app.task
    async def work(ctx: Context) -> None:
        async def step():
            ran.append(ctx.key)
            await gate()

        await ctx.step("step", step, **options)

    caller = await launch(app)
    stop_renewing(caller)
    first = await caller.start()
    await gate.reached.wait()
    later = []

    async def has_settled():
        return not caller.supervisor.runner.limiters.open and all(
            [it in ran or await caller.is_parked(it) for it in later]
        )

    for _ in range(2):  # a permit is taken back only at the second look
        clock.advance(60)
        later.append(await caller.start())
        await eventually(has_settled)
    assert ran == [first]
    gate.open()


async def test_a_lease_still_holds_for_a_process_that_has_not_yet_seen_a_step_back(make_app, launch, clock, gate):
    holder = await launch(holding(make_app(), gate, []))
    key = await holder.start()
    await gate.reached.wait()
    before = await holder.store.get(key)
    clock.advance(-HOUR)
    newer = await holder.start()

    async def is_renewed():
        return (await holder.store.get(key)).due_at != before.due_at

    await eventually(is_renewed)
    assert all([(await holder.store.get(it)).due_at > clock() + HOUR for it in (key, newer)])
    gate.open()


@pytest.mark.parametrize("step", [HOUR, -HOUR])
async def test_the_task_of_a_holder_that_is_gone_is_taken_soon(make_app, launch, clock, gate, quick, step):
    ran = []
    holder = await launch(holding(make_app(lease_seconds=0.3), gate, ran), worker=False)
    key = await holder.start()
    running = asyncio.create_task(holder.supervisor.run(key))
    await gate.reached.wait()
    await launch(holding(make_app(lease_seconds=0.3), gate, ran))
    stop_renewing(holder)
    clock.advance(step)
    await eventually(lambda: len(ran) == 2)
    gate.open()
    assert await holder.result(key) == "done"
    await running


async def test_what_was_due_before_a_step_back_is_not_left_for_later(make_app, launch, clock, gate, quick):
    def with_tasks(app):
        @app.task
        async def wait(ctx: Context, seconds: float = 0) -> str:
            await gate()
            await ctx.sleep("nap", seconds)
            return "done"

        return app

    caller = await launch(with_tasks(make_app(concurrency=1)))
    first = await caller.start(seconds=5 * HOUR)
    await gate.reached.wait()
    queued = await caller.start()
    clock.advance(-HOUR)
    gate.open()
    assert await caller.result(queued) == "done"
    assert (await caller.get(first)).status.state == State.SLEEPING


async def test_a_step_back_while_no_worker_ran_leaves_no_task_and_no_webhook_for_later(make_app, launch, clock, quick):
    def with_tasks(app):
        @app.task
        async def ask(ctx: Context) -> str:
            return await ctx.ask("word", "Which?")

        return app

    async def deliver(delivery):
        delivered.append(getattr(delivery.event.body, "state", None))

    delivered = []
    server = await launch(with_tasks(make_app()), worker=False)
    request = Admission("ask", {}, subscriptions=(Subscription("a", "sink", "there", {}),))
    key = await server.supervisor.create(ANN, request)
    clock.advance(-HOUR)
    worker = await launch(with_tasks(make_app()))
    worker.supervisor.outbox.sinks = {"sink": deliver}
    await eventually(lambda: State.INPUT_REQUIRED in delivered)
    await worker.answer(key, "word", "this")
    await eventually(lambda: State.COMPLETED in delivered)


async def test_history_is_in_order_after_a_step_back_and_a_replay_sees_the_same(app, launch, clock):
    seen = []

    @app.task
    async def chat(ctx: Context, text: str) -> None:
        seen.append([it.text for it in await ctx.history() if it.role == "user"])
        if text == "c":
            await ctx.ask("more", "More?")

    async def say(text):
        key = (await caller.gateway.start(ANN, Admission("chat", {"text": text}, said(text, text), "chat"))).key
        await caller.reaches(key, State.INPUT_REQUIRED if text == "c" else State.COMPLETED)
        return key

    caller = await launch(app)
    await say("a")
    clock.advance(-HOUR)
    await say("b")
    waiting = await say("c")
    clock.advance(-HOUR)
    await say("d")
    await say("e")
    await caller.answer_later(waiting, "more")
    await caller.reaches(waiting, State.COMPLETED)
    assert ["".join(it) for it in seen] == ["", "a", "ab", "abc", "abcd", "ab"]


def test_after_a_pause_of_the_whole_machine_only_leases_that_had_already_run_out_are_taken(monkeypatch):
    both = FakeClock()
    monkeypatch.setattr(clock_watch, "time", SimpleNamespace(monotonic=both))
    monkeypatch.setattr(clock_watch, "runs_by_itself", lambda now: True)
    watch = ClockWatch(both, lease_seconds=10)
    dead, alive = both() - 1, both() + 8
    both.advance(HOUR)
    assert (watch.has_run_out(dead), watch.has_run_out(alive)) == (True, False)
    for _ in range(20):
        both.advance(1)
        watch.look()
    assert watch.has_run_out(alive)


async def test_a_server_whose_replies_are_always_slow_is_still_seen_to_step(monkeypatch):
    monotonic, offset = FakeClock(), 100
    monkeypatch.setattr(server_clock, "time", SimpleNamespace(monotonic=monotonic))

    async def ask():
        monotonic.advance(1)
        return monotonic() + offset

    now = ServerClock()
    await now.sync(ask)
    offset += HOUR
    await now.sync(ask)
    assert now() == pytest.approx(monotonic() + offset, abs=1)


@pytest.mark.parametrize("is_suspended", [False, True])
async def test_a_step_forward_blocks_no_action_of_two_real_processes(processes, tmp_path, is_suspended, monkeypatch):
    def set_offset(seconds):
        (tmp_path / "next").write_text(str(seconds))
        (tmp_path / "next").replace(tmp_path / "offset")

    set_offset(0)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    app = f"{APPS / 'clocked.py'}:app"
    holder = await processes.serve(app)
    async with http_client(None) as http, a2a_client(holder.url, polling=True) as client:
        key = (await send(client, "pay")).id
        await eventually((tmp_path / "ran.log").exists)
        other = await processes.worker(app)
        if is_suspended:  # and the holder is the last to wake
            await stop_between_writes(holder, tmp_path / "durabridge.db")
        set_offset(5 * HOUR)
        await eventually(lambda: "clock jumped forward" in other.log.read_text())
        holder.process.send_signal(signal.SIGCONT)
        await eventually(lambda: "clock jumped forward" in holder.log.read_text())
        (tmp_path / "released").touch()

        async def ending():
            state = (await http.get(f"{holder.url}/tasks/{key}")).json()["state"]
            return state != "running" and state

        assert await eventually(ending) == "completed"
    assert (tmp_path / "ran.log").read_text() == "charged\n"


async def stop_between_writes(process, path):
    with closing(connect(path)) as db:
        db.execute("BEGIN IMMEDIATE")
        process.process.send_signal(signal.SIGSTOP)
