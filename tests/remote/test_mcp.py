"""Other MCP servers' tools as durable tasks: the SDK's stock server, and ours for both kinds of task."""

import asyncio
import signal
import socket
import sys
from typing import Annotated

import pytest
from mcp import Client, StdioServerParameters
from mcp.server import MCPServer
from pydantic import Field, SecretStr

from durabridge import Context, Expired, Hints, InvalidInput, Retry, SetupError, State
from durabridge.contract import Answer, Query
from durabridge_a2a import RemoteAgent
from durabridge_mcp import ToolServer
from durabridge_mcp.client import Tasks
from tests.clients import a2a_client, send
from tests.remote import toolbox
from tests.remote.toolbox import Network
from tests.support import Gate, eventually, served

pytestmark = pytest.mark.slow

QUICK = {"poll_seconds": 0.05, "retry": Retry(5, delay=0.01)}
BOTH_ERAS = pytest.mark.parametrize("is_old", [False, True], ids=["2026", "2025"])


@pytest.fixture
def is_old():
    return False


@pytest.fixture
async def stock(stack, is_old):
    ran, gate = [], Gate()
    network = Network(toolbox.toolbox(ran.append, gate).streamable_http_app(), is_old)
    network.url, network.ran, network.gate = await stack.enter_async_context(served(network)) + "/mcp", ran, gate
    stack.callback(gate.open)
    return network


@pytest.fixture
async def shop(stack, site, is_old):
    network = Network(site.app.asgi(), is_old)
    network.url = await stack.enter_async_context(served(network, lifespan="off")) + "/mcp"
    return network


@pytest.fixture
def front(make_app, launch, tmp_path):
    """Serves a tool server's tools, on a store of its own."""

    async def front(server, tasks=None, token="ann-token", legacy=False, **options):
        app = make_app()
        app.store = f"sqlite:///{tmp_path}/front.db"
        tools = ToolServer(server, token=token if isinstance(server, str) else None, legacy=legacy, **QUICK)
        await asyncio.to_thread(app.add, tools, **options)  # the server runs on this loop
        if tasks:
            tasks(app, tools)
        return await launch(app)

    return front


async def decline(caller, key, id):
    await caller.gateway.answer(caller.identity, key, {id: Answer(declined=True)})


@BOTH_ERAS
async def test_tools_are_served_with_their_schemas_descriptions_and_hints(front, stock):
    caller = await front(stock.url, name="box", tools=["count", "draw.picture"])
    count, draw = caller.gateway.catalogue()
    assert (count.name, count.description, draw.name) == ("box_count", "Count its letters.", "box_draw.picture")
    assert (count.hints, count.input_schema["required"]) == (Hints("Count", read_only=True), ["word"])
    assert count.output_schema["properties"]["result"]["type"] == "integer"
    stock.faults += [503, 503, 429]
    assert await caller.run("box_count", word="tea") == {"result": 3}
    with pytest.raises(InvalidInput, match="word"):
        await caller.start("box_count")
    failed = await caller.reaches(await caller.start("box_count", word="bad"), State.FAILED)
    assert "Not that word." in failed.status.text
    await caller.result(key := await caller.start("box_draw.picture"))
    assert await caller.download(key, "image") == b"PNG"
    assert stock.ran == ["tea", "bad"]


@pytest.mark.parametrize(("is_old", "tool", "id"), [(False, "rounds", "table"), (True, "reserve", "question")])
async def test_elicitation_comes_up_and_answers_and_declines_go_down(front, stock, tool, id):
    caller = await front(stock.url)
    key = await caller.start(tool)
    [question] = (await caller.asked(key, f"tool:{id}")).status.questions
    assert (question.prompt, question.schema["required"]) == ("Which table?", ["guests"])
    if tool == "rounds":
        await eventually(lambda: caller.is_parked(key))
    await caller.answer(key, f"tool:{id}", {"guests": 4})
    await caller.asked(key, f"tool:{id}.2")
    await decline(caller, key, f"tool:{id}.2")
    assert (await caller.result(key), stock.ran) == ("4 decline", [tool])


@BOTH_ERAS
async def test_a_plain_call_shows_its_progress_and_a_cancel_stops_it(front, stock):
    caller = await front(stock.url)
    key = await caller.start("slow")
    await caller.until(key, lambda status: status.text == "1/2 Halfway")
    await caller.gateway.cancel(caller.identity, key)
    await caller.reaches(key, State.CANCELED)
    await eventually(lambda: stock.ran == ["slow", "stopped"])


