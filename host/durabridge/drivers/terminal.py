"""What `durabridge call` needs beside a driver: what a server offers, and news while a request is open.

The command starts, observes, answers and cancels with the same driver as a task does. A task records the reports that
these return. A person also wants to see what happens in between, so the command's driver has a `Listener`, and gives
it the reply piece by piece. An entry point in the group `durabridge.clients` names a protocol's `Connect`.
"""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from durabridge.contract import Chunk, FilePart, TaskSpec
from durabridge.drivers.interface import Operations


@dataclass(frozen=True, slots=True)
class Offer:
    """What a server offers. A task with no `input_schema` takes any text and data.

    A server that is not `addressable` picks the task by itself. The `repeatable` tasks are those for which it promises
    to recognise a request's key. `features` are what only some protocols can carry.
    """

    name: str
    description: str
    tasks: tuple[TaskSpec, ...]
    addressable: bool
    repeatable: frozenset[str]
    features: frozenset[Literal["file", "conversation"]]


@dataclass(frozen=True, slots=True)
class CallRequest:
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
    """Names a task that a later command can attach to. A reply that needed no task may still have a conversation."""

    task_id: str
    conversation_id: str = ""


@dataclass(frozen=True, slots=True)
class Caveat:
    """Something for the user to know about the reply."""

    text: str


@dataclass(frozen=True, slots=True)
class Progress:
    """The work is going on, so a question that comes after this is a new one. The `text` may be empty."""

    text: str


News: TypeAlias = Opened | Progress | Chunk | Caveat
Listener: TypeAlias = Callable[[News], None]


class RemoteServer(Protocol):
    offer: Offer

    def driver(self, task: TaskSpec | None, listener: Listener) -> Operations:
        """There is no `task` if the server picks it, or the work has been started."""

    def arguments(self, request: CallRequest) -> Mapping[str, Any]:
        """The arguments of the `Order` that starts this request."""

    async def download(self, file: FilePart) -> bytes:
        """Fetches a file that came as a `url`."""


Connect: TypeAlias = Callable[[str, Mapping[str, str]], Awaitable[RemoteServer]]
"""Takes a URL, and headers that are for its origin alone. Raises as a driver does."""


def poll_pauses(driver: Operations) -> Iterator[float]:
    """The pauses between polls. They start short, since a person is waiting, and grow to the driver's longest."""
    pause = 0.02
    while True:
        yield pause
        pause = min(pause * 1.25, driver.poll_seconds)
