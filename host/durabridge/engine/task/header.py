"""The small record that says where a task stands, and its way into and out of a store.

Most of a run's commits only add a step's record. They change nothing in the header but `version` and `checkpoints`,
each by one, so they leave the stored header as it is. A reader makes up for that from the row's own version.
"""

import hashlib
import json
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Final

from pydantic import Field

from durabridge.contract import (
    LISTED_STATES,
    Chunk,
    Event,
    EventBody,
    FilePart,
    Identity,
    NotFound,
    Question,
    State,
    Status,
    Subscription,
    Task,
    TaskKey,
)
from durabridge.engine.budgets.model import Spending, needs_settling, settling
from durabridge.engine.family import records as family
from durabridge.engine.task.abridged import abridge
from durabridge.engine.task.queues import ENDED_TASKS, DeliveryQueue, TaskQueue
from durabridge.engine.task.revising import revised
from durabridge.engine.task.stored_json import StoredJson
from durabridge.engine.turns.records import news_of, standing
from durabridge.stores import Commit, Effect, Owner, Records, Row, Store, StoredEvent

UNFINISHED: Final = LISTED_STATES - {state for state in State if state.is_terminal}

SUSPECT_AFTER: Final = 2
"""One crash is an ordinary restart. A task that is cut off twice at the same point may be the cause."""


@dataclass(frozen=True, slots=True)
class Subscribed:
    subscription: Subscription
    since: int  # it gets the events after this one
    version: int = 0  # of the header that set it, so that setting it again is a fresh start


@dataclass(frozen=True)
class Header:
    task: Task
    version: int = 0
    due_at: Annotated[float | None, Field(exclude=True)] = None  # kept by the store, which renews leases
    deadline: float | None = None
    fence: int = 0
    lease: str | None = None
    checkpoints: int = 0  # commits by a lease holder: tells one whose reply was lost whether it applied
    crashes: int = 0  # runs that died since the task last got further
    mail: int = 0  # answers and signals stored so far
    awaited_signals: tuple[str, ...] = ()
    cancel_requested: bool = False
    has_acted: bool = False  # if so, only a run can end the task, since there may be something to undo
    has_cleanup: bool = False  # likewise, since the function was left inside a `try` or a `with`
    closing: Status | None = None  # how the task ends, once its actions are settled and undone
    max_events: int = 100_000
    snapshot_through: int = 0  # the revision that the snapshots of its content reach
    subscribed: tuple[Subscribed, ...] = ()
    warm_until: float | None = None  # the worker that parked it has its function in memory
    children: int = 0  # how many it has ordered and not yet heard the end of
    awaits_children: bool = False  # its last run is over, and it ends as `closing` says once they have
    relayed: tuple[family.Relayed, ...] = ()
    spending: Spending | None = None  # None if it has no budget and has used nothing
    time_limit: float | None = None  # from its admission to its deadline
    retry_of: TaskKey | None = None
    first_key: TaskKey | None = None  # of the task with which its chain of retries began
    retried_as: TaskKey | None = None
    awaits_turn: bool = False  # it is conversational, and has not begun
    notes_approvals: bool = False  # it has recorded all of its approvals, unlike a task from format 1
    is_polling: bool = False  # it stays `sleeping` through a poll that finds nothing, so that makes no event


@dataclass(slots=True)
class Change:
    """What one command does to a task."""

    header: Header
    events: tuple[Event, ...] = ()
    records: Records = field(default_factory=dict)
    errands: tuple[family.Errand, ...] = ()
    at: float | None = None  # when it was decided, if that is not the time of the task's status


SMALL_BYTES: Final = 2048
_HEADER: Final = StoredJson(Header)
_EVENT: Final = StoredJson(Event)


def owner_of(identity: Identity) -> Owner:
    return Owner(identity.tenant_id, identity.actor_id)


def owner_text(owner: Owner) -> str:
    """JSON, so that no separator inside an id can make two owners one."""
    return json.dumps(owner)


def new_key(owner: Owner) -> str:
    return partition_of(owner) + secrets.token_hex(16)


@lru_cache(1024)
def partition_of(owner: Owner) -> str:
    """The first two digits of a key, by which a sharded store can keep an owner's rows together."""
    return hashlib.sha256(owner_text(owner).encode()).hexdigest()[:2]


def queue_of(header: Header) -> TaskQueue:
    crashes = header.crashes + (header.lease is not None)  # a leased task only comes due if its run dies
    manifest = header.task.manifest
    return TaskQueue(manifest.name, manifest.version, crashes if crashes >= SUSPECT_AFTER else 0)


def new_lease() -> str:
    return secrets.token_hex(12)


def delivery_key(key: TaskKey, subscription: Subscription) -> str:
    return f"{key}.{_short_hash(subscription.id)}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def to_commit(change: Change, before: Header | None) -> Commit:
    header, task = change.header, change.header.task
    has_ended = task.status.state.is_terminal
    return Commit(
        key=task.key,
        version=header.version,
        header=_HEADER.dump(header),
        updated_at=task.updated_at,
        state=task.status.listed_state,
        queue=(ENDED_TASKS if has_ended else queue_of(header).stored).name,
        due_at=task.updated_at if has_ended else header.due_at,
        lease=header.lease,
        expected_lease=before.lease if before else None,
        events=list(_to_stored(change.events, before)) if change.events else [],
        records={**change.records, **_file_records(change.events)} if change.events else change.records,
        first_event=task.first_event,
        inboxes=_inboxes(task, before),
        effects=[it._replace(due_at=change.at or task.updated_at) for it in _effects(change, before)],
    )


