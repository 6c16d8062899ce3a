"""The clients inside agent frameworks and desktop hosts, against a real server process."""

import asyncio
import json
import os
import signal
import sys
from functools import partial

import pytest
from mcp import Client, StdioServerParameters

from durabridge_mcp import wire
from tests import tools
from tests.clients import accept, filling_in
from tests.mcp.raw import LEGACY, MODERN, Raw, id_in, last_message
from tests.processes import ROOT
from tests.support import eventually

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]

HERE = ROOT / "tests" / "interop"
APP = HERE / "mcp_hosts_app.py"
TRIP = {"by": "rail", "to": [1.0, 2.0]}


@pytest.fixture
def env(tmp_path):
    """The programs keep their files in the test's folder, and send no telemetry."""
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "DO_NOT_TRACK": "1",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
    }


async def test_the_openai_agents_sdk_outlasts_its_timeout_and_passes_on_an_answer(processes, env):
    server = await processes.serve(APP)
    said = await tools.run(sys.executable, HERE / "openai_agents_client.py", server.url, env=env)
    assert said.splitlines() == [json.dumps(TRIP), "Hello, Ann"]


async def test_mcp_remote_relays_progress_a_form_and_a_stop(processes, env):
    node, program = tools.mcp_host_program("mcp-remote")
    server = await processes.serve(APP, DURABRIDGE_KEEP_ALIVE_SECONDS="0.2")
    launch = StdioServerParameters(command=str(node), args=[str(program), f"{server.url}/mcp", "--silent"], env=env)
    planning = asyncio.Event()

    async def progress(count, total, message):
        if message == "Planning":
            planning.set()

    async def is_cancelled():
        return (await client.call_tool("list_durable_tasks")).structured_content["tasks"][0]["state"] == "canceled"

    async with Client(launch, mode="legacy", elicitation_callback=filling_in({"value": "Ann"})) as client:
        plan = partial(client.call_tool, "plan", progress_callback=progress)
        assert (await plan({"trip": TRIP, "seconds": 1})).structured_content == TRIP
        assert (await client.call_tool("greet")).content[0].text == "Hello, Ann"
        planning.clear()
        calling = asyncio.create_task(plan({"trip": TRIP, "seconds": 3600}))
        await planning.wait()
        calling.cancel()
        await eventually(is_cancelled)


async def test_the_inspectors_cli_finds_the_schemas_portable_and_gets_results(processes, env):
    program = tools.mcp_host_program("mcp-inspector")
    server = await processes.serve(APP, DURABRIDGE_KEEP_ALIVE_SECONDS="0.2")

    async def inspect(*words):
        return json.loads(await tools.run(*program, "--cli", f"{server.url}/mcp", *words, env=env))

    async def call(name, **arguments):
        return await inspect("--method", "tools/call", "--tool-name", name, "--tool-args-json", json.dumps(arguments))

    assert (await inspect("--method", "tools/list", "--strict"))["tools"]
    assert (await call("plan", trip=TRIP, seconds=1))["structuredContent"] == TRIP
    answered = await call("answer_durable_task", task_id=id_in(await call("greet")), answers={"name": "Ann"})
    assert answered["content"][0]["text"] == "Hello, Ann"


async def test_sigterm_ends_a_long_call_with_its_tasks_id(processes, http):
    server = await processes.serve(APP, DURABRIDGE_DRAIN_SECONDS="0", DURABRIDGE_MCP_INLINE_SECONDS="600")
    params = {"name": "plan", "arguments": {"trip": TRIP, "seconds": 3600}, "_meta": {"progressToken": 1}}
    requests = [Raw(http, server.url, version).request("tools/call", params) for version in (MODERN, LEGACY)]
    responses = [await http.send(request, stream=True) for request in requests]
    await server.signal(signal.SIGTERM)
    client = Raw(http, (await processes.serve(APP)).url, query="?wait=0")
    for response in responses:
        await response.aread()
        waited = await client.call("wait_for_durable_task", {"task_id": id_in(last_message(response)["result"])})
        assert waited["structuredContent"]["durableTask"]["status"] == "working"


async def test_a_wrong_answer_is_in_no_span_and_no_log(processes, http, tmp_path):
    (tmp_path / "main.py").write_text(
        "from tests.apps.traced import app\n"
        "@app.task\n"
        "async def count(ctx, start: int = 0):\n"
        "    await ctx.ask('n', 'How many?', int)\n"
    )
    server = await processes.serve(tmp_path / "main.py", PYTHONPATH=os.pathsep.join([str(ROOT), *sys.path]))
    plain, wrong = Raw(http, server.url, capabilities={"elicitation": {}}), {"n": accept(value="MARKER")}
    state = (await plain.call("count"))["requestState"]
    key, with_tasks = state.partition(".")[0], Raw(http, server.url, capabilities={"extensions": {wire.EXTENSION: {}}})
    legacy = Raw(http, server.url, LEGACY)
    replies = [
        await with_tasks.ask("tasks/update", {"taskId": key, "inputResponses": wrong}),
        await plain.call("count", requestState=state, inputResponses=wrong),
        await plain.call("answer_durable_task", {"task_id": key, "answers": {"n": "MARKER"}}),
        await legacy.call("count", {"start": "MARKER"}, task={}),
        await legacy.ask("", body=json.dumps({"jsonrpc": "2.0", "id": f"a:{key}:n", "result": wrong["n"]})),
    ]
    assert all("integer" in json.dumps(reply) for reply in replies)
    spans = (tmp_path / "spans.jsonl").read_text()
    assert "tasks/update" in spans
    assert "MARKER" not in spans + server.log.read_text()
