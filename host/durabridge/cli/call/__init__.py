"""`durabridge call`: a terminal client for any A2A or MCP server. See `drivers/terminal.py` for the protocols."""

from durabridge.cli.call.command import call

__all__ = ["call"]
