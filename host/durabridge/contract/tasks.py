"""A task as a host sees it, and the requests that create, answer and list tasks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any, Final, Generic, Literal, TypeAlias, TypeVar
from zoneinfo import ZoneInfo

from durabridge.contract.content import Message
from durabridge.contract.errors import FieldProblem
from durabridge.contract.identity import Identity
from durabridge.contract.schemas import Schema

TaskKey: TypeAlias = str
"""A task's id: unguessable, at most 128 characters, and the same on every protocol."""

Operation: TypeAlias = Literal["read", "cancel", "input", "wake"]

T = TypeVar("T")


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SLEEPING = "sleeping"
    INPUT_REQUIRED = "input_required"
    BLOCKED = "blocked"
    COMPLETED = "completed"
    FAILED = "failed"
    REJECTED = "rejected"
    CANCELED = "canceled"

    @property
    def is_terminal(self) -> bool:
        return self in ("completed", "failed", "rejected", "canceled")


AUTH_REQUIRED: Final = "auth_required"
"""The state under which listings show a task that waits for its owner to sign in, in place of `input_required`."""

LISTED_STATES: Final = frozenset({*State, AUTH_REQUIRED})


DECISION: Final[Schema] = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean", "title": "Approve"},
        "reason": {"type": "string", "title": "Reason"},
    },
    "required": ["approved"],
}


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """What makes a question an approval. Its answer fits `DECISION`."""

    tool: str
    details: dict[str, Any]


@dataclass(frozen=True, slots=True)
class RefusedAnswer:
    """Why a question is asked again. It then has the first one's id with `#2` or `#3`, and the reason in its prompt."""

    prompt: str  # as it was first asked
    problems: tuple[FieldProblem, ...]


@dataclass(frozen=True, slots=True)
class Question:
    """Something that a task asks. An id is never used twice in a task, so a late answer cannot reach another question.

    It is for the task's owner, unless it names `approvers`, who are other actors of the owner's tenant. If it has a
    `message`, that message is already in the history and is shown as it is, and any reply answers the question. `auth`
    asks the owner to sign in somewhere.
    """

    id: str
    prompt: str
    schema: Schema
    expires_at: float | None = None
    approval: ApprovalRequest | None = None
    approvers: tuple[str, ...] = ()
    message: Message | None = None
    auth: bool = False
    refused: RefusedAnswer | None = field(default=None, kw_only=True)


@dataclass(frozen=True, slots=True)
class Answer:
    """The answer to one question. The gateway sets `by` to the actor who answered."""

    value: Any = None
    declined: bool = False
    by: str = ""


@dataclass(frozen=True, slots=True)
class Status:
    """`text` is progress or the reason for an ending. Clients never see it when `internal` is set.

    A task that has more to say than text also has that as a `message`.
    """

    state: State
    text: str = ""
    questions: tuple[Question, ...] = ()
    internal: bool = False
    message: Message | None = None

    @property
    def listed_state(self) -> str:
        return AUTH_REQUIRED if self.questions and any(question.auth for question in self.questions) else self.state


@dataclass(frozen=True, slots=True)
class Manifest:
    """The code that a task was admitted to run."""

    name: str
    version: str
    schema_digest: str


@dataclass(frozen=True, slots=True)
class Hints:
    """What a client may tell its user or its model about a task. None says nothing either way."""

    title: str | None = None
    read_only: bool | None = None
    destructive: bool | None = None
    idempotent: bool | None = None
    open_world: bool | None = None


@dataclass(frozen=True, slots=True)
class TaskSpec:
    """One entry of the catalogue. Arguments must fit `input_schema`, unless there is a `check`, which returns
    them in normal form or raises `InvalidInput`.

    `background` is True if only clients that can follow a task may start it, and False if it is so quick that
    every client should just wait. Only a caller who has all of its `scopes` can see it or start it.
    A `conversational` task remembers the earlier turns of its conversation, so bridges let a caller name one.
    """

    name: str
    description: str
    input_schema: Schema
    output_schema: Schema = field(default_factory=dict)
    check: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    hints: Hints = Hints()
    background: bool | None = None
    scopes: tuple[str, ...] = ()
    conversational: bool = False


