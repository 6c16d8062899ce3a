"""Calling other A2A agents. `docs/remote.md` is the manual."""

from durabridge_a2a.remote.agent import RemoteAgent
from durabridge_a2a.remote.results import RemoteFailed, RemoteFile, RemoteResult, ToolResult

__all__ = ["RemoteAgent", "RemoteFailed", "RemoteFile", "RemoteResult", "ToolResult"]
