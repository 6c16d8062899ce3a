"""Calling MCP servers, from a task or from the terminal. `docs/guides/remote.md` is the manual."""

from durabridge_mcp.client.tasks import Tasks

__all__ = ["Tasks"]
