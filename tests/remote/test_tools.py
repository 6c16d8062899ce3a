"""A remote agent as a model's tool, and as an MCP tool."""

import signal
import socket
from types import SimpleNamespace

import pytest
from mcp import Client
from mcp_types import ElicitResult
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel as Model

from durabridge import App, Context, InvalidInput, Retry
from durabridge.drivers import Lost, RemoteFailed, Report
from durabridge.testing import Harness
from durabridge_a2a import RemoteAgent
from durabridge_a2a.client.connection import Endpoint
from durabridge_a2a.client.driver import AgentDriver
from durabridge_a2a.client.link import AgentLink
from durabridge_mcp.client import Tasks
from tests import tools
from tests.clients import a2a_client, send
from tests.processes import ROOT
from tests.support import ANN, OTHER_ANN, Gate, eventually


async def test_a_framework_takes_the_tool_as_it_is(site):
    model = Model()
    tool = RemoteAgent(site.url, token="ann-token").as_tool("parrot", "Says it back.")
    result = await Agent(model, tools=[tool]).run("Go")
    [offered] = model.last_model_request_parameters.function_tools
    assert (offered.name, offered.description) == ("parrot", "Says it back.")
    assert "continue a task" in offered.parameters_json_schema["properties"]["task_id"]["description"]
    assert '"output":"a","success":true,"error":null' in result.output


async def test_the_tool_reports_questions_slowness_and_failure(stock):
    tool = RemoteAgent(stock.url).as_tool()
    asked = await tool("ask")
    assert (asked["state"], asked["output"], asked["success"], asked["error"]) == (
        "input-required",
        "Word?",
        False,
        None,
    )
    assert (await tool("one", asked["task_id"]))["state"] == "input-required"
    assert await tool("two", asked["task_id"]) == asked | {"output": "one two", "success": True, "state": "completed"}

    slow = await RemoteAgent(stock.url).as_tool(wait=0)("work")
    assert slow["state"] in ("submitted", "working")
    stock.gate.open()
    assert (await tool("", slow["task_id"]))["output"] == "did work"

    assert (await tool("fail"))["error"] == "MARKER-reason"
    stock.faults["SendMessage"] = ["lose reply"]
    assert "may have received" in (await tool("work"))["error"]


async def test_approvals_are_for_the_program_and_a_models_words_deny_them(site):
    agent = RemoteAgent(f"{site.url}/a2a/pay", token="ann-token")
    first, second = await agent.as_tool()("{}"), await agent.as_tool()("{}")
    expected = {"id": "large", "tool": "large", "description": "Pay 500?", "arguments": {"amount": 500}}
    assert expected in first["pending_approvals"]
    assert (await agent.decide(first["task_id"], {"small": True, "large": False})).data == (["paid 5", "ann: "],)
    assert (await agent.as_tool()("yes", second["task_id"]))["output"] == '["ann: yes", "ann: yes"]'


async def test_given_a_context_the_tool_is_durable(stock):
    app = App("test")

    @app.task
    async def twice(ctx: Context) -> list[str]:
        tool = RemoteAgent(stock.url).as_tool(ctx=ctx)
        return [(await tool("hello"))["output"], (await tool("hello"))["output"]]

    async with Harness(app) as harness:
        assert await harness.run(twice) == ["hi", "hi"]
    assert len({it.message_id for it in stock.messages}) == len(stock.messages) == 2


async def test_one_line_makes_an_agent_an_mcp_tool(site, make_app, serve, tmp_path):
    async def answer(context, question):
        return ElicitResult(
            action="accept", content={"value": {"Your name?": "Ann", "Your age?": 30}[question.message]}
        )

    app = App("front", store=f"sqlite:///{tmp_path}/front.db")
    RemoteAgent(site.url, token="ann-token").register(app, "shop")
    async with Client(f"{(await serve(app)).url}/mcp", extensions=[Tasks()], elicitation_callback=answer) as client:

        async def call(skill, **data):
            return await client.call_tool("shop", {"message": "", "skill": skill, "data": data})

        assert (await call("interview")).content[0].text == "Ann is 30"
        ordered = await call("order", count=2)
        assert ordered.structured_content in ({"count": 2, "price": 1.5}, {"result": {"count": 2, "price": 1.5}})
        assert "receipt.bin" in str(ordered.content)
        for result, says in (
            (await call("fail", how="public"), "Out of stock."),
            (await call("nope"), "no task named"),
        ):
            assert result.is_error
            assert says in result.content[0].text


