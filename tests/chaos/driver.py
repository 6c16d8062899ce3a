"""One run: tasks and faults in step with each other, then a wait for the end and an audit."""

import asyncio
import time
from collections import defaultdict

from tests.chaos import wire
from tests.chaos.checker import RULES_AT_ANY_TIME, judge, lost_ticks
from tests.chaos.clients import Client, list_tasks
from tests.chaos.faults import inflict
from tests.chaos.fleet import Fleet
from tests.chaos.history import TERMINAL
from tests.chaos.outside import Outside
from tests.processes import USUAL_IMPORTS, Processes

MOST_IN_FLIGHT = 120
AUDITORS = 8


async def drive(history, faults, folder, database, *, seed, patience, without_fence, fail_fast, fork):
    processes = Processes(folder, USUAL_IMPORTS if fork else ())
    async with wire.listening(Outside(history, seed)) as port, processes:
        env = {"CHAOS_OUTSIDE_PORT": str(port), "CHAOS_WITHOUT_FENCE": "1" if without_fence else ""}
        fleet = Fleet(processes, database, env, history.fleet)
        clients = [Client(task, fleet.ports, port) for task in history.tasks]
        async with asyncio.TaskGroup() as group:
            jobs = [group.create_task(member.keep_running()) for member in fleet.members.values()]
            jobs.append(group.create_task(_go_through(history, clients, faults, fleet, patience)))
            if fail_fast:
                jobs.append(group.create_task(_until_violation(history)))
            await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            for job in jobs:
                job.cancel()
    for name in fleet.tracebacks():
        history.fleet.note("surprise", what=f"a process logged a traceback: see {name}")


async def _go_through(history, clients, faults, fleet, patience):
    await fleet.up()
    await _storm(history, clients, faults, fleet, patience)
    history.fleet.note("calm")
    await _await_webhooks(history, patience)
    await _await_ticks(history, patience)
    await _restart_servers(fleet)
    await _audit(history, clients, fleet, patience)


async def _until_violation(history):
    while not any(judge(task, RULES_AT_ANY_TIME) for task in history.tasks if task.facts):
        await asyncio.sleep(0.5 + len(history.tasks) / 2000)
    history.fleet.note("cut short")


async def _storm(history, clients, faults, fleet, patience):
    """Each fault follows its share of the tasks, so on a machine of any speed it finds work to cut off."""
    room, lanes, in_flight = asyncio.Semaphore(MOST_IN_FLIGHT), defaultdict(asyncio.Lock), set()

    async def see_through(client):
        in_flight.add(client)
        await client.see_through(patience)
        in_flight.remove(client)
        room.release()

    async def strike(fault):
        history.fleet.note(
            "fault", fault=fault.kind, target=fault.target, seconds=fault.seconds, in_flight=len(in_flight)
        )
        await inflict(fault, fleet)
        lanes[fault.lane].release()

    async with asyncio.TaskGroup() as group:
        for index, fault in enumerate(faults):
            await lanes[fault.lane].acquire()
            share = clients[index * len(clients) // len(faults) : (index + 1) * len(clients) // len(faults)]
            for client in share:
                await room.acquire()
                group.create_task(see_through(client))
                await asyncio.sleep(fault.lead / len(share))
            group.create_task(strike(fault))


async def _await_webhooks(history, patience):
    deadline = time.monotonic() + patience
    for task in history.tasks:
        while task.plan.webhook and time.monotonic() < deadline:
            if any(fact["event"].get("state") in TERMINAL for fact in task.of("webhook")):
                break
            await asyncio.sleep(0.1)


async def _await_ticks(history, patience):
    deadline = time.monotonic() + patience
    while lost_ticks(history) and time.monotonic() < deadline:
        await asyncio.sleep(0.2)


async def _restart_servers(fleet):
    """So that the audit reads what is stored, and nothing that a process remembers."""
    if fleet.database:
        await fleet.database.restart()
    await asyncio.gather(*(it.restart() for name, it in fleet.members.items() if name.startswith("server")))


async def _audit(history, clients, fleet, patience):
    waiting = iter(clients)

    async def auditor():
        for client in waiting:
            await client.audit(patience)

    await asyncio.gather(*(auditor() for _ in range(AUDITORS)))
    async with asyncio.timeout(4 * patience):
        tasks = await list_tasks(history.fleet, fleet.ports)
    keys = [it["taskId"] for it in tasks if it["name"] == "perform"]
    history.fleet.note(
        "listed", keys=keys, children={it["taskId"]: it["state"] for it in tasks if it["name"] == "assist"}
    )
