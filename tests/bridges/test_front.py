"""What a request meets before any bridge: paths, browsers' origins, and the bounds on slow and greedy callers."""

import asyncio
import json
from dataclasses import dataclass
from typing import ClassVar

import httpx
import pytest
from pydantic import ValidationError
from starlette.responses import JSONResponse
from starlette.routing import Route

from durabridge import Settings, StaticTokens, Unavailable
from durabridge.server import Bridge, keep_alive
from durabridge.server.bodies import SLOWEST_BYTES_A_SECOND, SMALL_BYTES
from tests.clients import a2a_rpc, http_client, mcp_rpc, message
from tests.shop import add_tasks
from tests.support import TOKENS, Gate, eventually

GUARDED = ("/a2a", "/a2a/message:send", "/mcp", "/tasks/files")
CARD = "/.well-known/agent-card.json"
PAGE = "https://app.example"


@pytest.fixture
def store_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def shop(make_app, serve, gate):
    return lambda **options: serve(add_tasks(make_app(**{"auth": StaticTokens(TOKENS)} | options), gate))


@dataclass
class Held:
    """A bridge whose replies wait for the gate."""

    gate: Gate
    name: ClassVar[str] = "held"

    def __call__(self, site):
        async def reply(request):
            size = len(await request.body())
            if "alive" in request.query_params:
                keep_alive(request.scope)
            await self.gate()
            if "raises" in request.query_params:
                raise KeyError("MARKER")
            return JSONResponse(size, int(request.query_params.get("status", 200)))

        return Bridge(
            [Route("/held", reply, methods=["POST"])],
            file_routes=[Route("/held/file", reply, methods=["POST"])],
            paths={"Held": "/held"},
            error_body=lambda scope, refusal: {"own": refusal.status, "why": refusal.reason},
        )


@pytest.fixture
def held(shop, gate):
    return lambda **options: shop(bridges=[Held(gate)], **options)


@pytest.fixture
def begin(stack):
    """Sends a request's head and the start of its body."""

    async def begin(site, path, size, start=b"", token="ann-token"):
        reader, writer = await asyncio.open_connection("127.0.0.1", int(site.url.rpartition(":")[2]))
        stack.callback(writer.close)
        head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nContent-Length: {size}\r\n\r\n"
        writer.write(head.encode() + start)
        return reader, writer

    return begin


async def test_a_slash_too_many_is_served_and_never_redirected(shop, http):
    site = await shop()
    send = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message("hi")}}
    for path in ("/a2a/", "/a2a/echo/", "//a2a"):
        sent = await http.post(site.url + path, json=send, headers={"A2A-Version": "1.0"})
        assert sent.json()["result"]["task"]["status"]["state"] == "TASK_STATE_COMPLETED"
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    pinged = await http.post(f"{site.url}/mcp/", json=ping, headers={"Accept": "application/json"})
    assert pinged.json()["result"] == {}
    for path in (f"/{CARD}", f"/a2a/echo/{CARD}", "/tasks/questions/", "/readyz/"):
        assert (await http.get(site.url + path)).status_code == 200
    assert (await http.get(f"{site.url}/nothing/")).status_code == 404


async def test_every_refusal_is_in_the_shape_of_the_bridge_that_was_called(held, gate, http, caplog):
    async def authenticate(credentials, audience):
        if credentials.token == "outage":
            raise Unavailable("The issuer is down.")
        return TOKENS.get(credentials.token)

    gate.open()
    site = await held(auth=authenticate, max_body_bytes=200, max_file_bytes=300)
    url = f"{site.url}/held"

    async def endless():
        yield b"x" * 301

    responses = [
        await http.post(url, content="[" * 100),
        await http.post(url, headers={"Authorization": "Bearer wrong"}),
        await http.post(url, headers={"Origin": PAGE}),
        await http.get(f"{url}/nothing"),
        await http.get(url),
        await http.post(url, content="x" * 201),
        await http.post(f"{url}/file", content=endless()),
        await http.post(f"{url}?raises"),
        await http.post(url, headers={"Authorization": "Bearer outage"}),
    ]
    statuses = [400, 401, 403, 404, 405, 413, 413, 500, 503]
    assert [it.status_code for it in responses] == [it.json()["own"] for it in responses] == statuses
    assert (responses[4].headers["Allow"], responses[-1].headers["Retry-After"]) == ("POST", "1")
    assert "MARKER" not in responses[-2].text
    assert "MARKER" in caplog.text


