"""Three real workers spend one tenant's budget while they are being killed."""

import asyncio
import signal
from collections import Counter
from decimal import Decimal

import pytest

from durabridge import App
from durabridge.contract import Query
from durabridge.engine.budgets.account_store import ACCOUNT, Address
from durabridge.engine.budgets.model import QUEUE
from durabridge.stores import Owner
from tests.apps.spending import CALLS_ALLOWED, CENT, agent
from tests.apps.spending import app as spending
from tests.processes import APPS
from tests.support import ANN, PATIENCE, Caller, eventually

WORKERS = 3
SLOTS = 2
KILL_AT = (60, 150, 240, 295)
"""Calls. The worker that makes each of these is killed before it has the reply."""


async def faults_of_a_run(processes, store_url, kill_at=KILL_AT, **env):
    calls, workers, replacing = Counter(), {}, []

    async def add_worker():
        worker = await processes.spawn("worker", APPS / "spending.py", **env)
        workers[worker.process.pid] = worker
        await worker.ready()

    async def serve(reader, writer):
        pid = int(await reader.readline() or 0)
        calls[pid] += bool(pid)
        if calls.total() in kill_at and pid in workers:
            workers.pop(pid).process.send_signal(signal.SIGKILL)
            replacing.append(asyncio.create_task(add_worker()))
        writer.write(b"\n")
        writer.close()

    app = App("spending", store=store_url, tenant_budget=spending.tenant_budget)
    app.registry = spending.registry
    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    env |= {
        "MODEL_PORT": str(server.sockets[0].getsockname()[1]),
        "DURABRIDGE_STORE": store_url,
        "DURABRIDGE_CONCURRENCY": str(SLOTS),
        "DURABRIDGE_LEASE_SECONDS": "2",
    }
    async with server, app.running(worker=False, bridges=False) as running:
        caller = Caller(running)
        await asyncio.gather(*(add_worker() for _ in range(WORKERS)))
        keys = [await caller.start(agent.__name__, reserves=number % 2 == 0) for number in range(28)]
        for key in keys:
            await caller.gateway.wait(ANN, key, lambda _: False, 4 * PATIENCE)  # all workers may be starting anew
            await caller.result(key)

        async def is_settled():
            return QUEUE not in await caller.store.queues()

        await asyncio.gather(*replacing)
        await eventually(is_settled)
        tasks = (await caller.supervisor.list(ANN, Query())).items
        recorded = (await caller.supervisor.tenant_usage("acme"))[-1].used["usd"] / Decimal(CENT)
        by_tasks = sum(task.usage.get("usd", 0) for task in tasks) / Decimal(CENT)
        entries = ACCOUNT.load((await caller.store.get(Address(Owner("acme", "")).key)).header).entries

    kills, served = len(replacing), calls.total()
    print(f"{served} calls served, {recorded} recorded, {CALLS_ALLOWED} allowed, {kills} kills")
    assert kills >= len(kill_at) - 1
    assert served >= CALLS_ALLOWED
    # A slot has one step in flight. The last of those that fit in the budget is not overspending.
    in_flight_at_the_cap, in_flight_at_kills = WORKERS * SLOTS - 1, kills * SLOTS
    faults = {
        "overspent": served > CALLS_ALLOWED + in_flight_at_the_cap + in_flight_at_kills,
        "lost or invented": not 0 <= served - by_tasks <= in_flight_at_kills,
        "totals differ": recorded != by_tasks,
        "entries left": bool(entries),
    }
    return {name for name, is_found in faults.items() if is_found}


async def test_a_tenants_budget_is_overspent_only_by_steps_in_flight_and_the_totals_agree(processes, store_url):
    assert await faults_of_a_run(processes, store_url) == set()


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
async def test_the_check_notices_a_broken_engine(processes, store_url):
    assert await faults_of_a_run(processes, store_url, KILL_AT[:1], BROKEN="1") >= {"overspent", "totals differ"}
