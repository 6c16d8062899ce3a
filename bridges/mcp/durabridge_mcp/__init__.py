"""The MCP bridge: each task is a tool, for clients with the Tasks extension, with 2025's tasks, or with neither."""

from importlib import import_module
from typing import TYPE_CHECKING

from durabridge_mcp.server.auth import Verifier, caller
from durabridge_mcp.server.extension import DurableTasks
from durabridge_mcp.server.plugin import MCPBridge

__all__ = ["DurableTasks", "MCPBridge", "RemoteTool", "ToolReport", "ToolServer", "Verifier", "caller"]

if TYPE_CHECKING:
    from durabridge_mcp.client import RemoteTool, ToolReport, ToolServer
else:

    def __getattr__(name):
        """A server that calls no tool restarts sooner without the client."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("durabridge_mcp.client"), name)
