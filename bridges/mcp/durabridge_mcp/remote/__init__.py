"""Calling other MCP servers' tools durably. `docs/remote.md` is the manual."""

from durabridge_mcp.remote.reports import ToolReport
from durabridge_mcp.remote.server import ToolServer
from durabridge_mcp.remote.tool import RemoteTool

__all__ = ["RemoteTool", "ToolReport", "ToolServer"]
