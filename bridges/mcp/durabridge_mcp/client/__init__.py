"""Calling MCP servers, from a task or from the terminal. `docs/guides/remote.md` is the manual."""

from durabridge_mcp.client.reports import ToolReport
from durabridge_mcp.client.server import ToolServer
from durabridge_mcp.client.tasks import Tasks
from durabridge_mcp.client.tool import RemoteTool

__all__ = ["RemoteTool", "Tasks", "ToolReport", "ToolServer"]