async def test_no_other_sites_page_is_served_by_default_even_with_a_token(shop, http):
    site = await shop()
    for path in GUARDED:
        for origin in (PAGE, "null", "http://localhost:1"):
            response = await http.post(site.url + path, json={}, headers={"Origin": origin})
            assert (response.status_code, "allowed_origins" in response.text) == (403, True)
            assert "access-control-allow-origin" not in response.headers
    for own in ({"Origin": site.url}, {"Origin": "https://behind.proxy", "Sec-Fetch-Site": "same-origin"}):
        assert (await http.get(f"{site.url}/tasks", headers=own)).status_code == 200


async def test_with_a_public_url_no_other_name_passes_for_our_own(shop, http):
    site = await shop(public_url="https://Agents.example:443/shop")
    rebound = {"Origin": "http://evil.example", "Host": "evil.example", "Sec-Fetch-Site": "same-origin"}
    cases = [{"Origin": "https://agents.example"}, {"Origin": site.url}, rebound]
    assert [(await http.get(f"{site.url}/tasks", headers=it)).status_code for it in cases] == [200, 200, 403]
    assert "MCP at /shop/mcp" in (await http.get(f"{site.url}/nothing")).text


@pytest.mark.parametrize("auth", [StaticTokens(TOKENS), None])
async def test_a_listed_origin_gets_its_preflight_answered_and_can_read_replies(shop, auth):
    site = await shop(auth=auth, allowed_origins="https://other.example, HTTPS://App.example:443/")
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization, mcp-name"}
    async with http_client(None) as browser:
        for path in GUARDED:
            allowed = await browser.options(site.url + path, headers={"Origin": PAGE, **asked})
            assert (allowed.status_code, allowed.headers["Access-Control-Allow-Origin"]) == (200, PAGE)
            assert "authorization" in allowed.headers["Access-Control-Allow-Headers"]
            assert "Access-Control-Allow-Credentials" not in allowed.headers
            assert (await browser.options(site.url + path, headers={"Origin": PAGE + "x", **asked})).status_code == 403
        reply = await browser.get(f"{site.url}/tasks", headers={"Origin": PAGE})
    assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (401 if auth else 200, PAGE)
    assert reply.headers["Access-Control-Expose-Headers"] == "*"


async def test_a_public_card_is_readable_from_anywhere_unless_the_server_is_only_for_this_machine(shop, http):
    site = await shop()
    asked = {"Origin": PAGE, "Access-Control-Request-Method": "GET", "Access-Control-Request-Headers": "a2a-version"}
    responses = [await http.options(site.url + CARD, headers=asked), await http.get(site.url + CARD)]
    assert [(it.status_code, it.headers["Access-Control-Allow-Origin"]) for it in responses] == [(200, "*")] * 2
    local = await shop(auth=None)
    assert (await http.get(local.url + CARD, headers={"Origin": PAGE})).status_code == 403


@pytest.mark.parametrize("wrong", ["*", "app.example", "https://*.example", "https://app.example/page", "null"])
def test_what_is_not_an_origin_is_refused(wrong):
    with pytest.raises(ValidationError, match="is not an origin such as"):
        Settings(allowed_origins=[wrong])


