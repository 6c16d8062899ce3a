"""The A2A bridge, where each task is a skill served through a2a-sdk's own dispatchers, and `RemoteAgent`."""

from importlib import import_module
from typing import TYPE_CHECKING

import a2a.server.routes  # noqa: F401  # first, because the SDK's 0.3 modules import it in a circle

from durabridge_a2a.server.plugin import A2ABridge

__all__ = ["A2ABridge", "RemoteAgent", "RemoteFailed", "RemoteFile", "RemoteResult", "ToolResult"]

if TYPE_CHECKING:
    from durabridge_a2a.client import RemoteAgent, RemoteFailed, RemoteFile, RemoteResult, ToolResult
else:

    def __getattr__(name):
        """A server that calls no agent restarts sooner without the client."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("durabridge_a2a.client"), name)
