"""`durabridge call`: a terminal client for any A2A or MCP server. The protocols come from `durabridge.clients`."""

from durabridge.cli.call.command import call

__all__ = ["call"]
