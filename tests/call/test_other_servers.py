"""Against the SDKs' stock servers."""

import asyncio

import pytest
from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp_types import InputRequiredResult
from pydantic import BaseModel
from starlette.responses import JSONResponse

from durabridge.drivers import Refusal
from durabridge_a2a import extensions
from durabridge_mcp.client import terminal
from tests import tools
from tests.call.peers import Wire, stock_agent
from tests.processes import ROOT
from tests.remote.toolbox import Network
from tests.support import eventually, served


@pytest.mark.parametrize(("streaming", "version"), [(True, "1.0"), (False, "1.0"), (True, "0.3")])
async def test_a_stock_agent(stack, call, streaming, version):
    stock = await stock_agent(stack, streaming=streaming, version=version)
    for text, reply in [
        ("hi there", "You said hi there"),
        ("bare", "No task needed."),
        ("status", "Only a status."),
        ("history", "Only in the history."),
    ]:
        done = await call(stock.url, text)
        assert (done.code, done.out) == (0, reply)
    asked = await call(f"{stock.url}/rpc", "travel", "ask", typed="Oslo\nBergen\n")
    assert (asked.out, asked.err.count("Which city?")) == ("Booked \nOslo", 1)
    assert (await call(stock.url, "crash")).code == 1


async def test_text_that_is_replaced(stack, call):
    stock = await stock_agent(stack)
    assert (await call(stock.url, "retract")).out == "The final text"
    seen = await call(stock.url, "retract", screen=True)
    assert seen.out == "A draft\nThe final text\n"
    assert "took back" in seen.err


async def test_what_an_agent_says_is_inert_and_a_rounded_number_is_pointed_out(stack, call):
    stock = await stock_agent(stack)
    assert "Working on \\x1b[2J\n  | Error: forged" in (await call(stock.url, "\x1b[2J\nError: forged")).err
    assert "may be rounded" in (await call(stock.url, "huge")).err


async def test_a_mistyped_skill_and_a_lost_reply_order_nothing_twice(stack, call):
    stock = await stock_agent(stack)
    assert "Did you mean weather?" in (await call(stock.url, "wether")).err
    assert "protect nothing" in (await call(stock.url, "tea", "--key", "k")).err
    stock.lose = b"oolong"
    lost = await call(stock.url, "oolong")
    assert (lost.code, stock.agent.heard) == (4, ["oolong"])
    assert "not sent again" in lost.err
    stock.lose = b"Oslo"
    assert (await call(stock.url, "ask", typed="Oslo\nOslo\n")).code == 0
    assert stock.agent.heard == ["oolong", "ask", "Oslo"]


async def test_only_the_cards_promise_makes_a_repeat_safe(stack, call):
    with_schemas, promising = await stock_agent(stack), await stock_agent(stack)
    with_schemas.card.capabilities.extensions.add(uri=extensions.SCHEMAS).params.update({"weather": {}, "travel": {}})
    promising.card.capabilities.extensions.add(uri=extensions.IDEMPOTENT)
    assert "protect nothing" in (await call(with_schemas.url, "travel", "tea", "--key", "k")).err
    assert (await call(promising.url, "travel", "tea", "--key", "k")).out == "You said tea"


async def test_credentials_and_files_stay_where_they_belong(stack, call, tmp_path):
    other, own = await stock_agent(stack), await stock_agent(stack)
    folder = tmp_path / "a" / "b"
    done = await call(own.url, f"files {own.url}/far.txt {other.url}/far.txt", "--output", folder, "--token", "t")
    assert {it.name for it in folder.iterdir()} == {
        *("up.txt", "_nul.txt", "bashrc.txt", "__2Ja.txt", "n.txt", "x" * 196 + ".txt", "far.txt")
    }
    assert (done.code, (folder / "far.txt").read_text(), other.tokens) == (2, "from afar", [])
    assert "another server" in done.err
    front = await stock_agent(stack, elsewhere=other.url)
    assert (await call(front.url, "hi", "--token", "t")).out == "You said hi"
    assert (set(front.tokens), set(other.tokens)) == ({b"Bearer t"}, {None})


class Table(BaseModel):
    guests: int
    outside: bool = False


def stock_tools(ran):
    server = MCPServer("stock")

    @server.tool()
    async def count(word: str, ctx: Context) -> int:
        """Count its letters."""
        ran.append(word)
        await ctx.report_progress(1, 2, "Counting")
        if word == "bad":
            raise ValueError("No.")
        return len(word)

    @server.tool()
    def draw() -> Image:
        return Image(data=b"PNG", format="png")

    @server.tool()
    async def reserve(ctx: Context) -> str:
        ran.append("reserve")
        answer = await ctx.elicit("Which table?", Table)
        if answer.action == "accept" and answer.data.guests == 13:
            raise MCPError(code=-32602, message="Unlucky.")
        return str(answer.data) if answer.action == "accept" else answer.action

    @server.tool()
    async def rounds(ctx: Context) -> str | InputRequiredResult:
        if not ctx.input_responses:
            form = {"message": "Which table?", "requestedSchema": Table.model_json_schema()}
            request = {"method": "elicitation/create", "params": form}
            return InputRequiredResult.model_validate({"inputRequests": {"table": request}, "requestState": "s"})
        if (guests := ctx.input_responses["table"].content["guests"]) == 13:
            raise MCPError(code=-32602, message="Unlucky.")
        return f"{guests} with {ctx.request_state}"

    return server.streamable_http_app()