def to_next_commit(change: Change, before: Header, last: Commit | None) -> Commit:
    """Make a run's next commit. If it only adds records, reuse `last`, the run's last write of the header."""
    if last and last.lease == before.lease and _only_adds_records(change, before):
        return revised(last, version=change.header.version, records=change.records)
    return to_commit(change, before)


def emptied(commit: Commit) -> Commit:
    """Strip a commit down to a template for later commits that only add records."""
    return revised(commit, expected_lease=commit.lease, events=(), records={}, effects=(), only_adds_records=True)


def _only_adds_records(change: Change, before: Header) -> bool:
    if change.events or any(_effects(change, before)):
        return False
    return vars(change.header) == vars(_counted_on(before, 1))


def _counted_on(header: Header, commits: int) -> Header:
    """Return the header as it is after this many commits that only add records."""
    return revised(header, version=header.version + commits, checkpoints=header.checkpoints + commits)


def _inboxes(task: Task, before: Header | None) -> set[Owner] | None:
    """Return whose inboxes list the task, or None for no change. A child's questions appear as its parent's."""
    if task.status.questions and not task.lineage:
        asked = (actor for it in task.status.questions for actor in it.approvers or [task.owner.actor_id])
        return {Owner(task.owner.tenant_id, actor) for actor in asked}
    return set() if before and before.task.status.questions else None


def _file_records(events: Iterable[Event]) -> Records:
    return {("files", it.id): it.data for it in files_in(it.body for it in events) if it.data is not None}


def files_in(bodies: Iterable[EventBody]) -> Iterator[FilePart]:
    for body in bodies:
        if not isinstance(body, Status):
            parts = body.artifact.parts if isinstance(body, Chunk) else body.parts
            yield from (part for part in parts if isinstance(part, FilePart))


def _effects(change: Change, before: Header | None) -> Iterator[Effect]:
    header, task = change.header, change.header.task
    for subscribed in header.subscribed:
        if change.events or before is None or subscribed not in before.subscribed:
            yield _delivery(task.key, subscribed.subscription)
    for errand in (*change.errands, *family.starts_for(change.records)):
        yield family.effect(task.key, errand)
    if header.children and before and _stage_of_stopping(header) != _stage_of_stopping(before):
        yield family.effect(task.key, family.STOP)
    if task.lineage and _news_for_parent(header) != (_news_for_parent(before) if before else (False, ())):
        yield family.effect(task.key, family.REPORT)
    if task.turn_id and before and standing(task) != standing(before.task):
        yield news_of(task.key)
    run_is_over = before is not None and before.lease not in (None, header.lease)
    if before and run_is_over and needs_settling(header.spending, before.fence, has_died=header.lease is not None):
        yield settling(task.key)


def _stage_of_stopping(header: Header) -> tuple[bool, bool]:
    return header.cancel_requested or header.closing is not None, header.awaits_children


def _news_for_parent(header: Header) -> tuple[bool, tuple[Question, ...]]:
    return header.task.status.state.is_terminal, header.task.status.questions


def _delivery(key: TaskKey, subscription: Subscription) -> Effect:
    queue = DeliveryQueue(subscription.sink, _short_hash(subscription.destination))
    return Effect(delivery_key(key, subscription), *queue.stored, header=b"{}")


def _to_stored(events: Iterable[Event], before: Header | None) -> Iterator[StoredEvent]:
    questions = before.task.status.questions if before else ()
    for event in events:
        data = abridge(event, questions) or _EVENT.dump(event)
        yield StoredEvent(event.id, data, lasting=not isinstance(event.body, Status))
        if isinstance(event.body, Status):
            questions = event.body.questions


@lru_cache(8)
def _load_large_header(data: bytes) -> Header:
    """Cache the parse, because one answer reads the header several times and many questions make it slow."""
    return _HEADER.load(data)


def to_header(row: Row) -> Header:
    header = _load_large_header(row.header) if len(row.header) > SMALL_BYTES else _HEADER.load(row.header)
    if header.version < row.version:
        header = _counted_on(header, row.version - header.version)
    due_at = None if header.task.status.state.is_terminal else row.due_at
    return header if header.due_at == due_at else revised(header, due_at=due_at)


def to_event(data: bytes) -> Event:
    """Parse a message or a chunk. Read statuses with `events.py`, since their questions may be left out."""
    return _EVENT.load(data)


async def read_task_row(store: Store, key: TaskKey) -> Row | None:
    """Get a row only if it is a task. The key may come from a client, and name another kind of row."""
    row = await store.get(key)
    return row if row and row.kind == "task" else None


async def read_header(store: Store, key: TaskKey) -> Header | None:
    row = await read_task_row(store, key)
    return row and to_header(row)


async def require_header(store: Store, key: TaskKey) -> Header:
    header = await read_header(store, key)
    if header is None:
        raise NotFound
    return header
