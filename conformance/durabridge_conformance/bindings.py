"""The ways in which a protocol is spoken. Each has a driver, and a check runs on each one that a server offers."""

from collections.abc import Mapping
from typing import Final

# A protocol's first binding is its main one, which is left out of the ids of its checks.
BINDINGS: Final[Mapping[str, tuple[str, ...]]] = {
    "a2a": ("jsonrpc", "rest", "grpc", "jsonrpc-03", "rest-03", "grpc-03"),
    "mcp": ("extension", "tasks-2025", "no-tasks"),
    "control": ("http",),
}
PROTOCOL_OF: Final = {binding: protocol for protocol, bindings in BINDINGS.items() for binding in bindings}
MAIN: Final = tuple(bindings[0] for bindings in BINDINGS.values())

A2A_0_3: Final = ("jsonrpc-03", "rest-03", "grpc-03")
NO_ERROR_CODES: Final = ("rest-03", "grpc-03")  # 0.3 defines error codes only for JSON-RPC
NO_TASKS: Final = "no-tasks"

# The checks cite A2A 1.0 and MCP's Tasks extension. Neither specification covers these bindings.
UNSPECIFIED: Final = (*A2A_0_3, "tasks-2025", NO_TASKS)