@dataclass(frozen=True, slots=True)
class Subscription:
    """A standing order to deliver a task's events, in order and at least once.

    The bridge named `sink` delivers them, by its own `config`. Deliveries to one `destination` share a
    limit, so that a receiver that is down delays no other.
    """

    id: str
    sink: str
    destination: str
    config: dict[str, Any] = field(repr=False)


@dataclass(frozen=True, slots=True)
class Tick:
    """The time, in Unix seconds, for which a schedule starts a task. The task may begin later."""

    schedule: str
    at: float
    zone: str = "UTC"

    @property
    def time(self) -> datetime:
        """The tick's time in the schedule's zone."""
        return datetime.fromtimestamp(self.at, UTC if self.zone == "UTC" else ZoneInfo(self.zone))


@dataclass(frozen=True, slots=True)
class Admission:
    """A client's request for a new task. `arguments` stay private; `message` joins the public history.

    The gateway sets `fingerprint` from what the client sent, so a host may add arguments of its own
    and a retry still matches. `timeout` can shorten the task's own time limit, and never lift it.
    It has a `tick` if it comes from a schedule, and not from a client. A bridge may choose the `turn_id` of a
    conversational task, so as to know the task again.
    """

    name: str
    arguments: Mapping[str, Any]
    message: Message | None = None
    conversation_id: str | None = None
    idempotency_key: str | None = None
    fingerprint: str = ""
    timeout: float | None = None
    subscriptions: tuple[Subscription, ...] = ()
    tick: Tick | None = None
    turn_id: str = ""


@dataclass(frozen=True, slots=True)
class Preview:
    """The start of a task's first message and of its reply, for a list that reads no content."""

    message: str = ""
    reply: str = ""


@dataclass(frozen=True)
class Task:
    """Times are Unix seconds. `revision` is the id of the latest event; `updated_at` dates the status.

    Events before `first_event` are no longer kept. `weight` is its claim on workers that others want too.
    A child task has a `lineage`: the task that a client started, and so on down to its parent.
    `usage` is what its steps have reported, by unit, with that of its children that have ended.
    Only a turn of a conversational task has a `turn_id`. It is for bridges, is unguessable, and is shown to no client.
    The `title` is public to the owner. A sleeping task has `wakes_at` only if it is known to go on at that time.
    """

    key: TaskKey
    owner: Identity
    manifest: Manifest
    conversation_id: str
    status: Status
    revision: int
    created_at: float
    updated_at: float
    policy_revision: str = ""
    grants: tuple[str, ...] = ()
    first_event: int = 1
    weight: float = 1
    lineage: tuple[TaskKey, ...] = ()
    tick: Tick | None = None
    usage: dict[str, Decimal] = field(default_factory=dict, hash=False)
    turn_id: str = ""
    title: str = ""
    preview: Preview = Preview()
    cancel_requested: bool = False
    wakes_at: float | None = None


@dataclass(frozen=True, slots=True)
class PeriodUsage:
    """What a tenant has used in one day, week or month of UTC, such as 2027-03-01, 2027-W09 or 2027-03."""

    per: Literal["day", "week", "month"]
    label: str
    used: dict[str, Decimal]


@dataclass(frozen=True, slots=True)
class Query:
    """Selects among one owner's tasks, newest status first. `before` is a page's `next`.

    With `inbox`, it selects the tasks that have a question for this actor, whoever owns them. With
    `count`, the page has the `total` of all pages.
    """

    states: frozenset[str] = LISTED_STATES
    conversation_id: str | None = None
    before: tuple[float, TaskKey] | None = None
    limit: int = 50
    inbox: bool = False
    updated_since: float = 0
    count: bool = False


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    items: tuple[T, ...]
    next: tuple[float, TaskKey] | None
    total: int | None = None
