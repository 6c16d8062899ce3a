"""Tenants, and owners within a tenant, share a worker's slots and its threads."""

import asyncio
import json
import random
import threading
from collections import Counter

import pytest

from durabridge import Admission, Host, Identity, SetupError, State
from durabridge.contract import TooMany
from durabridge.engine.family.handler import FamilyHandler
from durabridge.engine.runs.shares import Shares
from durabridge.engine.workers import backlog
from durabridge.stores import Owner
from tests.support import ANN, eventually, freeze_before_creating

FLOOD, COLLEAGUE, STRANGER = Owner("acme", "ann"), Owner("acme", "bob"), Owner("other", "cy")


def settled(weights, capacity=500, turnover=5000):
    """What each owner holds once all have flooded for a while. The first has a head start."""
    shares, held, chance, numbers = Shares(capacity), {}, random.Random(1), iter(range(10**9))

    def fill():
        while owner := shares.call_next():
            held[slot := next(numbers)] = owner
            shares.hold(slot, owner, weights[owner])

    for owner in weights:
        shares.join(owner)
        fill()
    for _ in range(turnover):
        shares.release(slot := chance.choice(list(held)))
        del held[slot]
        fill()
    return shares, Counter(held.values())


@pytest.mark.parametrize("capacity", [1, 2, 10, 50, 500])
def test_one_owner_alone_gets_nearly_everything(capacity):
    _, held = settled({FLOOD: 1}, capacity, 10)
    assert held[FLOOD] >= (capacity if capacity <= 10 else 0.9 * capacity)


@pytest.mark.parametrize("newcomer", [Owner("acme", "new"), Owner("new", "new")])
@pytest.mark.parametrize("floods", [[FLOOD], [FLOOD, STRANGER], [Owner("acme", str(it)) for it in range(30)]])
def test_floods_leave_room_for_a_newcomer(floods, newcomer):
    shares, _ = settled(dict.fromkeys(floods, 1), turnover=500)
    assert shares.may_go_ahead(newcomer)
    assert not shares.may_go_ahead(floods[0])


@pytest.mark.parametrize("rival", [COLLEAGUE, STRANGER])
@pytest.mark.parametrize("weight", [1, 3])
def test_floods_share_by_weight(rival, weight):
    _, held = settled({FLOOD: 1, rival: weight})
    assert held[rival] / held[FLOOD] == pytest.approx(weight, rel=0.05)
    assert held.total() > 450


def test_a_tenant_gains_little_by_having_many_owners():
    _, held = settled({STRANGER: 1} | {Owner("acme", str(it)): 1 for it in range(30)})
    assert held[STRANGER] > 0.4 * held.total()


def test_choosing_costs_the_same_with_ten_tenants_and_ten_thousand():
    def looks(tenants):
        shares, calls = Shares(500), []
        for number in range(tenants):
            shares.join(Owner(str(number), "ann"))
        pressure = shares.pressure
        shares.pressure = lambda owner: calls.append(owner) or pressure(owner)
        for slot in range(2000):
            shares.release(slot - 400)
            shares.hold(slot, shares.call_next())
        return len(calls)

    assert looks(10_000) <= looks(10)


def add_jobs(app, gate):
    running = Counter()

    @app.task
    async def slow(ctx):
        running[ctx.identity.tenant_id] += 1
        await ctx.step("wait", gate.wait)

    @app.task
    async def quick():
        return "done"

    return running


async def start(caller, owner, name, count=1, **options):
    starts = (caller.supervisor.create(Identity(*owner), Admission(name, {}), **options) for _ in range(count))
    return await asyncio.gather(*starts)


async def has_completed(caller, keys):
    async def check():
        return all([(await caller.supervisor.get(key)).status.state == State.COMPLETED for key in keys])

    await eventually(check)


@pytest.mark.parametrize("newcomer", [COLLEAGUE, STRANGER])
async def test_a_task_starts_behind_a_flood_that_does_not_move(make_app, launch, clock, monkeypatch, newcomer):
    monkeypatch.setattr(backlog, "PAGE", 20)
    gate, server, worker = asyncio.Event(), make_app(), make_app(concurrency=30)
    add_jobs(server, gate)
    running = add_jobs(worker, gate)
    caller = await launch(server, worker=False)
    flood = await start(caller, FLOOD, "slow", 150)
    await launch(worker)
    await eventually(lambda: running["acme"] >= 27)
    clock.advance(1)
    await has_completed(caller, await start(caller, newcomer, "quick"))
    gate.set()
    await has_completed(caller, flood)


