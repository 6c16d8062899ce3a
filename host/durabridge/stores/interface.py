"""What the engine needs from a database. A store compares, writes and indexes, and all policy is in the engine.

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
"""What a store is opened for. Only `create` makes a store that does not exist yet.

With `read`, the store works even while the database refuses writes. It has no hints, and `other_processes` omits it.
"""


class Hints(Protocol):
    """Notifications that save polling. After a broken connection they must resume by themselves."""

    @property
    def poll_seconds(self) -> float:
        """How often an idle worker should read the due index, to find work whose wake was lost."""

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
    """Operations across all owners. Only `check_ready` and `count` are called often."""

    async def check_ready(self) -> None:
        """Raise `Unavailable` if a new task could not be stored safely just now."""

    async def count(self, state: str) -> int:
        """Count the tasks in one state. The cost must not grow with the tasks in other states."""

    def scan(self, selection: Selection) -> AsyncIterator[Sequence[Listed]]:
        """List the selected rows in batches of a bounded size, in any order.

        A row whose state or time changes meanwhile may come twice, or never, unless the selection `misses_none`.
        """

    async def dump(self, key: str) -> tuple[Commit, Origin]:
        """A whole row, as `create` takes it."""

    async def other_processes(self) -> int:
        """Count the other processes that have this store open for writing."""

    async def scrub(self) -> str:
        """Get rid of the bytes of removed rows as far as the database allows, and say in a sentence what is left.

        Raises `Unavailable` if something prevents that just now.
        """

    async def examine(self) -> Sequence[Finding]:
        """The database's own part of `durabridge doctor`. It changes nothing."""


class Store(Protocol):
    """A write returns once it is on disk.

    On any failure, a method raises `Unavailable` promptly. A write may still have applied, and is safe to repeat.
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
        """Return False and write nothing if the row's version or lease is not the one that the commit expects."""

    async def remove(self, key: str, version: int, unless_conversation_has: Collection[str] = ()) -> bool:
        """Delete a row, the rows that it is the parent of, its idempotency key, and its conversation if it is the last.

        False, with nothing deleted, if it is at another version or its conversation has a task in one of those states.
        """

    async def get(self, key: str) -> Row | None: ...

    async def records(self, key: str, section: Section, name: str | None = None) -> Mapping[str, bytes]:
        """Read a whole section, or one name in it. If the row is removed meanwhile, return all of it or nothing."""

    async def events(self, key: str, after: int, limit: int, lasting_only: bool = False) -> Mapping[int, bytes]:
        """Read the kept events with ids from `after + 1` to `after + limit`, in order. Return all of them or none."""

    async def list(self, owner: Owner, query: Query) -> Listing:
        """Tasks, ordered by `(updated_at, key)`, descending."""

    async def queues(self) -> Mapping[Queue, float]:
        """The earliest due time in each queue that has one."""

    async def due(
        self, queue: Queue, limit: int, after: Due | None = None, owner: Owner | None = None
    ) -> Sequence[Due]:
        """The rows whose time has come, ordered by `(due_at, key)`. A lease that ran out is one of those.

        `after` is the last row of the previous page. Finding one `owner`'s rows must not slow down as others' pile up.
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
        """Tests may pass a `clock` to replace the store's own. Raises `SetupError`."""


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
