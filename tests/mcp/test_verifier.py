"""One authenticator for a user's own `MCPServer` and the app's tasks, and what such a server says of the app's URLs."""

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from mcp import MCPError
from mcp.server.auth.settings import AuthSettings

from durabridge import Identity, JWTAuth, SetupError, StaticTokens
from durabridge_mcp import Verifier, caller
from tests.clients import bearer, get_task, mcp_client, mcp_rpc, start_tool
from tests.mcp.embedded import own_server
from tests.shop import add_tasks
from tests.support import TOKENS, served

ACCEPT = "application/json, text/event-stream"


async def authenticate(credentials, audience):
    odd = {"expired": Identity("acme", "ann", expires_at=1), "truthy": True, "admin": Identity("acme", "ann", ["all"])}
    return (TOKENS | odd)[credentials.token]


@pytest.fixture
async def url(app, gate, stack):
    settings = AuthSettings(issuer_url="https://issuer.example", resource_server_url=None)
    server = own_server(add_tasks(app, gate), auth=settings, token_verifier=Verifier(authenticate))

    @server.tool()
    def who() -> str:
        return " ".join([caller().tenant_id, *caller().scopes])

    return await stack.enter_async_context(served(server.streamable_http_app()))


async def test_tenants_stay_apart_though_the_app_has_no_authenticator_of_its_own(url):
    async with mcp_client(url) as ann, mcp_client(url, "other-ann-token") as other:
        assert [(await it.call_tool("who")).content[0].text for it in (ann, other)] == ["acme", "globex"]
        key = await start_tool(ann, "interview")
        await get_task(ann, key)
        with pytest.raises(MCPError, match="not found"):
            await get_task(other, key)
    with pytest.raises(RuntimeError, match="Verifier"):
        caller()


async def test_a_session_is_its_tenants_and_each_request_has_its_own_scopes(url, http):
    async def post(token, method, **fields):
        body = {"jsonrpc": "2.0", "method": method, **fields}
        return await http.post(f"{url}/mcp", json=body, headers=bearer(token) | {"Accept": ACCEPT})

    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    http.headers["Mcp-Session-Id"] = (await post("admin", "initialize", id=1, params=hello)).headers["Mcp-Session-Id"]
    await post("admin", "notifications/initialized")
    assert '"acme all"' in (await post("admin", "tools/call", id=2, params={"name": "who"})).text
    assert '"acme"' in (await post("ann-token", "tools/call", id=3, params={"name": "who"})).text
    assert (await post("other-ann-token", "tools/call", id=4, params={"name": "who"})).status_code == 404


async def test_only_a_live_identity_is_let_in(url, http):
    for token in ("expired", "truthy", "raises"):
        http.headers = bearer(token)
        assert (await mcp_rpc(http, url, "tools/list", {}, accept=ACCEPT)).status_code == 401


async def test_of_two_authorization_headers_the_first_counts_as_on_every_bridge(make_app, gate, http):
    async with served(own_server(add_tasks(make_app(auth=StaticTokens(TOKENS)), gate)).streamable_http_app()) as url:
        for tokens, outcome in ((("ann-token", "wrong"), "result"), (("wrong", "ann-token"), "error")):
            http.headers = [("Authorization", f"Bearer {token}") for token in tokens]
            assert outcome in (await mcp_rpc(http, url, "tools/list", {}, accept=ACCEPT)).json()


@pytest.mark.parametrize("public_url", [None, "https://shop.example/agents"])
async def test_a_tool_that_takes_a_file_says_where_to_upload_it_if_that_is_known(make_app, gate, serve, public_url):
    async def hints(url):
        async with mcp_client(url) as client:
            said = {tool.name: tool.description or "" for tool in (await client.list_tools()).tools}
        return {name: text.partition("bytes to ")[2].split("?")[0] for name, text in said.items() if "upload" in text}

    site = await serve(add_tasks(make_app(public_url=public_url), gate))
    expected = {"measure": f"{public_url or site.url}/tasks/files"}
    assert await hints(site.url) == expected
    async with served(own_server(site.app).streamable_http_app()) as elsewhere:
        assert await hints(elsewhere) == (expected if public_url else {})


def test_a_key_that_does_not_suit_its_algorithm_is_refused_at_once():
    key = ec.generate_private_key(ec.SECP256R1()).public_key()
    pem, names = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo), {"issuer": "i", "audience": "a"}
    JWTAuth(**names, key=pem)
    for wrong in ({"key": "x" * 32}, {"key": pem, "algorithms": ["HS256"]}, {"key": "x" * 31, "algorithms": ["HS256"]}):
        with pytest.raises(SetupError, match="shared secret"):
            JWTAuth(**names, **wrong)