async def test_a_call_in_a_task_has_a_report_and_a_timeout(front, stock, monkeypatch):
    def tasks(app, tools):
        @app.task
        async def mine(ctx: Context):
            with pytest.raises(Expired):
                await tools.tool("slow").call(ctx, "wait", timeout=0.2)
            report = await tools.tool("count").call(ctx, "count", {"word": "four"})
            return [report.text, report.result]

    monkeypatch.setattr("durabridge.drivers.follower.GRACE_SECONDS", 0)
    assert await (await front(stock.url, tasks)).run("mine") == ["4", {"result": 4}]


@BOTH_ERAS
async def test_a_remote_task_is_followed_with_no_worker_held_and_canceled_with_ours(front, shop, site, gate):
    caller = await front(shop.url)
    key = await caller.start("slow")
    await caller.until(key, lambda status: status.text == "Thinking")
    await caller.parked(key)
    shop.faults += [502, 401, 500]
    await eventually(lambda: not shop.faults)
    await caller.gateway.cancel(caller.identity, key)
    await caller.reaches(key, State.CANCELED)
    [theirs] = (await site.gateway.list(site.identity, Query())).items
    assert (theirs.status.state, shop.count("tools/call")) == (State.CANCELED, 1)


@BOTH_ERAS
async def test_a_remote_tasks_questions_approvals_files_and_failures_come_up(front, shop, is_old):
    caller = await front(shop.url)
    assert caller.gateway.spec("order").output_schema["required"] == ["count", "price"]
    assert await caller.result(key := await caller.start("order", count=2)) == {"count": 2, "price": 1.5}
    assert await caller.download(key, "receipt.bin") == b"\xff\x00"

    key = await caller.start("interview")
    for prompt, answer in (("Your name?", "Ann"), ("Your age?", "40")):
        view = await caller.until(key, lambda status, it=prompt: [it] == [each.prompt for each in status.questions])
        await caller.answer(key, view.status.questions[0].id, answer)
    assert await caller.result(key) == "Ann is 40"

    if not is_old:
        [small, _] = (await caller.asked(key := await caller.start("pay"), "tool:small", "tool:large")).status.questions
        assert small.approval
        await caller.answer(key, "tool:small", {"approved": True})
        await caller.answer(key, "tool:large", {"approved": False, "reason": "Too much"})
        assert await caller.result(key) == ["paid 5", "ann: Too much"]
    for how, text in (("public", "Out of stock."), ("bug", "Internal error")):
        assert (await caller.reaches(await caller.start("fail", how=how), State.FAILED)).status.text == text


async def test_a_wrong_set_up_is_refused_and_says_why(front, stock, shop):
    for server, options, why in [
        ("tools.example", {}, "must look like"),
        ("https://tools.example/mcp?key=MARKER", {}, "no password or query"),
        (stock.url, {"token": "MARKER\nmore"}, "one line"),
        (stock.url, {"tools": ["cuont"]}, "It has: count"),
        (shop.url, {"token": "MARKER"}, "refused the credentials"),
    ]:
        with pytest.raises(SetupError, match=why) as refusal:
            await front(server, **options)
        assert "MARKER" not in str(refusal.value)


async def test_a_stdio_server_runs_for_one_call_with_its_questions(make_app, launch, tmp_path):
    server = StdioServerParameters(command=sys.executable, args=[toolbox.__file__, str(ran := tmp_path / "ran")])
    (app := make_app()).add(ToolServer(server).tool("rounds"), input={"type": "object"})
    caller = await launch(app)
    key = await caller.start()
    for id in ("tool:question", "tool:question.2"):
        await caller.asked(key, id)
        await caller.answer(key, id, {"guests": 2})
    assert (await caller.result(key), ran.read_text()) == ("2 2", "rounds\n")