async def test_the_tools_callers_share_no_conversation_and_cannot_leave_its_skill(scripted):
    scripted.says("COMPLETED", artifacts=[{"artifactId": "a", "parts": [{"raw": "AA==", "filename": "agent"}] * 2}])
    app = App("test")
    RemoteAgent(scripted.url, skill="look-up").register(app, "tool")
    for identity in (ANN, ANN, OTHER_ANN):
        async with Harness(app, identity=identity) as harness:  # a new store, as if retention had freed the id
            task = await harness.say("tool", "hi", after=SimpleNamespace(conversation_id="chat-1"))
            assert task.artifacts == {"agent": b"\0", "2-agent": b"\0"}
            with pytest.raises(InvalidInput, match="skill"):
                await harness.start("tool", message="hi", skill="refund")
    first, second, other = (it["contextId"] for it in scripted.messages)
    assert first == second != other
    assert scripted.messages[0]["metadata"] == {"skillId": "look-up"}


@pytest.mark.parametrize("killed", ["before the reply to the send", "while it waits"])
async def test_a_killed_server_orders_the_work_once(processes, stock, killed):
    stock.faults["SendMessage"] = [hold := Gate()] if killed != "while it waits" else []
    command = "--agent", stock.url
    server = await processes.serve(*command, DURABRIDGE_LEASE_SECONDS="1")
    async with Client(f"{server.url}/mcp", extensions=[Tasks()]) as client:
        tool = (await client.list_tools()).tools[0]
    assert (tool.name, tool.description) == ("stock_agent", "Does as it is told.\n\nSkills:\n- work: Works.")
    async with a2a_client(server.url, None, polling=True) as client:
        sent = await send(client, "work")
    await stock.gate.reached.wait()
    await (eventually(lambda: stock.count("GetTask")) if killed == "while it waits" else hold.reached.wait())
    await server.signal(signal.SIGKILL)
    stock.gate.open()
    server = await processes.serve(*command)
    assert (await RemoteAgent(server.url).send(None, task_id=sent.id)).text == "did work"
    assert (len(stock.tasks), stock.count("SendMessage")) == (1, 1)


async def test_an_agent_that_is_down_stops_the_start_unless_it_is_named(processes):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "NAME=URL" in await processes.refusal("serve", "--agent", url)
        assert "every agent" in await processes.refusal("serve", "--agent", url, "--agent", url, "--agent-token", "x")
        assert "later" in (await processes.worker("--agent", f"later={url}")).banner


@pytest.mark.install
@pytest.mark.timeout(600)
@pytest.mark.parametrize("transport", ["JSONRPC", "HTTP+JSON"])
async def test_a_stock_0_3_server(processes, transport):
    processes.command = [tools.a2a_0_3(), ROOT / "tests/interop/a2a_03_server.py", transport]
    url = (await (await processes.spawn()).process.stdout.readline()).decode().strip()
    app = App("test")
    RemoteAgent(url).register(app, "old")
    async with Harness(app) as harness:

        async def asked(task):
            await harness.advance(1)
            return task.questions or task.state.is_terminal

        task, unwanted = await harness.start("old", message="hi"), await harness.start("old", message="hi")
        await eventually(lambda: asked(task))
        await task.answer("agent:question", "Oslo")
        await eventually(lambda: asked(task))
        await unwanted.cancel()
    assert (task.result, unwanted.state) == ("Booked Oslo", "canceled")
    canceled = Report(task_id=unwanted.steps["agent"]["task_id"])
    assert (await RemoteAgent(url).send(None, task_id=canceled.task_id)).state == "canceled"

    driver = AgentDriver(AgentLink(Endpoint(url), 60), Retry(), 1, None)
    assert not await driver.cancel(canceled)  # as after a crash
    assert not await driver.cancel(Report(task_id="unknown"))
    with pytest.raises(Lost):
        await driver.observe(Report(task_id="unknown"))
    with pytest.raises(RemoteFailed, match="is in terminal state"):
        await RemoteAgent(url).send("Rome", task_id=canceled.task_id)
