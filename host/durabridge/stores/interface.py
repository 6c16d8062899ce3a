"""What the engine needs from a database. A store compares, writes and indexes; it decides nothing.

A store holds rows. A row has a header, which every commit replaces, and events and records, which commits add to.
All three are opaque bytes. Whatever a store sorts or compares by is a plain field beside them, and it gives no meaning
to any key, kind, state or queue name.

`Store` is the core, on which every promise rests. `Hints` only make things happen sooner, and `Admin` is for operators.
"""

from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from inspect import get_annotations
from typing import Final, Literal, Protocol, TypeAlias

from durabridge.contract import Query, SetupError
from durabridge.stores.model import (
    Commit,
    Due,
    Finding,
    Listed,
    Listing,
    Origin,
    Owner,
    Queue,
    Quota,
    Row,
    Section,
    Selection,
)

ANYTHING_DUE: Final = ""
"""A wake that names no task: the worker that gets it reads the due index."""

Clock: TypeAlias = Callable[[], float]

Access: TypeAlias = Literal["create", "write", "read"]
"""What a store is opened for. Only the first makes one where there is none.

One that is opened to read works while the database can take no write, has no hints, and counts as no process.
"""


class Hints(Protocol):
    """They come back by themselves after a broken connection."""

    poll_seconds: float
    """How often an idle worker should read the due index, which catches whatever no wake came for."""

    def watch(self, key: str, hint: Callable[[int], None]) -> AbstractContextManager[None]:
        """Call `hint` with the row's version soon after any process commits to it.

        Hints may repeat or skip versions, but the latest one always arrives. A commit that `only_adds_records` needs
        no hint, since no watcher looks at records.
        """

    async def wake(self, key: str) -> None:
        """Hint to a worker that this task is due, or with `ANYTHING_DUE` that something is."""

    async def wakes(self, limit: int) -> Sequence[str]:
        """Wait a while for wakes. It never fails: in an outage there are none."""


class Admin(Protocol):
    """Across all owners. Only `check_ready` and `count` are called often."""

    async def check_ready(self) -> None:
        """Raise `Unavailable` if a new task could not be stored safely just now."""

    async def count(self, state: str) -> int:
        """Of the tasks in one state. Its cost must not grow with the tasks in other states."""

    def scan(self, selection: Selection) -> AsyncIterator[Sequence[Listed]]:
        """In batches of a bounded size, and in any order.

        A row whose state or time changes meanwhile may come twice, or never, unless the selection `misses_none`.
        """

    async def dump(self, key: str) -> tuple[Commit, Origin]:
        """A whole row, as `create` takes it."""

    async def other_processes(self) -> int:
        """How many have this store open to write, beside this one."""

    async def scrub(self) -> str:
        """Get rid of the bytes of removed rows as far as the database allows, and say in a sentence what is left.

        Raises `Unavailable` if something prevents that just now.
        """

    async def examine(self) -> Sequence[Finding]:
        """The database's own part of `durabridge doctor`. It changes nothing."""


class Store(Protocol):
    """A write returns once it is on disk. A failure is a prompt `Unavailable`, and the write may
    still have applied; repeating it is harmless.
    """

    @property
    def hints(self) -> Hints: ...

    @property
    def admin(self) -> Admin: ...

    def now(self) -> float:
        """Unix time on the clock that every user of this store shares."""

    async def create(self, commit: Commit, origin: Origin, quota: Quota | None = None) -> str:
        """Write a new row, as the commit has it, and return its key.

        If there is a row with that key, or with that owner's idempotency key, write nothing and return that row's key.
        Otherwise this may raise `Overtaken`, `ConversationTaken` or `OverQuota`.
        """

    async def commit(self, commit: Commit) -> bool:
        """False, with nothing written, if the row is not as the commit expects."""

    async def remove(self, key: str, version: int, unless_conversation_has: Collection[str] = ()) -> bool:
        """Delete a row, the rows that it is the parent of, its idempotency key, and its conversation if it is the last.

        False, with nothing deleted, if it is at another version or its conversation has a task in one of those states.
        """

    async def get(self, key: str) -> Row | None: ...

    async def records(self, key: str, section: Section, name: str | None = None) -> Mapping[str, bytes]:
        """A whole section, or just the one name in it. Never a part, even of a row that is removed meanwhile."""

    async def events(self, key: str, after: int, limit: int, lasting_only: bool = False) -> Mapping[int, bytes]:
        """Those that are kept of the ids from `after + 1` to `after + limit`, in order. Never a part of them."""

    async def list(self, owner: Owner, query: Query) -> Listing:
        """Tasks, ordered by `(updated_at, key)`, descending."""

    async def queues(self) -> Mapping[Queue, float]:
        """The earliest due time in each queue that has one."""

    async def due(
        self, queue: Queue, limit: int, after: Due | None = None, owner: Owner | None = None
    ) -> Sequence[Due]:
        """The rows whose time has come, ordered by `(due_at, key)`. A lease that ran out is one of those.

        `after` is the last of an earlier call. One `owner`'s rows are found at once, however many others are due.
        """

    def renew(self, leases: Collection[tuple[str, str]], seconds: float) -> None:
        """Put off the due time of each row that is still under the given lease.

        This blocks, and is called from a thread, so that it works while the event loop does not.
        """


class Location(Protocol):
    """What a driver makes of a URL. A driver is a callable in the entry-point group `durabridge.stores`.

    It is named after the URL's scheme, up to any `+`. It is given the whole URL, and raises `SetupError` if that is
    wrong. It connects to nothing, and no message of it repeats a password.
    """

    @property
    def shown(self) -> str:
        """The URL as it is safe and useful to print. Two stores never have the same."""

    def open(self, clock: Clock | None, access: Access) -> AbstractAsyncContextManager[Store]:
        """`clock` stands in for the store's own, in tests. Raises `SetupError`."""


def require_members(store: object) -> None:
    """Refuses an incomplete store at start-up, so that it does not fail later, when a task first needs a member."""
    lacking = [name for name in _members(Store) if not hasattr(store, name) and name not in ("hints", "admin")]
    for part, protocol in (("hints", Hints), ("admin", Admin)):
        found = getattr(store, part, None)
        lacking += [f"{part}.{name}" for name in _members(protocol) if not hasattr(found, name)]
    if lacking:
        raise SetupError(
            f"The store {type(store).__name__} lacks {', '.join(lacking)}. "
            'See "Stores" in docs/reference/contract.md, and CHANGELOG.md if it is from an earlier release.'
        )


def _members(protocol: type) -> Iterator[str]:
    return (name for name in (*get_annotations(protocol), *vars(protocol)) if not name.startswith("_"))
