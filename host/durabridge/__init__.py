"""Durable tasks for A2A and MCP."""

from durabridge.app import App
from durabridge.contract import (
    Admission,
    Authenticator,
    Credentials,
    DurableProtocolHost,
    Identity,
    InvalidInput,
    Message,
    NotFound,
    Operation,
    Refused,
    SetupError,
    State,
    Supervisor,
    Task,
    TaskKey,
    Unavailable,
    WrongState,
)
from durabridge.engine.context import Context
from durabridge.engine.errors import Declined, Expired, Rejected, StepFailed, TaskError
from durabridge.engine.host import Host
from durabridge.engine.steps import Retry
from durabridge.gateway import Gateway, TaskView
from durabridge.server import StaticTokens
from durabridge.settings import Settings

__all__ = [
    "Admission",
    "App",
    "Authenticator",
    "Context",
    "Credentials",
    "Declined",
    "DurableProtocolHost",
    "Expired",
    "Gateway",
    "Host",
    "Identity",
    "InvalidInput",
    "Message",
    "NotFound",
    "Operation",
    "Refused",
    "Rejected",
    "Retry",
    "Settings",
    "SetupError",
    "State",
    "StaticTokens",
    "StepFailed",
    "Supervisor",
    "Task",
    "TaskError",
    "TaskKey",
    "TaskView",
    "Unavailable",
    "WrongState",
]
