"""Calling other A2A agents, from a task or from the terminal. `docs/guides/remote.md` is the manual."""

from durabridge.drivers import RemoteFailed, RemoteFile
from durabridge_a2a.client.agent import RemoteAgent
from durabridge_a2a.client.results import RemoteResult, ToolResult

__all__ = ["RemoteAgent", "RemoteFailed", "RemoteFile", "RemoteResult", "ToolResult"]
