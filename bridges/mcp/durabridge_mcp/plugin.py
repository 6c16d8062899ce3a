"""Puts the bridge together: one SDK server, over Streamable HTTP at `/mcp` and over stdio."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, ClassVar, Final, TextIO
from urllib.parse import quote

import anyio
from mcp import MCPError
from mcp.server import Server, apply_extensions
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types import INVALID_PARAMS, CallToolRequestParams, ListToolsResult, SubscriptionsListenRequestParams
from pydantic import PositiveFloat
from pydantic_settings import BaseSettings, SettingsConfigDict
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Scope

from durabridge.server import Bridge, Site, schemes_of
from durabridge_mcp.extension import INLINE_SECONDS, DurableTasks
from durabridge_mcp.sessions import Endpoint

PATH: Final = "/mcp"
METADATA_PATH: Final = "/.well-known/oauth-protected-resource"


class MCPBridge(BaseSettings):
    """`inline_seconds` is how long a call from a client with no tasks waits for its result."""

    model_config = SettingsConfigDict(env_prefix="DURABRIDGE_MCP_", env_ignore_empty=True, frozen=True)

    name: ClassVar[str] = "mcp"
    inline_seconds: PositiveFloat = INLINE_SECONDS

    def __call__(self, site: Site) -> Bridge:
        server = _server(site, DurableTasks(site, inline_seconds=self.inline_seconds))
        # Host and Origin are checked before a request gets here, for all bridges at once.
        unary, streaming = (
            StreamableHTTPSessionManager(
                server, json_response=json, stateless=True, max_request_body_size=site.gateway.settings.max_body_bytes
            )
            for json in (True, False)
        )
        issuers = [scheme.issuer for scheme in schemes_of(site.auth) if scheme.issuer]

        @asynccontextmanager
        async def lifespan() -> AsyncIterator[None]:
            async with unary.run(), streaming.run():
                yield

        async def metadata(request: Request) -> Response:
            document = {
                "resource": site.base_url(request.scope) + PATH,
                "resource_name": site.name,
                "authorization_servers": issuers,
                "bearer_methods_supported": ["header"],
            }
            return JSONResponse(document, headers={"Access-Control-Allow-Origin": "*"})

        def challenge(scope: Scope) -> str:
            return f'resource_metadata="{quote(site.base_url(scope), safe=":/%[]")}{METADATA_PATH}{PATH}"'

        async def stdio(output: TextIO) -> None:
            async with stdio_server(stdout=anyio.wrap_file(output)) as (read, write):
                await server.run(read, write, server.create_initialization_options())

        return Bridge(
            [Route(PATH, Endpoint(site.gateway, unary.handle_request, streaming.handle_request))],
            public_routes=[Route(METADATA_PATH + path, metadata) for path in (PATH, "") if issuers],
            paths={"MCP": PATH},
            lifespan=lifespan,
            challenge=challenge if issuers else None,
            stdio=stdio,
        )


def _server(site: Site, tasks: DurableTasks) -> Server[Any]:
    """A server with no tools of its own. The extension adds them all."""

    async def no_tools(ctx: object, params: object) -> ListToolsResult:
        return ListToolsResult(tools=[])

    async def unknown_tool(ctx: object, params: CallToolRequestParams) -> None:
        offered = ", ".join(spec.name for spec in site.gateway.catalogue())
        raise MCPError(
            code=INVALID_PARAMS, message=f"There is no task named {params.name[:128]!r}. This server has: {offered}."
        )

    def input_schema(name: str) -> dict[str, Any] | None:
        return next((spec.input_schema for spec in site.gateway.catalogue() if spec.name == name), None)

    server = Server(
        site.name,
        version=site.version,
        instructions=site.description or None,
        on_list_tools=no_tools,
        get_tool_input_schema=input_schema,  # or the SDK lists every tool on every call
    )
    server.add_request_handler("tools/call", CallToolRequestParams, unknown_tool)
    server.add_request_handler("subscriptions/listen", SubscriptionsListenRequestParams, tasks.listen)
    apply_extensions(server, [tasks])
    server.middleware.append(tasks.tasks_2025)
    return server
