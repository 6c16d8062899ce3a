"""The MCP bridge: each task is a tool, served through the official SDK with the Tasks extension."""

from durabridge_mcp.server import MCPBridge

__all__ = ["MCPBridge"]
