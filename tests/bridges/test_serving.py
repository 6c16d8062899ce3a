"""What stands in front of every bridge, and embedding."""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import Mock

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from durabridge import Identity, SetupError, StaticTokens
from durabridge.contract import Query
from tests.clients import a2a_client, a2a_rpc, http_client, mcp_client, message, reply_of, send
from tests.shop import add_tasks
from tests.support import ANN, eventually, served

GUARDED = ["/a2a", "/a2a/echo", "/mcp", "/tasks/files", "/tasks/any/cancel"]


async def test_a_missing_or_wrong_token_is_401(site):
    for token in (None, "wrong", "ann-token2"):
        async with http_client(token) as http:
            for path in GUARDED:
                response = await http.post(site.url + path, json={})
                assert response.status_code == 401
                assert response.headers["WWW-Authenticate"].startswith("Bearer")


async def test_the_bearer_scheme_is_read_in_any_case(site):
    async with http_client(None) as http:
        http.headers["Authorization"] = "bearer  ann-token"
        assert "result" in (await a2a_rpc(http, site.url, "SendMessage", {"message": message("hi")})).json()


@pytest.mark.parametrize("tokens", [{"": ANN}, {None: ANN}, {"token\n": ANN}, {"token": "ann"}])
def test_a_token_table_that_cannot_work_is_refused(tokens):
    with pytest.raises(SetupError):
        StaticTokens(tokens)


async def test_without_an_authenticator_only_direct_local_callers_are_served(app, serve, gate):
    site = await serve(add_tasks(app, gate))
    refused = [
        {"Host": "evil.example"},
        {"Host": "localhost.evil.example"},
        {"Host": "evil.example@localhost"},
        {"Origin": "https://evil.example"},
        {"Origin": "null"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"Forwarded": "for=127.0.0.1"},
        {"X-Real-IP": "127.0.0.1"},
    ]
    async with http_client(None) as http:
        for headers in refused:
            for path in [*GUARDED, "/.well-known/agent-card.json"]:
                assert (await http.post(site.url + path, headers=headers)).status_code == 403
        for headers in ({"Host": "LocalHost:1"}, {"Host": "[::1]:8000"}, {"Origin": "http://localhost:6274"}):
            assert (await http.get(f"{site.url}/.well-known/agent-card.json", headers=headers)).status_code == 200
    # Called in process, so nothing is sent to or from this address.
    async with http_client(None, transport=httpx.ASGITransport(app.asgi(), client=("192.0.2.1", 1))) as remote:
        assert "not come from a loopback" in (await remote.post("http://localhost/a2a")).text
    async with a2a_client(site.url, token=None) as client:
        key = (await send(client, "hi")).id
    assert (await site.supervisor.get(key)).owner == Identity("local", "local")


async def test_a_client_that_leaves_a_blocking_call_frees_the_server_and_not_the_task(site, gate):
    followers = site.supervisor.runner.followers
    followers.add = Mock(wraps=followers.add)
    async with a2a_client(site.url) as client:
        call = asyncio.create_task(send(client, "go", skill="slow"))
        await gate.reached.wait()
        [task] = (await site.supervisor.list(ANN, Query())).items
        await eventually(lambda: followers.add.called)
        call.cancel()
        await asyncio.wait([call])

    def requests():
        return [it for it in asyncio.all_tasks() if "run_asgi" in repr(it)]

    await eventually(lambda: not requests())
    gate.open()
    assert await site.result(task.key) == "Hello, world"


async def test_a_mounted_app_serves_under_its_prefix_once_it_is_running(app, gate):
    add_tasks(app, gate)

    @asynccontextmanager
    async def lifespan(_):
        async with app.running():
            yield

    async with served(Starlette(routes=[Mount("/agents", app.asgi())])) as url, http_client() as http:
        response = await http.post(f"{url}/agents/a2a")
        assert response.status_code == 503
        assert "app.running()" in response.text
    for _ in range(2):  # and it can be started again
        async with (
            served(Starlette(routes=[Mount("/agents", app.asgi())], lifespan=lifespan)) as url,
            a2a_client(f"{url}/agents") as over_a2a,
            mcp_client(f"{url}/agents") as over_mcp,
        ):
            assert reply_of(await send(over_a2a, "hi")) == "hi"
            assert (await over_mcp.call_tool("echo", {"text": "hi"})).content[0].text == "hi"


async def test_an_asgi_server_runs_the_app_and_its_lifespan(make_app):
    log = []

    @asynccontextmanager
    async def lifespan():
        yield "pool"
        log.append("closed")

    app = make_app(lifespan=lifespan)

    @app.task
    async def job(ctx):
        return ctx.state

    async with served(app.asgi()) as url, a2a_client(url) as client:
        assert reply_of(await send(client, "go")) == "pool"
    assert log == ["closed"]


async def test_an_error_inside_running_comes_out_as_it_is(app):
    with pytest.raises(KeyError):
        async with app.running():
            raise KeyError
    with pytest.raises(RuntimeError, match="not running"):
        await app.send("key", "name")
