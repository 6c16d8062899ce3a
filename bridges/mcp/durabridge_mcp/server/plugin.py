"""Puts the bridge together: one SDK server, over Streamable HTTP at `/mcp` and over stdio."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, ClassVar, Final, TextIO

import anyio
from mcp.server import Server, apply_extensions
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types import CallToolRequestParams, PaginatedRequestParams, SubscriptionsListenRequestParams
from pydantic import PositiveFloat
from pydantic_settings import BaseSettings, SettingsConfigDict
from starlette.routing import Route

from durabridge.server import Bridge, Site
from durabridge_mcp.server.call import RequestContext, identify
from durabridge_mcp.server.errors import as_mcp_errors, error_body
from durabridge_mcp.server.extension import INLINE_SECONDS, DurableTasks
from durabridge_mcp.server.http.discovery import ProtectedResource
from durabridge_mcp.server.http.endpoint import ServerEndpoint

PATH: Final = "/mcp"


class MCPBridge(BaseSettings):
    """`inline_seconds` is how long a call from a client with no tasks waits for its result."""

    model_config = SettingsConfigDict(env_prefix="DURABRIDGE_MCP_", env_ignore_empty=True, frozen=True)

    name: ClassVar[str] = "mcp"
    inline_seconds: PositiveFloat = INLINE_SECONDS

    def __call__(self, site: Site) -> Bridge:
        server = _server(site, _WithoutMiddleware(site, inline_seconds=self.inline_seconds))
        # The guard has checked the Host, the Origin and the size. `bulk` may escape one byte as six.
        largest = 6 * site.gateway.settings.max_body_bytes
        unary, streaming = (
            StreamableHTTPSessionManager(server, json_response=json, stateless=True, max_request_body_size=largest)
            for json in (True, False)
        )
        endpoint = ServerEndpoint(site.gateway, self.inline_seconds, unary.handle_request, streaming.handle_request)
        resource = ProtectedResource(site, PATH)

        @asynccontextmanager
        async def lifespan() -> AsyncIterator[None]:
            async with unary.run(), streaming.run():
                yield

        async def stdio(output: TextIO) -> None:
            async with stdio_server(stdout=anyio.wrap_file(output)) as (read, write):
                await server.run(read, write, server.create_initialization_options())

        return Bridge(
            [Route(PATH, endpoint)],
            public_routes=resource.routes(),
            paths={"MCP": PATH},
            lifespan=lifespan,
            challenge=resource.challenge,
            error_body=error_body,
            stdio=stdio,
        )


class _WithoutMiddleware(DurableTasks):
    """The extension for our own server, which registers handlers for `tools/list` and `subscriptions/listen`.

    In someone else's server, only middleware can reach those two methods. But for each layer of middleware, the SDK
    copies and validates every request again, and copies its result.
    """

    def middleware_layers(self) -> tuple[()]:
        return ()


def _server(site: Site, tasks: DurableTasks) -> Server[Any]:
    """A server with no tools of its own. The extension adds them all."""

    async def list_tools(ctx: RequestContext, params: object) -> dict[str, Any]:
        return await tasks.add_tools(ctx, {"resultType": "complete", "tools": [], "ttlMs": 0})

    async def unknown_tool(ctx: RequestContext, params: CallToolRequestParams) -> None:
        with as_mcp_errors():
            site.gateway.spec(params.name, await identify(ctx, site))  # raises, and names the known tools

    server = Server(
        site.name,
        version=site.version,
        instructions=site.description or None,
        get_tool_input_schema=lambda name: None,  # `calling` checks the headers, once it knows the caller
    )
    server.add_request_handler("tools/list", PaginatedRequestParams, list_tools)
    server.add_request_handler("tools/call", CallToolRequestParams, unknown_tool)
    server.add_request_handler("subscriptions/listen", SubscriptionsListenRequestParams, tasks.listen)
    apply_extensions(server, [tasks])
    server.middleware.append(tasks.tasks_2025)
    return server
