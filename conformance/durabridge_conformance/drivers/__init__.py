"""One driver for each protocol, so that a check is written once and runs on all."""

from collections.abc import Mapping
from typing import Final

from durabridge_conformance.drivers.a2a import A2A
from durabridge_conformance.drivers.base import Assembly, Driver, Endpoint, Operation, Snapshot, Update
from durabridge_conformance.drivers.control import Control
from durabridge_conformance.drivers.mcp import MCP

DRIVERS: Final[Mapping[str, type[Driver]]] = {"a2a": A2A, "mcp": MCP, "control": Control}

__all__ = ["A2A", "DRIVERS", "MCP", "Assembly", "Control", "Driver", "Endpoint", "Operation", "Snapshot", "Update"]
