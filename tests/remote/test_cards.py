"""Cards in the shapes that public agents have. The agent behind each is the SDK's stock server, or a stand-in."""

import httpx
import pytest
from starlette.responses import HTMLResponse, JSONResponse, Response

from durabridge_a2a import RemoteAgent, RemoteFailed
from durabridge_a2a.client.foreign_cards import UnusableCard, read_card, usable_interfaces
from tests.call.peers import stock_agent
from tests.support import served

NEW, OLD = "/.well-known/agent-card.json", "/.well-known/agent.json"
URL = "https://agent.example/a2a"
SKILL = {"id": "forecast", "description": "Says if it will rain."}


def interfaces(found_at=f"https://agent.example{NEW}", **fields):
    card = read_card({"name": "Weather", "url": URL, **fields})
    return [(it.url, it.protocol_binding, it.protocol_version) for it in usable_interfaces(card, httpx.URL(found_at))]


@pytest.mark.parametrize(
    ("fields", "binding", "version"),
    [
        ({"authentication": {"schemes": ["Bearer"], "credentials": None}}, "JSONRPC", "0.3"),
        ({"protocolVersion": "0.2.5"}, "JSONRPC", "0.3"),
        ({"protocolVersion": 0.3, "preferredTransport": "json-rpc"}, "JSONRPC", "0.3"),
        ({"protocolVersion": None, "preferredTransport": None, "securitySchemes": None}, "JSONRPC", "0.3"),
        ({"protocolVersion": "v0.3.0", "preferredTransport": "REST"}, "HTTP+JSON", "0.3"),
        (
            {"preferredTransport": "GRPC", "additionalInterfaces": [{"url": URL, "transport": "JSONRPC"}]},
            "JSONRPC",
            "0.3",
        ),
        ({"supportedInterfaces": []}, "JSONRPC", "0.3"),
        ({"supportedInterfaces": [{"url": URL, "protocolBinding": "HTTP+JSON"}]}, "HTTP+JSON", "1.0"),
        ({"supportedInterfaces": [{"url": URL, "transport": "HTTP+JSON"}]}, "HTTP+JSON", "1.0"),
        ({"url": "/a2a"}, "JSONRPC", "0.3"),
        ({"url": "http://0.0.0.0:8000/a2a"}, "JSONRPC", "0.3"),
        ({"url": "http://localhost:3000/a2a"}, "JSONRPC", "0.3"),
        ({"url": "http://agent.example/a2a"}, "JSONRPC", "0.3"),
    ],
)
def test_an_interface_is_read_however_it_is_spelled(fields, binding, version):
    assert interfaces(**fields) == [(URL, binding, version)]


def test_an_address_that_may_be_meant_is_left_alone():
    for url, found_at in [("http://other.example/", URL), ("http://localhost:2/", "http://127.0.0.1:1/card.json")]:
        assert interfaces(found_at, url=url)[0][0] == url


@pytest.mark.parametrize(
    "odd",
    [
        {"capabilities": ["forecasts", "alerts"]},
        {"capabilities": [{"name": "forecasts"}]},
        {"capabilities": {"streaming": "yes", "extensions": ["payments"]}},
        {"provider": "Met Office", "version": 2, "defaultInputModes": "text"},
        {"securitySchemes": [{"type": "apiKey"}], "security": {"key": []}},
        {"skills": ["alerts", SKILL | {"examples": [{"city": "Oslo"}], "tags": "weather"}]},
    ],
)
def test_an_odd_field_costs_only_itself(odd):
    card = read_card({"name": "Weather", "url": URL, "skills": [SKILL], **odd})
    assert (card.name, card.supported_interfaces[0].url) == ("Weather", URL)
    assert [(it.id, it.description) for it in card.skills] == [tuple(SKILL.values())]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"protocolVersion": "0.1"}, "only A2A 0.1 over JSONRPC"),
        ({"protocolVersion": "2.0"}, "only A2A 2.0 over JSONRPC"),
        ({"protocolVersion": "0.2.1", "preferredTransport": "REST"}, "only A2A 0.2.1 over REST"),
        ({"preferredTransport": "GRPC", "url": "agent.example:443"}, "only A2A 0.3.0 over GRPC"),
        ({"url": "wss://agent.example"}, "not HTTP"),
        ({"url": None, "endpoints": {"webhook": "/hook"}}, "names no address"),
        ({"skills": [{"tags": 1}] * 5000}, "too many fields"),
    ],
)
def test_a_card_that_cannot_be_used_says_why(fields, named):
    with pytest.raises(UnusableCard, match=named):
        interfaces(**fields)


@pytest.fixture
def publish(stack):
    async def publish(pages, otherwise=None):
        async def site(scope, receive, send):
            page = pages.get(scope["path"])
            await (JSONResponse(page) if page else otherwise or Response(status_code=404))(scope, receive, send)

        return await stack.enter_async_context(served(site, lifespan="off"))

    return publish


@pytest.mark.parametrize("otherwise", [None, Response(status_code=401), HTMLResponse("<p>Welcome")])
async def test_a_card_of_0_2_is_found_at_its_old_place_and_called(stack, publish, otherwise):
    stock = await stock_agent(stack, version="0.3")
    url = await publish({OLD: {"url": f"{stock.url}/rpc", "protocolVersion": "0.2.6"}}, otherwise)
    for given in (url, f"{url}/rpc", url + OLD):
        assert (await RemoteAgent(given).send("bare")).text == "No task needed."
    with pytest.raises(RemoteFailed, match="No card"):
        await RemoteAgent(f"{url}/another").card()


async def test_the_agent_itself_settles_a_card_that_says_1_0_in_the_shape_of_0_3(stock, publish):
    unknown_method = JSONResponse({"jsonrpc": "2.0", "id": 1, "error": {"code": -32601, "message": "Unknown."}})
    for agent_url, version in [(f"{stock.url}/rpc", "1.0"), (await publish({}, unknown_method), "0.3")]:
        agent = RemoteAgent(await publish({NEW: {"url": agent_url, "protocolVersion": "1.0"}}))
        assert (await agent.card()).supported_interfaces[0].protocol_version == version
    assert not stock.messages
    with pytest.raises(RemoteFailed, match=r"may speak A2A 0\.1"):
        await agent.send("hello")