@pytest.mark.parametrize("path", ["/a2a", "/a2a/message:send", "/mcp"])
async def test_a_long_call_sends_spaces_until_its_json_is_there(shop, gate, http, path):
    site = await shop(keep_alive_seconds=0.01)
    slow = {"message": message("go", skill="slow")}
    body = {
        "/a2a": {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": slow},
        "/a2a/message:send": slow,
        "/mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "slow"}},
    }[path]
    headers = {"A2A-Version": "1.0", "Accept": "application/json"}
    received = b""
    async with http.stream("POST", site.url + path, json=body, headers=headers) as response:
        async for piece in response.aiter_bytes():
            received += piece
            if received.startswith(b"   "):
                gate.open()
    assert (response.status_code, response.headers["X-Accel-Buffering"]) == (200, "no")
    assert "Hello, world" in json.dumps(json.loads(received))


async def test_a_slow_reply_keeps_its_own_status_unless_its_bridge_asks_for_spaces(held, gate, http):
    site = await held(keep_alive_seconds=0.01)
    unasked = asyncio.create_task(http.post(f"{site.url}/held?status=201"))
    await gate.reached.wait()
    async with http.stream("POST", f"{site.url}/held?alive"):  # by whose start the other has waited as long
        gate.open()
    assert ((await unasked).status_code, (await unasked).text) == (201, "0")


async def test_too_many_values_are_refused_on_every_bridge_before_they_are_parsed(shop, http):
    site = await shop()
    for path in ("/a2a", "/a2a/message:send", "/mcp", "/tasks/x/questions/y"):
        for values in ([0] * 270_000, [[]] * 90_000):
            response = await http.post(site.url + path, json={"value": values})
            assert (response.status_code, "max_input_steps" in response.text) == (413, True)
    assert "result" in (await a2a_rpc(http, site.url, "SendMessage", {"message": message("[]," * 300_000)})).json()


@pytest.mark.parametrize("ending", ["status=503", "raises"])
async def test_a_reply_that_began_early_and_then_fails_cannot_pass_for_a_success(held, gate, http, ending):
    site = await held(keep_alive_seconds=0.01)
    async with http.stream("POST", f"{site.url}/held?alive&{ending}") as response:
        gate.open()
        with pytest.raises(httpx.RemoteProtocolError):
            await response.aread()


@pytest.mark.parametrize("path", ["/held", "/held/file"])
@pytest.mark.parametrize("trickles", [False, True])
async def test_a_body_that_stalls_or_trickles_is_refused_and_its_connection_closed(held, begin, path, trickles):
    site = await held(read_seconds=0.1)
    reader, writer = await begin(site, path, 1_000_000, b" " * 100 * SLOWEST_BYTES_A_SECOND)
    reading = asyncio.create_task(reader.readuntil(b"}"))
    while trickles and not reading.done():
        writer.write(b" ")
        await asyncio.wait([reading], timeout=0.01)
    response = (await reading).decode()
    assert response.startswith("HTTP/1.1 408")
    assert "read_seconds" in response
    assert "connection: close" in response


async def test_a_body_that_someones_own_server_drops_does_not_pass_for_an_empty_one(held, gate, http):
    gate.open()
    offer = {"Connection": "Upgrade", "Upgrade": "h2c"}
    response = await http.post(f"{(await held()).url}/held/file", content="hello", headers=offer)
    assert response.text == "5" or "was lost" in response.json()["why"]  # uvicorn drops it today


async def test_a_request_may_stay_open_for_longer_than_its_body_may_take(held, gate, http):
    site = await held(read_seconds=0.05, keep_alive_seconds=0.2)
    async with http.stream("POST", f"{site.url}/held?alive", content="12") as response:
        gate.open()
        assert json.loads(await response.aread()) == 2


async def test_large_bodies_share_a_bound_and_small_requests_still_pass(held, gate, begin):
    large = 2 * SMALL_BYTES
    site = await held(max_body_bytes=large, max_open_body_bytes=4 * large)
    shares = site.running.service.shares

    async def refusal(token):
        reader, _ = await begin(site, "/held/file", 60_000_000, token=token)
        return (await reader.readuntil(b"}")).decode()

    first = [await begin(site, path, large, b" ") for path in ("/held", "/held/file")]
    await eventually(lambda: shares.all_bytes == 2 * large)
    assert "your open requests is over the limit" in await refusal("ann-token")
    second = [await begin(site, "/held/file", 60_000_000, b" ", "bob-token") for _ in range(2)]
    await eventually(lambda: shares.all_bytes == 4 * large)
    refused = await refusal("other-ann-token")
    assert refused.startswith("HTTP/1.1 429")
    assert "all open requests" in refused
    gate.open()
    async with http_client() as http:
        assert (await http.post(f"{site.url}/held", content="{}")).json() == 2
        for _, writer in first + second:
            writer.close()
        await eventually(lambda: not shares.requests)
        assert (shares.all_bytes, shares.bytes) == (0, {})
        assert (await http.post(f"{site.url}/held", content=b" " * large)).json() == large


async def test_one_owner_gets_half_of_the_connections(shop, begin, http):
    site = await shop(max_connections=4)
    for _ in range(2):
        await begin(site, "/a2a", 10)
    await eventually(lambda: site.running.service.shares.requests.total() == 2)
    refused = await mcp_rpc(http, site.url, "tools/list", {})
    assert (refused.status_code, refused.headers["Retry-After"], "max_connections" in refused.text) == (429, "5", True)
    async with http_client("bob-token") as bob:
        assert "result" in (await a2a_rpc(bob, site.url, "SendMessage", {"message": message("hi")})).json()


@pytest.mark.parametrize("shift", range(6))
def test_depth_is_measured_across_the_slices_of_a_large_document(shift):
    text = "x" * shift + '\\"[{' * 50_000
    assert not Settings(max_json_depth=2).is_too_deep(json.dumps([text, [text]]).encode())
    assert Settings(max_json_depth=2).is_too_deep(json.dumps([text, [text, [1]]]).encode())
