"""What the engine needs from a database. A store compares, writes and indexes; it decides nothing.

Headers, events and records are opaque bytes. Everything a store sorts or compares by is a plain
field beside them.
"""

from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Final, Literal, NamedTuple, Protocol, TypeAlias

from durabridge.contract import LISTED_STATES, Query, State, TaskKey

UNFINISHED: Final = LISTED_STATES - {state for state in State if state.is_terminal}
"""The states that count against a quota."""

ANYTHING_DUE: Final = ""
"""A wake that names no task: the worker that gets it reads the due index."""

Clock: TypeAlias = Callable[[], float]

Access: TypeAlias = Literal["create", "write", "read"]
"""What a store is opened for. Only the first makes one where there is none."""

Section: TypeAlias = Literal["about", "calls", "actions", "mail", "files"]
"""A task's named records fall into sections, so that each reader loads only what it needs."""

Records: TypeAlias = Mapping[tuple[Section, str], bytes]


class StoredEvent(NamedTuple):
    """A `lasting` event is part of the task's content; the others only tell of its status."""

    id: int
    data: bytes
    lasting: bool


class Row(NamedTuple):
    header: bytes
    due_at: float | None
    version: int = 0
    lease: str | None = None


class Listed(NamedTuple):
    updated_at: float
    key: TaskKey


class Listing(NamedTuple):
    rows: Sequence[Row]
    total: int | None


@dataclass(frozen=True, slots=True)
class Commit:
    """One atomic write. It applies only if the task is at `version - 1` and under `expected_lease`.

    The task joins `queue` at `due_at`, or leaves the due index if that is None. While `lease` stays the
    same, `due_at` is ignored: then only `renew` moves it. A record replaces one of the same name.
    Events before `first_event` are dropped, unless they are lasting. `inboxes` names everyone for whom
    the task now has a question; None says that it had none before either.

    `outbox` maps the keys of other rows (this key, a dot and a name), which deliver its events, to their queues.
    Each gets a new version and that queue, and becomes due unless it has a due time. One that is missing is made,
    with an empty header.
    """

    key: TaskKey
    version: int
    header: bytes
    state: str
    updated_at: float
    queue: str
    due_at: float | None
    lease: str | None = None
    expected_lease: str | None = None
    events: Sequence[StoredEvent] = ()
    records: Records = field(default_factory=dict)
    first_event: int = 1
    inboxes: Collection[str] | None = None
    outbox: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Origin:
    """What never changes about a task, and how many unfinished ones its owner may have with it."""

    owner: str
    conversation: str | None = None
    idempotency_key: str | None = None
    quota: int | None = None


class ConversationTaken(Exception):
    """The conversation began with another owner."""


class OverQuota(Exception):
    """The owner has as many unfinished tasks as it may."""


class Store(Protocol):
    """A write returns once it is on disk. A failure is a prompt `Unavailable`, and the write may
    still have applied; repeating it is harmless.
    """

    poll_seconds: float
    """How often an idle worker should read the due index."""

    def now(self) -> float:
        """Unix time on the clock that every user of this store shares."""

    async def create(self, commit: Commit, origin: Origin) -> TaskKey:
        """Write a new row, as the commit has it, and return its key, or the one that the idempotency key has."""

    async def commit(self, commit: Commit) -> bool:
        """False, with nothing written, if the task is not as the commit expects."""

    async def remove(self, key: TaskKey, version: int) -> bool:
        """Delete a row with all that is its: outbox rows, idempotency key, and conversation if it is the last in it.

        False, with nothing deleted, if it is at another version, an outbox row of it has a due time, or its
        conversation has an unfinished task.
        """

    async def get(self, key: TaskKey) -> Row | None: ...

    async def records(self, key: TaskKey, section: Section, name: str | None = None) -> Mapping[str, bytes]:
        """A whole section, or just the one name in it."""

    async def events(self, key: TaskKey, after: int, limit: int) -> Sequence[bytes]: ...

    async def lasting_events(self, key: TaskKey, through: int) -> Sequence[bytes]: ...

    async def list(self, owner: str, query: Query) -> Listing:
        """Ordered by `(updated_at, key)`, descending."""

    async def queues(self) -> Mapping[str, float]:
        """The earliest due time in each queue that has one."""

    async def due(self, queue: str, limit: int) -> Sequence[TaskKey]:
        """The tasks whose time has come, earliest first. A lease that ran out is one of those."""

    def renew(self, leases: Collection[tuple[TaskKey, str]], seconds: float) -> None:
        """Put off the due time of each task that is still under the given lease.

        This blocks, and is called from a thread, so that it works while the event loop does not.
        """

    def watch(self, key: TaskKey, hint: Callable[[int], None]) -> AbstractContextManager[None]:
        """Call `hint` with the task's version soon after any process commits to it.

        Hints may repeat or skip versions, but the latest one always arrives.
        """

    async def wake(self, key: TaskKey) -> None:
        """Hint to one worker that this task is due, or with `ANYTHING_DUE` that something is."""

    async def wakes(self, limit: int) -> Sequence[TaskKey]:
        """Wait a while for wakes. It never fails: in an outage there are none."""

    # For operators, across all owners.

    async def count_blocked(self) -> int:
        """Asked every few seconds, so its cost must not grow with the tasks in other states."""

    def scan(self, states: Collection[str]) -> AsyncIterator[Sequence[Listed]]:
        """Every row in one of these states, in batches of a bounded size and in any order.

        It is rare, and may be slow: no commit should pay for it. A row that changes meanwhile may come twice, or never.
        """

    # For moving a deployment.

    async def other_processes(self) -> int:
        """How many have this store open, beside this one."""

    async def all_keys(self) -> Sequence[str]: ...

    async def dump(self, key: str) -> tuple[Commit, Origin]:
        """A whole row, as `create` takes it."""
