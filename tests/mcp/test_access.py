"""What a caller may see, and what one who is refused is told."""

import json
from typing import Annotated

import pytest
from mcp.server import CacheHint
from mcp.server.auth.settings import AuthSettings
from mcp_types import HEADER_MISMATCH
from pydantic import Field

from durabridge import Identity, StaticTokens, Unavailable
from durabridge.server import Scheme
from durabridge_mcp import Verifier
from tests.mcp.embedded import own_server
from tests.mcp.raw import LEGACY, MODERN, Raw, tasks_of, text_of
from tests.shop import add_tasks
from tests.support import ANN, TOKENS, served

STAFF = StaticTokens(TOKENS | {"staff-token": Identity("acme", "sam", ["staff"])})


async def flaky(credentials, audience):
    if credentials.token == "outage":
        raise Unavailable("The issuer is down.")
    return TOKENS.get(credentials.token)


@pytest.mark.parametrize("where", ["bridge", "own server"])
async def test_a_tool_that_needs_scopes_is_unknown_to_others(make_app, serve, gate, stack, http, where):
    app = add_tasks(make_app(auth=STAFF), gate)

    @app.task(scopes=["staff"])
    async def purge(ctx, region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})] = "") -> str:
        return "purged"

    @app.task(scopes=["staff"], background=True)
    async def erase(ctx): ...

    url = (await serve(app)).url
    if where == "own server":
        hints = dict.fromkeys(["tools/list", "resources/read"], CacheHint(ttl_ms=1000, scope="public"))
        own = own_server(app, cache_hints=hints).streamable_http_app(stateless_http=True)
        url = await stack.enter_async_context(served(own))
    for version in (MODERN, LEGACY):
        ann, staff = Raw(http, url, version), Raw(http, url, version, token="staff-token")
        assert "purge" not in json.dumps(await ann.ask("tools/list"))
        assert {"purge", "erase"} <= {tool["name"] for tool in (await staff.ask("tools/list"))["tools"]}
        assert text_of(await staff.call("purge")) == "purged"
        for client, more in ((ann, {}), (ann, {"task": {}}), (Raw(http, url, version, token="wrong"), {})):
            unknown = json.dumps(await client.call("absent", {"region": "eu"}, **more))
            assert "purge" not in unknown
            for name in ("purge", "erase"):
                assert json.dumps(await client.call(name, {"region": "eu"}, **more)) == unknown.replace("absent", name)
    staff.version = MODERN
    assert (await staff.call("purge", {"region": "eu"}))["code"] == HEADER_MISMATCH
    link = (await staff.call("order", {"count": 1}))["content"][1]["uri"]
    for result in (await staff.ask("tools/list"), await staff.ask("resources/read", {"uri": link})):
        assert result["cacheScope"] == "private"


async def test_every_refusal_is_a_json_rpc_error(make_app, serve, gate, http):
    site = await serve(add_tasks(make_app(auth=flaky, max_body_bytes=30_000), gate))
    for version in (MODERN, LEGACY):
        client = Raw(http, site.url, version)
        for status, code, options in (
            (401, -32600, {"headers": {"Authorization": "Bearer wrong"}}),
            (503, -32603, {"headers": {"Authorization": "Bearer outage"}}),
            (406, -32600, {"headers": {"Accept": "text/html"}}),
            (415, -32600, {"headers": {"Content-Type": "text/plain"}}),
            (413, -32600, {"body": " " * 30_001}),
            (413, -32600, {"body": json.dumps(client.message("ping", {"_meta": {"many": [0] * 6000}}))}),
            (400, -32600, {"body": "[" * 100 + "]" * 100}),
            (400, -32600, {"body": "[]"}),
            (400, -32700, {"body": "{"}),
        ):
            response = await client.send("tools/list", **options)
            reply = response.json()
            assert (response.status_code, reply["jsonrpc"], reply["error"]["code"]) == (status, "2.0", code)
            assert ("data" in reply["error"]) == ("Retry-After" in response.headers) == (status == 503)
        response = await http.get(f"{site.url}/mcp", headers={"MCP-Protocol-Version": version})
        assert (response.status_code, response.json()["error"]["code"]) == (405, -32600)


async def test_a_call_that_is_over_a_limit_starts_nothing(make_app, serve, gate, http):
    site = await serve(add_tasks(make_app(auth=flaky, max_streams=1), gate))
    with site.gateway.open_stream(ANN):
        assert (await Raw(http, site.url).call("slow"))["data"]["retryable"]
    assert not await tasks_of(site)


async def test_in_an_own_server_an_outage_of_the_authenticator_sends_nobody_to_sign_in(make_app, gate, http):
    app = add_tasks(make_app(auth=flaky), gate)
    async with served(own_server(app).streamable_http_app()) as url:
        assert (await Raw(http, url, token="outage").call("slow"))["data"]["retryable"]
    settings = AuthSettings(issuer_url="https://issuer.example", resource_server_url=None)
    async with served(own_server(app, auth=settings, token_verifier=Verifier(flaky)).streamable_http_app()) as url:
        assert (await Raw(http, url, token="outage").send("tools/list")).is_server_error


async def test_a_client_finds_the_issuer_and_the_scopes_under_a_public_url_with_a_path(make_app, serve, gate, http):
    auth = StaticTokens(TOKENS)
    auth.schemes = [Scheme(issuer="https://issuer.example", scopes=("api://shop/use", "offline_access"))]
    site = await serve(add_tasks(make_app(auth=auth, public_url="https://agents.example/shop/"), gate))
    challenge = (await Raw(http, site.url, token="wrong").send("tools/list")).headers["WWW-Authenticate"]
    well_known = "/.well-known/oauth-protected-resource"
    assert f'resource_metadata="https://agents.example/shop{well_known}/mcp"' in challenge
    assert 'scope="api://shop/use offline_access"' in challenge
    for path in ("/mcp", "/shop/mcp"):
        metadata = (await http.get(site.url + well_known + path)).json()
        assert metadata["resource"] == "https://agents.example/shop/mcp"
        assert metadata["scopes_supported"] == ["api://shop/use", "offline_access"]
    assert "at https://agents.example/shop/console#/tasks/" in text_of(await Raw(http, site.url).call("pay"))
