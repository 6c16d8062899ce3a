"""`durabridge conform` against each engine, with SIGKILL of our server and of the engine's worker at once."""

import asyncio
import signal
from pathlib import Path

import pytest
from dbos import DBOSClient
from temporalio.client import Client, WorkflowExecutionStatus

from durabridge.drivers import stable_id
from durabridge.stores import Selection, open_store
from durabridge_conformance.bindings import MAIN
from tests.conformance.command import TOKENS, conform
from tests.support import PATIENCE, eventually

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]

DEPLOYMENTS = Path(__file__).with_name("deployments")
BEYOND_DBOS = {
    "restart.action": "DBOS runs a step again if a crash cuts it off.",
    "cancel.undone": "DBOS runs no step after a cancel.",
}


async def passes(processes, programs, engine, store, excuses, **env):
    """Returns whether each task was canceled, by the id that its workflow must have."""
    (processes.folder / "tokens.toml").write_text(TOKENS)
    env |= {"MARKS": str(programs.folder), "DURABRIDGE_LEASE_SECONDS": "4"}
    env |= {"DURABRIDGE_A2A_WEBHOOK_NETWORKS": "127.0.0.1/32"}
    serving = (DEPLOYMENTS / f"{engine}_app.py", "--tokens", "tokens.toml", "--store", store)

    async def new_worker():
        worker = await programs.spawn(DEPLOYMENTS / f"{engine}_fixtures.py", **env)
        assert await worker.process.stdout.readline(), worker.log.read_text()
        return worker

    async def restart():
        server, worker = running
        worker.process.send_signal(signal.SIGKILL)
        running[:] = await asyncio.gather(processes.restart(server, *serving, **env), new_worker())

    running = await asyncio.gather(processes.serve(*serving, **env), new_worker())
    urls = [word for option in ("--a2a", "--mcp", "--control") for word in (option, running[0].url)]
    skips = [word for it in excuses.items() for word in ("--skip", "=".join(it))]
    more = ("--other-name", "bob", "--receiver", "127.0.0.1:0", "--binding", ",".join(MAIN), "--timeout", PATIENCE)
    options = (*urls, *skips, *more)
    status, output, checks = await conform(processes, *options, restart=restart)
    assert status == 0, output
    unpassed = {it["id"].partition(".")[2] for it in checks if it["outcome"] != "passed"}
    assert {it for it in unpassed if not it.startswith("replicas.")} == set(excuses), output
    assert not [it for it in checks if it["leftRunning"]]
    async with open_store(store) as opened:
        every, canceled = [await keys(opened, Selection("task", it)) for it in (None, ["canceled"])]
    return {f"durabridge-{stable_id(it, 'work')}": it in canceled for it in every}


async def keys(store, selection):
    return {it.key async for batch in store.admin.scan(selection) for it in batch}


def assert_each_ran_once(tasks, workflow_ids):
    """Only a task that was canceled at once may have none."""
    assert len(workflow_ids) == len(set(workflow_ids)) > 100
    assert {id for id, is_canceled in tasks.items() if not is_canceled} <= set(workflow_ids) <= set(tasks)


async def test_temporal(processes, programs, temporal_address, sqlite_url):
    tasks = await passes(processes, programs, "temporal", sqlite_url, {}, TEMPORAL_ADDRESS=temporal_address)
    client = await Client.connect(temporal_address)

    async def last_runs():
        """The list of workflows lags, so this waits until it shows that all have ended."""
        runs = [it async for it in client.list_workflows("TaskQueue = 'conformance'")]
        last = [it for it in runs if it.status != WorkflowExecutionStatus.CONTINUED_AS_NEW]
        return all(it.close_time for it in runs) and last

    assert_each_ran_once(tasks, [it.id for it in await eventually(last_runs)])


async def test_dbos_in_the_same_postgres(processes, programs, postgreses):
    url = postgreses.server().url
    tasks = await passes(processes, programs, "dbos", url, BEYOND_DBOS, DBOS_SYSTEM_DATABASE_URL=url)
    client = DBOSClient(system_database_url=url)
    workflows = await client.list_workflows_async(load_input=False, load_output=False)
    client.destroy()
    assert {it.status for it in workflows} == {"SUCCESS", "ERROR", "CANCELLED"}
    assert_each_ran_once(tasks, [it.workflow_id for it in workflows])
