"""Calling other A2A agents. `docs/remote.md` is the manual."""

from durabridge.drivers import RemoteFailed, RemoteFile
from durabridge_a2a.remote.agent import RemoteAgent
from durabridge_a2a.remote.results import RemoteResult, ToolResult

__all__ = ["RemoteAgent", "RemoteFailed", "RemoteFile", "RemoteResult", "ToolResult"]