@BOTH_ERAS
async def test_a_killed_server_goes_on_following_the_one_remote_task(processes, shop, site, gate):
    command = "--tool-server", f"shop={shop.url}", "--tool-server-token", "ann-token"
    server = await processes.serve(*command)
    async with Client(f"{server.url}/mcp", extensions=[Tasks()]) as client:
        key = await client.extension(Tasks).start("shop_slow")
    await eventually(lambda: shop.count("tasks/get"))
    await server.signal(signal.SIGKILL)
    gate.open()
    server = await processes.serve(*command)
    assert (await RemoteAgent(server.url).send(None, task_id=key)).text == "Hello, world"
    assert shop.count("tools/call") == 1


async def test_a_call_that_a_kill_cuts_off_is_made_again_only_if_that_finds_the_first(
    processes, stock, shop, site, monkeypatch
):
    start, keys, hold = site.gateway.start, [], Gate()

    async def start_and_hold(identity, request, **options):
        keys.append((view := await start(identity, request, **options)).key)
        await hold()
        return view

    monkeypatch.setattr(site.gateway, "start", start_and_hold)
    (processes.folder / "front.py").write_text(
        "from durabridge import App\nfrom durabridge_mcp import ToolServer\napp = App('front')\n"
        f"app.add(ToolServer({shop.url!r}, token='ann-token').tool('echo'))"
    )
    command = "front.py", "--tool-server", stock.url
    server = await processes.serve(*command)
    async with a2a_client(server.url, None, polling=True) as client:
        plain, ours = await send(client, {}, skill="slow"), await send(client, "hi", skill="echo")
    await asyncio.gather(stock.gate.reached.wait(), hold.reached.wait())
    await server.signal(signal.SIGKILL)
    hold.open()
    agent = RemoteAgent((await processes.serve(*command)).url)
    assert (await agent.send(None, task_id=ours.id)).text == "hi"
    assert keys == [keys[0]] * 2

    async def is_blocked():
        return (await agent.send(None, task_id=plain.id, wait=0)).status == "Waiting for an operator."

    await eventually(is_blocked)
    assert stock.ran.count("slow") == 1


async def test_a_tool_server_that_is_down_stops_the_start(processes):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"
        assert "Cannot list the tools" in await processes.refusal("worker", "--tool-server", url)


async def test_a_tool_may_ask_on_its_connection_though_its_server_is_of_2026(front, stock):
    caller = await front(stock.url, legacy=True)
    key = await caller.start("reserve")
    for id in ("tool:question", "tool:question.2"):
        await caller.asked(key, id)
        await caller.answer(key, id, {"guests": 4})
    assert (await caller.result(key), stock.ran) == ("4 4", ["reserve"])


async def test_the_command_line_serves_such_a_tool_with_the_option_that_the_error_names(front, processes, stock):
    caller = await front(stock.url)
    await caller.reaches(key := await caller.start("reserve"), State.FAILED)
    assert "--tool-server-legacy" in await caller.supervisor.problem(key)
    server = await processes.serve("--tool-server", stock.url, "--tool-server-legacy")
    assert (await RemoteAgent(server.url).send({}, skill="reserve")).questions


async def test_a_secret_goes_out_as_its_value(front, stock):
    def tasks(app, tools):
        @app.task
        async def tell(ctx: Context) -> None:
            await tools.tool("count").call(ctx, "count", {"word": SecretStr("hush")})
            await tools.tool("rounds").call(ctx, "rounds", {"unused": SecretStr("hush")})

    caller = await front(stock.url, tasks)
    key = await caller.start("tell")
    for id in ("rounds:table", "rounds:table.2"):
        await caller.asked(key, id)
        await caller.answer(key, id, {"guests": 4})
    await caller.reaches(key, State.COMPLETED)
    assert stock.ran == ["hush", "rounds"]


async def test_a_tool_with_an_invalid_schema_is_left_out(front, stack, caplog):
    server = MCPServer("odd")

    @server.tool()
    def bad(word: Annotated[str, Field(json_schema_extra={"type": "text"})]) -> None: ...

    @server.tool()
    def good(word: Annotated[str, Field(pattern=r"^\p{L}+$")]) -> str:
        return word

    url = await stack.enter_async_context(served(server.streamable_http_app())) + "/mcp"
    caller = await front(url)
    assert [it.name for it in caller.gateway.catalogue()] == ["good"]
    assert "'bad' is left out" in caplog.text
    assert await caller.run("good", word="tea") == {"result": "tea"}
    with pytest.raises(SetupError, match="valid JSON Schema"):
        await front(url, tools=["bad"])
