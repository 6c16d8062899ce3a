"""The interfaces behind the gateway. Implement a host to set policy, a supervisor to run tasks."""

from collections.abc import AsyncGenerator, AsyncIterable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Protocol, runtime_checkable

from durabridge.contract.approvals import AskedApproval
from durabridge.contract.content import Content, FilePart, Message
from durabridge.contract.events import Bookmark, Event, fold
from durabridge.contract.identity import Identity
from durabridge.contract.tasks import (
    Admission,
    Answer,
    Operation,
    Page,
    PeriodUsage,
    Query,
    Subscription,
    Task,
    TaskKey,
    TaskSpec,
)


class Supervisor(Protocol):
    """Stores and runs tasks, and checks no caller's rights.

    A method that changes a task returns only once the change is durable. Any method may raise
    `Unavailable`. Tasks, content and events go on to readers, who may change them: return new objects each time.
    """

    def catalogue(self) -> Sequence[TaskSpec]:
        """What can be started. The first entry is the default."""

    async def create(
        self, identity: Identity, request: Admission, *, policy_revision: str = "", grants: Iterable[str] = ()
    ) -> TaskKey:
        """Store a new task, or find the one that this owner made with the same idempotency key.

        Raises `InvalidInput` if that one has another fingerprint, or the conversation another owner.
        """

    async def get(self, key: TaskKey) -> Task | None: ...

    async def list(self, owner: Identity, query: Query) -> Page[Task]: ...

    async def events(self, key: TaskKey, after: int, *, wait: float = 0) -> Sequence[Event]:
        """A bounded batch of the next events. If there are none yet, wait up to `wait` seconds."""

    async def content(self, task: Task) -> Content:
        """The messages and artifacts as of `task.revision`. A subclass needs its own only to be quicker."""
        events: list[Event] = []
        while len(events) < task.revision and (batch := await self.events(task.key, len(events))):
            events += batch
        return fold(events[: task.revision])

    async def answer(self, key: TaskKey, answers: Mapping[str, Answer], message: Message | None) -> bool:
        """Store the answers whose questions are still open, with `message`. False if there were none."""

    async def cancel(self, key: TaskKey) -> None:
        """Record the request to stop. The task is `canceled` only once its work has stopped."""


async def content_of(supervisor: Supervisor, task: Task) -> Content:
    """Read a task's content, even from a supervisor that does not inherit `content` from `Supervisor`."""
    if hasattr(supervisor, "content"):
        return await supervisor.content(task)
    return await Supervisor.content(supervisor, task)


@runtime_checkable
class TakesWakes(Protocol):
    """A supervisor may have this too. Without it, the ready `Host` leaves it to find its work by itself."""

    async def wake(self, key: TaskKey) -> None:
        """The task may have work to do. This hint can be lost, repeated or late."""


@runtime_checkable
class KeepsFiles(Protocol):
    """A supervisor may have these too. Without them, the gateway refuses files."""

    async def file(self, key: TaskKey, id: str) -> bytes | None:
        """The bytes of one of the task's `FilePart`s."""

    async def upload(self, owner: Identity, file: FilePart) -> str:
        """Store a file, and return the id by which this owner, and no other, can pass it to a task."""


@runtime_checkable
class StreamsFiles(KeepsFiles, Protocol):
    """With these as well, no file has to fit in memory. Without them, the gateway gathers each one whole."""

    def file_pieces(self, key: TaskKey, id: str) -> AsyncGenerator[bytes]:
        """Like `file`. It raises `NotFound` if there is none, and never ends early without an error."""

    async def upload_pieces(self, owner: Identity, filename: str, media_type: str, pieces: AsyncIterable[bytes]) -> str:
        """Like `upload`. If `pieces` raises, so does this, and nothing of the file is kept."""


@runtime_checkable
class KeepsSubscriptions(Protocol):
    """A supervisor that takes webhooks has these too. Without them, the bridges offer none."""

    async def subscriptions(self, key: TaskKey) -> Sequence[Subscription]: ...

    async def subscribe(self, key: TaskKey, id: str, subscription: Subscription | None) -> None:
        """Set the subscription of that id, or with None remove it."""


@runtime_checkable
class KeepsBookmarks(KeepsSubscriptions, Protocol):
    """With these as well, `HostApp` does the delivering. The supervisor keeps a `Bookmark` for each subscription.

    Setting a subscription again keeps its bookmark's `cursor`, and puts `due_at` and `note` back to their defaults.
    """

    async def due_bookmarks(self, now: float, without: Collection[str], limit: int) -> Sequence[Bookmark]:
        """List those with `due_at <= now` and `cursor < task.revision`, earliest first.

        Leave out any whose subscription has a destination in `without`.
        """

    async def move_bookmark(self, old: Bookmark, new: Bookmark) -> bool:
        """Store `new.cursor`, `due_at` and `note` if the stored note is still `old.note`, atomically. Say if it was."""


@runtime_checkable
class KeepsUsage(Protocol):
    """A supervisor that adds up usage has these too. Without them, clients see only a task's own `usage`."""

    async def usage(self, key: TaskKey) -> dict[str, Decimal]:
        """The usage of a task together with all of its children, ended or not."""

    async def tenant_usage(self, tenant: str) -> Sequence[PeriodUsage]:
        """The tenant's usage in the current day, week and month."""


@runtime_checkable
class KeepsApprovals(Protocol):
    """A supervisor may have this too. Without it, an approver is not told what became of an approval."""

    async def approvals(self, key: TaskKey) -> Sequence[AskedApproval]:
        """All the approvals that the task has asked for, open or not, oldest first."""


@runtime_checkable
class KeepsChildren(Protocol):
    """A supervisor whose tasks start others may have this too. Without it, a task's page lists no children."""

    async def children(self, key: TaskKey) -> Sequence[TaskKey]:
        """The children that the task has started, or has kept from before a retry, in the same order each time."""


@runtime_checkable
class ChecksReadiness(Protocol):
    """A supervisor may have this too. Without it, the server is ready whenever a task can be looked up."""

    async def check_ready(self) -> None:
        """Raise `Unavailable` if a new task could not be stored safely just now. Every probe calls it."""


class DurableProtocolHost(Protocol):
    """Decides who may do what. The gateway has already checked the input and the ownership."""

    @property
    def supervisor(self) -> Supervisor: ...

    async def admit(self, identity: Identity, request: Admission) -> TaskKey:
        """Store the task with `supervisor.create`, or raise `Refused` with a reason the client may read."""

    async def authorize(self, identity: Identity, task: Task, operation: Operation) -> bool:
        """Only `True` allows. To the client, a denial looks like an unknown task."""

    async def wake(self, key: TaskKey) -> None:
        """Hint that the task has work to do. A failure here fails no request."""
