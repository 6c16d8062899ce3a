"""What hosts, supervisors and bridges agree on. Start with `protocols.py`."""

from durabridge.contract.content import REPLY, Artifact, Content, DataPart, FilePart, Message, Part, TextPart
from durabridge.contract.errors import (
    InvalidInput,
    NotFound,
    Refused,
    RequestError,
    SetupError,
    Unavailable,
    WrongState,
)
from durabridge.contract.events import Chunk, Event, EventBody, fold
from durabridge.contract.identity import Authenticator, Credentials, Identity
from durabridge.contract.protocols import DurableProtocolHost, Supervisor
from durabridge.contract.schemas import Schema, alternatives
from durabridge.contract.tasks import (
    Admission,
    Answer,
    Manifest,
    Operation,
    Page,
    Query,
    Question,
    State,
    Status,
    Task,
    TaskKey,
    TaskSpec,
)

__all__ = [
    "REPLY",
    "Admission",
    "Answer",
    "Artifact",
    "Authenticator",
    "Chunk",
    "Content",
    "Credentials",
    "DataPart",
    "DurableProtocolHost",
    "Event",
    "EventBody",
    "FilePart",
    "Identity",
    "InvalidInput",
    "Manifest",
    "Message",
    "NotFound",
    "Operation",
    "Page",
    "Part",
    "Query",
    "Question",
    "Refused",
    "RequestError",
    "Schema",
    "SetupError",
    "State",
    "Status",
    "Supervisor",
    "Task",
    "TaskKey",
    "TaskSpec",
    "TextPart",
    "Unavailable",
    "WrongState",
    "alternatives",
    "fold",
]
