"""The names of `from durabridge import ...`. The package loads this module when one of them is first used."""

from durabridge.app import App
from durabridge.contract import (
    Admission,
    Ask,
    Authenticator,
    Credentials,
    DataPart,
    DurableProtocolHost,
    FilePart,
    Hints,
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
    TextPart,
    Tick,
    Unavailable,
    WrongState,
)
from durabridge.engine.budgets.budget import Budget, spend
from durabridge.engine.ctx.actions import Done, idempotency_key
from durabridge.engine.ctx.approvals import Approval, Notice
from durabridge.engine.ctx.children import Child
from durabridge.engine.ctx.context import Context, current_context
from durabridge.engine.ctx.decorators import action, step
from durabridge.engine.ctx.names import scope
from durabridge.engine.ctx.retries import Retry, RetryAfter
from durabridge.engine.errors import (
    ActionFailed,
    Declined,
    Denied,
    Expired,
    OverBudget,
    Rejected,
    StepFailed,
    TaskError,
)
from durabridge.engine.files.parameter import File
from durabridge.engine.host import Host
from durabridge.engine.limits.limit import Limit
from durabridge.gateway import Gateway, TaskView
from durabridge.server import AnyOf, ApiKeys, HostApp, JWTAuth, StaticTokens
from durabridge.settings import Settings

__all__ = [
    "ActionFailed",
    "Admission",
    "AnyOf",
    "ApiKeys",
    "App",
    "Approval",
    "Ask",
    "Authenticator",
    "Budget",
    "Child",
    "Context",
    "Credentials",
    "DataPart",
    "Declined",
    "Denied",
    "Done",
    "DurableProtocolHost",
    "Expired",
    "File",
    "FilePart",
    "Gateway",
    "Hints",
    "Host",
    "HostApp",
    "Identity",
    "InvalidInput",
    "JWTAuth",
    "Limit",
    "Message",
    "NotFound",
    "Notice",
    "Operation",
    "OverBudget",
    "Refused",
    "Rejected",
    "Retry",
    "RetryAfter",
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
    "TextPart",
    "Tick",
    "Unavailable",
    "WrongState",
    "action",
    "current_context",
    "idempotency_key",
    "scope",
    "spend",
    "step",
]
