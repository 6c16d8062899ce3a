"""What goes into a store and comes out of it. `interface.py` has the operations."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, Literal, NamedTuple, TypeAlias

from durabridge.contract import Unavailable

Kind: TypeAlias = Literal[
    "task",
    "upload",
    "blob",
    "delivery",
    "family",
    "schedule",
    "setting",
    "account",
    "usage",
    "limit",
    "waiter",
    "turn",
    "audit",
]
"""What a row is. A store keeps it as a word, and must take lower-case words that are not listed here."""

Section: TypeAlias = Literal["about", "calls", "actions", "mail", "files", "content", "children", "approvals"]
"""A row's named records fall into sections, so that each reader loads only what it needs."""

Records: TypeAlias = Mapping[tuple[Section, str], bytes]


class Owner(NamedTuple):
    """Both fields may be any text, including NUL. So may a conversation, an idempotency key and a record's name."""

    tenant: str
    actor: str


NOBODY: Final = Owner("", "")
"""The owner of the rows that belong to the whole deployment."""


class Queue(NamedTuple):
    """A part of the due index. Its name is printable ASCII, without `|`."""

    kind: Kind
    name: str


class StoredEvent(NamedTuple):
    """A `lasting` event is part of the task's content; the others only tell of its status."""

    id: int
    data: bytes
    lasting: bool


class Effect(NamedTuple):
    """Work that follows from a commit, and is stored with it. It is a row of its own, which a worker takes.

    If that row is missing, it is made: at version 1, with this `header`, and with the committed row as its parent,
    whose owner it has too. If it is there, its version goes up by one. Either way it joins `queue`, and becomes due at
    `due_at` unless it has a due time. Its key begins with its parent's, so that a sharded store has
    the two together.
    """

    key: str
    kind: Kind
    queue: str
    header: bytes
    due_at: float = 0


class GuardRow(NamedTuple):
    """A condition for creating a row: this other row must still be at this version.

    Both keys start with the same two characters, so that a sharded store has both rows on one shard.
    """

    key: str
    version: int


@dataclass
class Commit:
    """One atomic write. It applies only if the row is at `version - 1` and under `expected_lease`.

    The row joins `queue` at `due_at`, or leaves the due index if that is None. While `lease` stays the
    same, `due_at` is ignored: then only `renew` moves it. A record replaces one of the same name.
    Events before `first_event` are dropped, unless they are lasting. `inboxes` names everyone for whom
    the task now has a question; None says that it had none before either. Only tasks have a `state`.
    Only a new row has a `guard`.

    A commit that `only_adds_records`, as most of a step's do, has no events and no effects, and repeats the header,
    the lease and all else from the row's last commit. A store may use that to write less, or ignore it.
    """

    key: str
    version: int
    header: bytes
    updated_at: float
    state: str = ""
    queue: str = ""
    due_at: float | None = None
    lease: str | None = None
    expected_lease: str | None = None
    events: Sequence[StoredEvent] = ()
    records: Records = field(default_factory=dict)
    first_event: int = 1
    inboxes: Collection[Owner] | None = None
    effects: Sequence[Effect] = ()
    guard: GuardRow | None = None
    only_adds_records: bool = False


@dataclass(frozen=True, slots=True)
class Origin:
    """What never changes about a row. Only an effect's row has a `parent`."""

    kind: Kind
    owner: Owner
    conversation: str | None = None
    idempotency_key: str | None = None
    parent: str | None = None


class Quota(NamedTuple):
    """A new task is refused if its owner already has `most` in these states."""

    most: int
    states: Collection[str]


class Row(NamedTuple):
    key: str
    kind: Kind
    version: int
    header: bytes
    due_at: float | None = None
    lease: str | None = None
    parent: str | None = None


class Listing(NamedTuple):
    rows: Sequence[Row]
    total: int | None


class Due(NamedTuple):
    due_at: float
    key: str
    owner: Owner


@dataclass(frozen=True, slots=True)
class Selection:
    """Rows for an operator. What is left out matches every row. An `actor` counts only with a `tenant`.

    `misses_none` goes with a `kind` and `states`. A row that only moves among those then comes at least once, as long
    as its time never goes back. The store may hold all of their keys in memory for that.
    """

    kind: Kind | None = None
    states: Collection[str] | None = None
    tenant: str | None = None
    actor: str | None = None
    misses_none: bool = False


class Listed(NamedTuple):
    updated_at: float
    key: str


@dataclass(frozen=True, slots=True)
class Finding:
    """A line of `durabridge doctor`. With a `fault`, tasks are stuck or could be lost. A `warning` may be intended."""

    level: Literal["ok", "warning", "fault"]
    check: str
    text: str


class ConversationTaken(Exception):
    """The conversation began with another owner."""


class OverQuota(Exception):
    """The owner has as many tasks as its quota allows."""


class Overtaken(Exception):
    """The row that guards a new one has changed, or is gone."""


class Damaged(Unavailable):
    """One row cannot be decrypted. The rest of the store is fine, and this row will work again once it is restored.

    `version` is set if the row's header was being read, so that the caller can still remove the row.
    """

    retry_seconds = 30
    version: int | None = None

    def __init__(self, key: str, what: str) -> None:
        super().__init__(f"The stored {what} of {key} has been altered or damaged, and cannot be decrypted.")
        self.key = key