def from_2025(app):
    async def older(scope, receive, send):
        if (b"mcp-method", b"server/discover") in scope.get("headers", ()):
            return await JSONResponse({}, 400)(scope, receive, send)
        return await app(scope, receive, send)

    return older


async def test_an_mcp_server_with_no_tasks(stack, call, tmp_path):
    wire = Wire(stock_tools(ran := []))
    url = await stack.enter_async_context(served(wire))
    assert "count\n  Count its letters.\n    word: string\n" in (await call(url)).out
    counted = await call(url, "count", "four")
    assert (counted.code, counted.out, counted.err) == (0, "4", "1/2 Counting\n")
    assert (await call(url, "count", "bad")).code == 1
    assert "Tasks extension" in (await call(url, "--attach", "x")).err
    await call(url, "draw", "--output", tmp_path)
    assert (tmp_path / "image.png").read_bytes() == b"PNG"
    asked = await call(url, "rounds", typed="13\n\n2\n\n")
    assert asked.out == "2 with s"
    assert "The answer was refused: Unlucky." in asked.err
    wire.lose = b"oolong"
    assert (await call(url, "count", "oolong")).code == 4
    assert ran == ["four", "bad", "oolong"]


async def test_an_mcp_server_that_asks_in_the_middle_of_a_call(stack, call):
    url = await stack.enter_async_context(served(from_2025(stock_tools(ran := [])))) + "/mcp"
    assert (await call(url, "reserve", typed="2\nyes\n")).out == "guests=2 outside=True"
    assert (await call(url, "reserve", typed="/decline\n")).out == "decline"
    assert (await call(url, "reserve", typed="13\n\n2\n\n")).code == 1
    left = await call(url, "reserve")
    assert (left.code, len(ran)) == (4, 4)
    assert "nothing to attach to" in left.err


async def test_a_task_of_2025_is_followed_and_a_query_is_sent_but_not_shown(site, stack, call):
    network = Network(site.app.asgi(), is_old=True)
    url = await stack.enter_async_context(served(network, lifespan="off")) + "/mcp?key=hush"
    done = await call(url, "interview", "--token", "ann-token", typed="Ann\n30\n")
    assert (done.code, done.out) == (0, "Ann is 30")
    assert (network.count("tools/call"), network.count("tasks/result")) == (1, 1)
    refused = await call(url, "interview", "-H", "X-Empty:")
    assert (refused.code, "HTTP 401" in refused.err, "hush" in refused.err) == (2, True, False)


async def test_a_terminal_polls_at_the_pace_that_the_server_asks_for(site):
    server = await terminal.connect(f"{site.url}/mcp", {"Authorization": "Bearer ann-token"})
    driver = server.driver(None, lambda news: None)
    await driver.observe(driver.report_type(await site.start("interview")))
    assert driver.poll_seconds == 0.25


@pytest.mark.parametrize("is_old", [False, True])
async def test_a_terminal_polls_on_one_connection_until_that_fails(site, gate, stack, call, is_old):
    network = Network(site.app.asgi(), is_old=is_old)
    url = await stack.enter_async_context(served(network, lifespan="off")) + "/mcp"
    handshake = "ping" if is_old else "server/discover"

    async def handshakes_after(polls):
        wanted = network.count("tasks/get") + polls
        await eventually(lambda: network.count("tasks/get") >= wanted)
        return network.count(handshake) + network.count("initialize")

    calling = asyncio.create_task(call(url, "slow", "--token", "ann-token"))
    try:
        handshakes = await handshakes_after(1)
        assert await handshakes_after(4) == handshakes
        network.faults.append(503)
        assert await handshakes_after(2) > handshakes
    finally:
        gate.open()
        done = await calling
    assert (done.code, done.out, done.err.count("Thinking")) == (0, "Hello, world", 1)


async def test_a_terminal_does_not_wait_for_a_task_that_it_could_not_cancel(site, gate, stack):
    network = Network(site.app.asgi())
    url = await stack.enter_async_context(served(network, lifespan="off")) + "/mcp"
    server = await terminal.connect(url, {"Authorization": "Bearer ann-token"})
    driver = server.driver(None, lambda news: None)
    started = driver.report_type(await site.start("slow"))
    network.faults += [403] * 5
    with pytest.raises(Refusal):
        await driver.cancel(started)
    network.faults.clear()
    assert not (await driver.observe(started)).has_ended
    gate.open()


@pytest.mark.install
@pytest.mark.timeout(600)
async def test_a_server_of_a2a_sdk_0_3(call, processes):
    processes.command = [tools.a2a_0_3(), ROOT / "tests/interop/a2a_03_server.py"]
    url = (await (await processes.spawn()).process.stdout.readline()).decode().strip()
    assert (await call(url, "a trip", typed="Oslo\n")).out == "Booked Oslo"
    key = (await call(url, "a trip", "--json")).json["taskId"]
    assert (await call(url, "--attach", key, typed="Rome\n")).out == "Booked Rome"
