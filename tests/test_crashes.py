"""Real processes, and real signals."""

import asyncio
import os
import signal
from collections import Counter

import pytest
from a2a import types as a2a

from durabridge import State
from durabridge.engine.task.header import read_header
from durabridge.server.loopback import LOCAL
from durabridge_mcp.client import Tasks
from tests.apps import crashing
from tests.clients import TaskState, a2a_client, assemble, http_client, mcp_client, reply_of, request, send, start_tool
from tests.processes import APPS
from tests.support import eventually

APP = APPS / "crashing.py"


@pytest.fixture
async def observer(launch, store_url, monkeypatch):
    """This process's view of the store that the others use."""
    monkeypatch.setenv("DURABRIDGE_STORE", store_url)
    # On SQLite a dead process is noticed at once, so finishing at all shows that no lease was waited out.
    monkeypatch.setenv("DURABRIDGE_LEASE_SECONDS", "3600" if store_url.startswith("sqlite") else "2")
    monkeypatch.setattr(crashing.app, "store", store_url)
    caller = await launch(crashing.app, worker=False)
    caller.identity = LOCAL
    return caller


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.everyday
async def test_twenty_tasks_finish_after_a_restart_and_repeat_no_step(processes, observer, tmp_path, how):
    server = await processes.serve(APP)
    async with mcp_client(server.url) as over_mcp, a2a_client(server.url, polling=True) as over_a2a:
        keys = [await start_tool(over_mcp, "five_steps", label=str(n)) for n in range(10)]
        keys += [(await send(over_a2a, str(n))).id for n in range(10, 20)]
    for key in keys:
        await observer.until(key, lambda status: status.text == "halfway")
    await observer.stop()  # nothing but the restarted server may notice the death
    assert await server.signal(how) == (0 if how == signal.SIGTERM else -how)
    assert len((tmp_path / "ran.log").read_text().splitlines()) == 40

    server = await processes.serve(APP, RELEASED="1")
    async with mcp_client(server.url) as client:
        for n, key in enumerate(keys):
            assert (await client.extension(Tasks).follow(key)).structured_content == [f"{n} {i}" for i in range(5)]
    ran = Counter((tmp_path / "ran.log").read_text().splitlines())
    assert ran == {f"{n} {i}": 1 for n in range(20) for i in range(5)}
    assert server.log.read_text() == ""


async def test_a_stream_on_a_server_equals_the_read_when_its_worker_is_killed(processes, observer):
    server, worker = await asyncio.gather(processes.serve(APP, "--no-worker"), processes.worker(APP))
    seen = []
    async with a2a_client(server.url, streaming=True) as client:
        async for response in client.send_message(request("go", skill="speak")):
            seen.append(response)
            if assemble(seen) == "Said: first try" and worker.process.returncode is None:
                await worker.signal(signal.SIGKILL)
                await processes.worker(APP, RELEASED="1")
        task = await client.get_task(a2a.GetTaskRequest(id=seen[0].task.id))
    assert assemble(seen) == reply_of(task) == "Said: second try"


async def test_sigterm_gives_a_blocking_caller_the_task_to_come_back_to(processes, observer):
    server = await processes.serve(APP, DURABRIDGE_RECHECK_SECONDS="0.1")
    async with a2a_client(server.url) as client:
        call = asyncio.create_task(send(client, "x"))
        await eventually(lambda: (processes.folder / "ran.log").exists())
        assert await server.signal(signal.SIGTERM) == 0
        task = await call
    assert task.status.state == TaskState.TASK_STATE_WORKING
    assert (await read_header(observer.store, task.id)).lease is None
    assert server.log.read_text() == ""


async def test_a_task_that_kills_its_worker_fails_and_its_neighbours_do_not(processes, observer):
    bystanders = [await observer.start("bystander") for _ in range(3)]
    poison = await observer.start("poison")
    for _ in range(5):
        worker = await processes.spawn("worker", APP, DURABRIDGE_MAX_CRASHES="5")
        assert await worker.exit_code() == -signal.SIGKILL
    await processes.worker(APP, DURABRIDGE_MAX_CRASHES="5")
    assert (await observer.reaches(poison, State.FAILED)).status.text == "Internal error"
    assert "died 5 times" in await observer.supervisor.problem(poison)
    assert [await observer.result(key) for key in bystanders] == ["survived"] * 3


@pytest.mark.parametrize(
    ("point", "options", "state", "effects"),
    [
        ("during the approval", {}, "completed", ["charged"]),
        ("before intent", {}, "completed", ["charged"]),
        ("after intent", {}, "blocked", []),
        ("after intent", {"reconcile": True}, "failed", []),
        ("after the effect", {}, "blocked", ["charged"]),
        ("after the effect", {"reconcile": True}, "completed", ["charged"]),
        ("during the undo", {"then_fail": True}, "failed", ["charged", "refunded"]),
    ],
)
async def test_sigkill_never_gives_a_second_dispatch(processes, observer, tmp_path, point, options, state, effects):
    async def approve():
        await observer.asked(key, "charge")
        await observer.answer(key, "charge", {"approved": True})

    key = await observer.start("pay", **options)
    if point != "during the approval":
        await observer.supervisor.run(key)
        await approve()
    doomed = await processes.spawn("serve", APP, "--port", 0, "--bridge", "control", DIE_AT=point)
    assert await doomed.exit_code() == -signal.SIGKILL
    server = await processes.serve(APP, "--bridge", "control")
    if point == "during the approval":
        await approve()
    await observer.reaches(key, state)
    async with http_client() as http:
        assert (await http.get(f"{server.url}/tasks/{key}")).json()["state"] == state
    (log := tmp_path / "ran.log").touch()
    assert [line.split()[0] for line in log.read_text().splitlines()] == effects


async def test_a_question_and_an_action_inside_a_step_outlive_sigkill(processes, observer, tmp_path):
    key = await observer.start("pay_in_a_tool")
    doomed = await processes.spawn("worker", APP, DIE_AT="during the approval")
    assert await doomed.exit_code() == -signal.SIGKILL
    await observer.asked(key, "tool/charge")
    doomed = await processes.worker(APP, DIE_AT="after the effect")
    await observer.answer(key, "tool/charge", {"approved": True})
    assert await doomed.exit_code() == -signal.SIGKILL
    await processes.worker(APP)
    assert await observer.result(key) == "thought"
    assert [line.split()[0] for line in (tmp_path / "ran.log").read_text().splitlines()] == ["thought", "charged"]


async def test_a_set_in_another_order_puts_no_result_under_the_wrong_name(processes, observer):
    key = await observer.start("over_a_set", names=list("abcdefghijklmnop"))
    worker = await processes.worker(APP, PYTHONHASHSEED="1")
    await observer.until(key, lambda status: status.text == "halfway")
    await worker.signal(signal.SIGKILL)
    await processes.worker(APP, PYTHONHASHSEED="2", RELEASED="1")
    assert "'name' is another item of a set" in await observer.problem(key)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_to_the_process_group_fails_no_step(processes, observer, tmp_path, how):
    key = await observer.start("converts")
    server = await processes.serve(APP, "--bridge", "control")
    await eventually((tmp_path / "started").exists)
    os.killpg(server.process.pid, how)
    assert await server.exit_code() == 0
    await processes.worker(APP, RELEASED="1")
    assert await observer.result(key) == "converted\n"
