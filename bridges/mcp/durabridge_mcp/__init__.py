"""The MCP bridge: each task is a tool, for clients with the Tasks extension, with 2025's tasks, or with neither."""

from durabridge_mcp.client.reports import ToolReport
from durabridge_mcp.client.server import ToolServer
from durabridge_mcp.client.tool import RemoteTool
from durabridge_mcp.server.auth import Verifier, caller
from durabridge_mcp.server.extension import DurableTasks
from durabridge_mcp.server.plugin import MCPBridge

__all__ = ["DurableTasks", "MCPBridge", "RemoteTool", "ToolReport", "ToolServer", "Verifier", "caller"]
