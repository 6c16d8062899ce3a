"""The same app, under a prefix in each of four frameworks, beside that framework's own routes."""

from contextlib import asynccontextmanager

import litestar
import pytest
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import HttpResponse
from django.urls import path
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

from tests.clients import a2a_client, assemble, mcp_client, reply_of, request, send
from tests.shop import add_tasks
from tests.support import served

urlpatterns = [path("own", lambda request: HttpResponse("own"))]


def lifespan_of(app):
    @asynccontextmanager
    async def lifespan(_):
        async with app.running():
            yield

    return lifespan


def in_starlette(app):
    own = Route("/own", lambda request: PlainTextResponse("own"))
    return Starlette(routes=[Mount("/v2/agents", app.asgi()), own], lifespan=lifespan_of(app))


def in_fastapi(app):
    site = FastAPI(lifespan=lifespan_of(app))
    site.mount("/v2/agents", app.asgi())
    site.get("/own")(lambda: PlainTextResponse("own"))
    return site


def in_litestar(app):
    @litestar.get("/own")
    async def own() -> str:
        return "own"

    mounted = litestar.asgi("/v2/agents", is_mount=True, copy_scope=True)(app.asgi("/v2/agents"))
    return litestar.Litestar([mounted, own], lifespan=[lifespan_of(app)], logging_config=None)


def in_django(app):
    if not settings.configured:
        settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], LOGGING_CONFIG=None)
    return app.asgi("/v2/agents", otherwise=get_asgi_application())


@pytest.mark.parametrize("mount", [in_starlette, in_fastapi, in_litestar, in_django])
async def test_it_serves_under_a_prefix(app, gate, http, mount):
    gate.open()
    async with served(mount(add_tasks(app, gate))) as url:
        base = f"{url}/v2/agents"
        for binding in ("JSONRPC", "HTTP+JSON"):
            async with a2a_client(f"{base}/a2a/interview", binding=binding) as client:
                task = await send(client, "go")
                for answer in ("Ann", "30"):
                    task = await send(client, answer, taskId=task.id)
                assert reply_of(task) == "Ann is 30"
            async with a2a_client(base, binding=binding, streaming=True) as client:
                assert assemble([it async for it in client.send_message(request("go", skill="slow"))]) == "Hello, world"
        async with mcp_client(base) as client:
            assert (await client.call_tool("echo", {"text": "hi"})).content[0].text == "hi"
        assert (await http.get(f"{base}/tasks/{task.id}")).json()["state"] == "completed"
        assert (await http.get(f"{url}/own")).text == "own"
