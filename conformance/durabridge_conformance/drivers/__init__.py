"""One driver for each binding, so that a check is written once and runs on all."""

from collections.abc import Mapping
from typing import Final

from durabridge_conformance.drivers.a2a import A2A
from durabridge_conformance.drivers.a2a_bindings import Grpc, Grpc03, JsonRpc, JsonRpc03, Rest, Rest03
from durabridge_conformance.drivers.base import Assembly, Driver, Endpoint, Operation, Snapshot, Update
from durabridge_conformance.drivers.control import Control
from durabridge_conformance.drivers.mcp import MCP
from durabridge_conformance.drivers.mcp_2025 import Tasks2025
from durabridge_conformance.drivers.mcp_plain import NoTasks

DRIVERS: Final[Mapping[str, type[Driver]]] = {
    "jsonrpc": JsonRpc,
    "rest": Rest,
    "grpc": Grpc,
    "jsonrpc-03": JsonRpc03,
    "rest-03": Rest03,
    "grpc-03": Grpc03,
    "extension": MCP,
    "tasks-2025": Tasks2025,
    "no-tasks": NoTasks,
    "http": Control,
}

__all__ = [
    "A2A",
    "DRIVERS",
    "MCP",
    "Assembly",
    "Control",
    "Driver",
    "Endpoint",
    "NoTasks",
    "Operation",
    "Snapshot",
    "Tasks2025",
    "Update",
]
