"""A user's own MCP server, with durable tasks added to it."""

from mcp.server import MCPServer

from durabridge_mcp import DurableTasks


def own_server(app, **options):
    durable = DurableTasks(app)
    server = MCPServer("own", extensions=[durable], middleware=[durable.tasks_2025], **options)

    @server.tool()
    def add(a: int, b: int) -> int:
        return a + b

    return server
