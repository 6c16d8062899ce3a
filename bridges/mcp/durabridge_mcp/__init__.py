"""The MCP bridge: each task is a tool, for clients with the Tasks extension, with 2025's tasks, or with neither."""

from durabridge_mcp.auth import Verifier, caller
from durabridge_mcp.extension import DurableTasks
from durabridge_mcp.plugin import MCPBridge

__all__ = ["DurableTasks", "MCPBridge", "Verifier", "caller"]
