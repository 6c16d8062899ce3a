"""The MCP bridge: each task is a tool, for clients with the Tasks extension, with 2025's tasks, or with neither."""

from durabridge_mcp.auth import Verifier, caller
from durabridge_mcp.extension import DurableTasks
from durabridge_mcp.plugin import MCPBridge
from durabridge_mcp.remote import RemoteTool, ToolReport, ToolServer

__all__ = ["DurableTasks", "MCPBridge", "RemoteTool", "ToolReport", "ToolServer", "Verifier", "caller"]
