"""What `durabridge call` needs of a protocol. An entry point in the group `durabridge.clients` names a `Connect`.

A client makes each request once. Whether to try again is for its caller to decide.
"""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from durabridge.contract.content import FilePart
from durabridge.contract.events import Chunk
from durabridge.contract.tasks import Answer, Question, Status, TaskSpec


class CallError(Exception):
    """The request cannot be carried out. The text may be a server's."""


class Unauthorized(CallError):
    """The server wants credentials, or other ones."""


class Objection(CallError):
    """The server read the request, and would not take it."""


class Lost(CallError):
    """The server is away or busy. Unless `unsent`, it may have acted on the request.

    `retry_after` is the pause that it asked for, as in the HTTP header.
    """

    def __init__(self, message: str, *, unsent: bool = False, retry_after: str | None = None) -> None:
        super().__init__(message)
        self.unsent = unsent
        self.retry_after = retry_after


@dataclass(frozen=True, slots=True)
class Offer:
    """A task with no `input_schema` takes any text and data.

    A server that is not `addressable` picks the task by itself. The `repeatable` tasks are those for which it
    promises to recognise a request's key. `features` are what only some protocols can carry.
    """

    name: str
    description: str
    tasks: tuple[TaskSpec, ...]
    addressable: bool
    repeatable: frozenset[str]
    features: frozenset[Literal["file", "conversation", "decline"]]


@dataclass(frozen=True, slots=True)
class Order:
    """`text` is for the parameter `text_parameter`, if the task has parameters. A retry has the same `key`."""

    key: str
    task: TaskSpec | None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    text: str | None = None
    text_parameter: str | None = None
    files: tuple[FilePart, ...] = ()
    conversation_id: str = ""


@dataclass(frozen=True, slots=True)
class Opened:
    """Comes before anything else about a task. A reply that needed no task may still have a conversation."""

    task_id: str
    conversation_id: str = ""


@dataclass(frozen=True, slots=True)
class Caveat:
    """Something for the user to know about the reply."""

    text: str


Update: TypeAlias = Opened | Status | Chunk | Caveat
Updates: TypeAlias = AsyncGenerator[Update, None]
"""The caller stops reading at a status that ends the task or has questions, so that comes after its chunks."""


class Client(Protocol):
    @property
    def offer(self) -> Offer: ...

    def start(self, order: Order) -> Updates:
        """May end early once it has named the task."""

    def follow(self, task_id: str) -> Updates:
        """The task as it is now, and then its changes, for as long as the caller reads."""

    def answer(self, task_id: str, questions: Sequence[Question], answers: Mapping[str, Answer], key: str) -> Updates:
        """With no `task_id`, the questions are those of a call that has made no task."""

    async def cancel(self, task_id: str) -> None: ...

    async def download(self, file: FilePart) -> bytes:
        """Of a file that came as a `url`."""


Connect: TypeAlias = Callable[[str, Mapping[str, str]], AbstractAsyncContextManager[Client]]
"""Takes a URL, and headers that are for its origin alone."""
