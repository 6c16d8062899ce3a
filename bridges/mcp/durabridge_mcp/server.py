"""The bridge's one URL: Streamable HTTP at `/mcp`."""

from typing import Any, Final

from mcp.server import Server, apply_extensions
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from mcp_types import CallToolRequestParams, ListToolsResult
from starlette.routing import Route

from durabridge.server import Bridge, Site
from durabridge_mcp.extension import Call, TasksExtension
from durabridge_mcp.outbound import tool

PATH: Final = "/mcp"


class MCPBridge:
    name = "mcp"

    def __call__(self, site: Site) -> Bridge:
        return _bridge(site)


def _bridge(site: Site) -> Bridge:
    gateway = site.gateway

    async def list_tools(ctx: Call, params: object) -> ListToolsResult:
        return ListToolsResult(tools=[tool(spec) for spec in gateway.catalogue()])

    def input_schema(name: str) -> dict[str, Any] | None:
        return next((spec.input_schema for spec in gateway.catalogue() if spec.name == name), None)

    server = Server(
        site.name,
        version=site.version,
        instructions=site.description or None,
        on_list_tools=list_tools,
        get_tool_input_schema=input_schema,  # or the SDK lists every tool on every call
    )
    tasks = TasksExtension(gateway)
    server.add_request_handler("tools/call", CallToolRequestParams, tasks.call_tool)
    apply_extensions(server, [tasks])
    # No sessions, since they would die with this process. Host and Origin are checked before a request
    # gets here, for all bridges at once, so the SDK's own check stays off.
    sessions = StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=gateway.settings.max_body_bytes
    )
    return Bridge([Route(PATH, StreamableHTTPASGIApp(sessions))], paths={"MCP": PATH}, lifespan=sessions.run)
