"""Durable tasks inside a user's own `MCPServer`, and over stdio."""

import asyncio
import os
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

from durabridge import StaticTokens
from durabridge_mcp.client import Tasks
from tests.clients import filling_in, get_task, mcp_client, mcp_rpc, start_tool
from tests.mcp.embedded import own_server
from tests.processes import APPS, ROOT
from tests.shop import add_tasks
from tests.support import TOKENS, eventually, served


@pytest.mark.parametrize("options", [{}, {"extensions": []}, {"extensions": [], "mode": "legacy"}])
async def test_tasks_are_served_beside_ordinary_tools(app, gate, options):
    server, user = own_server(add_tasks(app, gate)), filling_in({"value": "Ann"}, {"value": 30})
    async with (
        served(server.streamable_http_app()) as url,
        mcp_client(url, elicitation_callback=user, **options) as client,
    ):
        assert {"add", "interview"} <= {tool.name for tool in (await client.list_tools()).tools}
        assert (await client.call_tool("add", {"a": 1, "b": 2})).structured_content == {"result": 3}
        assert (await client.call_tool("interview")).content[0].text == "Ann is 30"
        link = (await client.call_tool("order", {"count": 1})).content[1]
        assert (await client.read_resource(link.uri)).contents[0].blob == "/wA="
    assert app.site is None


@pytest.mark.parametrize("whose", ["app's", "server's"])
async def test_callers_are_told_apart_by_either_ones_authentication(make_app, gate, whose):
    class Verifier:
        async def verify_token(self, token):
            return (
                AccessToken(token=token, client_id="one program", subject=token, scopes=[]) if token in TOKENS else None
            )

    if whose == "app's":
        server = own_server(add_tasks(make_app(auth=StaticTokens(TOKENS)), gate))
    else:
        auth = AuthSettings(issuer_url="https://issuer.example", resource_server_url=None)
        server = own_server(add_tasks(make_app(), gate), auth=auth, token_verifier=Verifier())
    async with served(server.streamable_http_app()) as url:
        async with mcp_client(url) as ann, mcp_client(url, "bob-token") as bob:
            key = await start_tool(ann, "interview")
            await get_task(ann, key)
            with pytest.raises(MCPError, match="not found"):
                await get_task(bob, key)
        if whose == "app's":
            async with mcp_client(url, "wrong") as nobody:
                with pytest.raises(MCPError, match="credentials"):
                    await start_tool(nobody, "interview")


async def test_with_no_authentication_only_local_callers_reach_the_tasks(app, gate, http):
    http.headers["X-Forwarded-For"] = "127.0.0.1"
    async with served(own_server(add_tasks(app, gate)).streamable_http_app()) as url:
        response = await mcp_rpc(
            http, url, "tools/call", {"name": "interview"}, accept="application/json, text/event-stream"
        )
    assert "through a proxy" in response.json()["error"]["message"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_over_stdio_a_task_outlives_its_client_and_resumes_at_the_next_launch(tmp_path, mode):
    (tmp_path / "main.py").write_text("print('noise at import')\nfrom tests.apps.demo import app\n")

    def launch(folder, **env):
        (cwd := tmp_path / folder).mkdir()
        arguments = ["-m", "durabridge", "serve", f"{tmp_path / 'main.py'}:app", "--stdio"]
        env = os.environ | {"PYTHONPATH": str(ROOT), "DURABRIDGE_SHUTDOWN_SECONDS": "0", **env}
        parameters = StdioServerParameters(command=sys.executable, args=arguments, env=env, cwd=cwd)
        return Client(parameters, mode=mode, elicitation_callback=user, message_handler=keep)

    async def keep(message):
        stray.append(message) if isinstance(message, Exception) else None

    user, stray = filling_in({"value": "Ann"}), []
    async with launch("here", DURABRIDGE_MCP_INLINE_SECONDS="0.5") as client:
        key = (await client.call_tool("outlast")).structured_content["durableTask"]["taskId"]
    async with launch("there", RELEASED="1") as client:
        assert (await client.call_tool("wait_for_durable_task", {"task_id": key})).content[0].text == "Hello, Ann"
    assert (len(user.asked), stray) == (1, [])


async def test_sigterm_ends_a_stdio_server_whose_client_stays(processes, tmp_path):
    command = [*processes.command, "serve", APPS / "demo.py", "--stdio", "--store", f"sqlite:///{tmp_path}/t.db"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*command, **pipes)
    await process.stderr.readuntil(b"  Store ")
    process.terminate()
    assert (await process.stdout.read(), await process.wait()) == (b"", 0)
    await process.communicate()


@pytest.mark.parametrize("options", [{}, {"extensions": []}, {"extensions": [], "mode": "legacy"}])
async def test_the_official_client_gets_its_result_across_a_sigkill(processes, store_url, options):
    env = {"DURABRIDGE_STORE": store_url, "DURABRIDGE_MCP_INLINE_SECONDS": "1", "DURABRIDGE_LEASE_SECONDS": "2"}
    server, user, keys = (
        await processes.serve(APPS / "demo.py", **env),
        filling_in({"value": "Ann"}, {"value": "Ann"}),
        [],
    )
    async with mcp_client(
        server.url, elicitation_callback=user, **options or {"extensions": [Tasks(keys.append)]}
    ) as client:
        if options:
            keys.append((await client.call_tool("outlast")).structured_content["durableTask"]["taskId"])
        else:
            calling = asyncio.create_task(client.call_tool("outlast"))
            await eventually(lambda: user.asked)
        await processes.restart(
            server, APPS / "demo.py", **env | {"RELEASED": "1", "DURABRIDGE_MCP_INLINE_SECONDS": "25"}
        )
        result = await (client.call_tool("wait_for_durable_task", {"task_id": keys[0]}) if options else calling)
    assert (result.content[0].text, len(keys)) == ("Hello, Ann", 1)
