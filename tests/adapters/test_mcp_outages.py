"""An MCP server that is down, in the frameworks whose adapters connect to it."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from mcp.server import MCPServer
from starlette.responses import Response

from durabridge_adapters.agents import RETRY
from tests.adapters import backend
from tests.adapters.provider import calls
from tests.adapters.turns import APPROVED, all_that_clients_see, failure_of, question_in
from tests.support import eventually, served

pytestmark = [pytest.mark.install, pytest.mark.parametrize("framework", ["pydantic_ai", "openai_agents"])]


@pytest.fixture
async def stock(stack):
    server, stock = MCPServer("stock"), SimpleNamespace(is_down=False, refused=0)
    app = server.streamable_http_app()

    @server.tool()
    async def order(item: str) -> str:
        return await backend.use("order", item)

    async def gate(scope, receive, send):
        is_refused = stock.is_down and scope["type"] == "http"
        stock.refused += is_refused
        await (Response("PRIVATE", 503) if is_refused else app)(scope, receive, send)

    stock.url = f"{await stack.enter_async_context(served(gate))}/mcp"
    return stock


async def test_an_outage_is_waited_out_at_the_start_and_after_an_approval(agents, provider, host, stock, clock):
    async def outage_ends():
        await eventually(lambda: stock.refused)
        await site.parked(key)
        stock.is_down, stock.refused = False, 0
        clock.advance(31)

    provider.script("clerk", "restock", calls(("order", "tea")), "{results}")
    site = await host(agents.with_mcp(stock.url), approvers={"order": None}, model_retry=replace(RETRY, delay=30))

    stock.is_down = True
    key = await site.say("restock")
    await outage_ends()
    question = await question_in(site, key)
    stock.is_down = True
    await site.answer(key, question.id, APPROVED)
    await outage_ends()

    assert "<order tea>" in await site.result(key)
    assert set(provider.seen.values()) == {1}


@pytest.mark.parametrize(("name", "which"), [(None, "one of its MCP servers"), ("stock", "its MCP server 'stock'")])
async def test_a_server_that_stays_down_is_named_but_not_by_its_address(agents, host, stock, name, which):
    stock.is_down = True
    site = await host(agents.with_mcp(stock.url, name), model_retry=replace(RETRY, attempts=1))

    key = await site.say("restock")

    assert await failure_of(site, key) == f"The agent could not reach {which}. Try again later."
    assert "PRIVATE" not in await all_that_clients_see(site, key)