async def test_a_task_that_lands_behind_what_the_worker_has_read_is_found(make_app, launch, clock, monkeypatch):
    monkeypatch.setattr(backlog, "PAGE", 10)
    gate, server, worker = asyncio.Event(), make_app(), make_app(concurrency=30)
    add_jobs(server, gate)
    running = add_jobs(worker, gate)
    caller = await launch(server, worker=False)
    await start(caller, FLOOD, "slow", 60)
    clock.advance(2)
    await start(caller, FLOOD, "slow", 60)
    await launch(worker)
    await eventually(lambda: running["acme"] >= 27)
    clock.advance(-1)
    await start(caller, STRANGER, "slow")
    clock.advance(1)
    await eventually(lambda: running["other"])


async def test_a_weight_gives_its_tenant_more_as_slots_come_free(make_app, launch):
    running, server, worker = [], make_app(), make_app(concurrency=20)

    async def slow(ctx):
        running.append((ctx.identity.tenant_id, gate := asyncio.Event()))
        await ctx.step("wait", gate.wait)

    for app in (server, worker):
        app.task(slow)
    caller = await launch(server, worker=False)
    await start(caller, FLOOD, "slow", 60)
    await start(caller, STRANGER, "slow", 60, weight=4)
    await launch(worker)
    for _ in range(30):
        await eventually(lambda: len(running) >= 19)
        running.pop(0)[1].set()
    held = Counter(tenant for tenant, _ in running)
    assert held["other"] > 2 * held["acme"] > 0


async def test_a_child_starts_while_another_tenants_children_wait_to_be_created(app, launch, gate, monkeypatch):
    def is_a_child_of_the_flood(commit):
        task = json.loads(commit.header)["task"]
        return task.get("lineage") and task["owner"]["tenant_id"] == FLOOD.tenant

    monkeypatch.setattr(FamilyHandler, "at_once_in_a_queue", 2)

    @app.task
    async def parent(ctx):
        await asyncio.gather(*(ctx.run(child, number=number) for number in range(3)))

    @app.task
    async def child(number: int):
        pass

    caller = await launch(app)
    freeze_before_creating(caller.store, gate, is_a_child_of_the_flood)
    try:
        flood = await start(caller, FLOOD, "parent")
        await eventually(lambda: len(caller.supervisor.errands.running) == 2)
        await has_completed(caller, await start(caller, STRANGER, "parent"))
    finally:
        gate.open()
    await has_completed(caller, flood)


async def test_a_sync_step_gets_a_thread_while_another_tenant_floods_them(make_app, launch):
    app, release, blocked = make_app(step_threads=20), threading.Event(), []

    @app.task
    async def hog(ctx):
        await ctx.map("block", lambda it: blocked.append(it) or release.wait(), range(60), concurrency=60)

    @app.task
    async def quick(ctx):
        return await ctx.step("sync", lambda: "done")

    caller = await launch(app)
    try:
        flood = await start(caller, FLOOD, "hog")
        await eventually(lambda: len(blocked) >= 18)
        await has_completed(caller, await start(caller, STRANGER, "quick"))
    finally:
        release.set()
    await has_completed(caller, flood)


async def test_a_hosts_quota_is_exact_and_lets_a_repeated_request_through(make_app, launch):
    class QuotaHost(Host):
        async def admit(self, identity, request):
            return await self.supervisor.create(identity, request, quota=10)

    apps = [make_app(host=QuotaHost) for _ in range(2)]
    for app in apps:
        add_jobs(app, asyncio.Event())
    callers = [await launch(app, worker=False) for app in apps]

    def admit(number):
        return callers[number % 2].gateway.start(ANN, Admission("slow", {}, idempotency_key=str(number)))

    outcomes = await asyncio.gather(*map(admit, range(40)), return_exceptions=True)
    admitted = {number: it.key for number, it in enumerate(outcomes) if not isinstance(it, Exception)}
    assert len(admitted) == 10
    assert {(type(it), str(it)) for it in outcomes if isinstance(it, Exception)} == {
        (TooMany, "You may have 10 unfinished tasks. Try again when one has ended.")
    }
    assert {number: (await admit(number)).key for number in admitted} == admitted


async def test_workers_run_only_the_tasks_that_they_are_told_to(make_app, launch):
    ran = []

    async def launch_as(name, **settings):
        app = make_app(**settings)

        async def job():
            ran.append(name)

        for task in ("train", "chat"):
            app.task(name=task)(job)
        return await launch(app)

    plain = await launch_as("plain", except_tasks=["train"])
    train = await plain.start("train")
    await plain.run("chat")
    assert (await plain.get(train)).status.state == State.QUEUED
    gpu = await launch_as("gpu", only_tasks="train")
    await gpu.result(train)
    await gpu.run("chat")
    assert ran == ["plain", "gpu", "plain"]
    with pytest.raises(SetupError, match=r"no task named 'trian'\. It has: train, chat"):
        await launch_as("typo", only_tasks=["trian"])
