"""A task's content, read from snapshots in place of every chunk that made it.

The content is the task's messages and chunks, folded up. A snapshot is one stretch of them, already folded. The lease
holder extends the latest snapshot every few dozen events, in a commit that it makes anyway, and starts another once
that one is large. So no commit rewrites much, and a read takes a few records and a short tail of events.

The events stay, and snapshots only save time. A reader folds the events wherever no snapshot fits: at an earlier
revision, in a task of format 1, and among large events, which a snapshot would only copy.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Final

from durabridge.contract import Chunk, Content, Event, Message, TaskKey
from durabridge.contract.events import Folding
from durabridge.engine.task.header import Change, Header, to_commit
from durabridge.engine.task.reads import parse_events
from durabridge.engine.task.stored_json import StoredJson
from durabridge.stores import Commit, Records, Store

EVERY: Final = 64
"""Events from one snapshot to the next. No task with fewer has one."""

FULL_BYTES: Final = 64 * 1024
LARGE_EVENT_BYTES: Final = 2 * 1024
LATEST: Final = "latest"


@dataclass(frozen=True, slots=True)
class Snapshot:
    """`bodies` have the same effect as the events from `after + 1` to `through`."""

    after: int
    through: int
    bodies: tuple[Message | Chunk, ...] = ()


_JSON: Final = StoredJson(Snapshot)


async def read_content(store: Store, key: TaskKey, revision: int) -> Content:
    folding, position = Folding(), 0
    snapshots = await _read_snapshots(store, key) if revision >= EVERY else ()
    for snapshot in snapshots:
        if position <= snapshot.after and snapshot.through <= revision:
            await _fold(folding, await _read_events(store, key, position, snapshot.after))
            folding.add(*snapshot.bodies)
            position = snapshot.through
    await _fold(folding, await _read_events(store, key, position, revision))
    return folding.content()


def is_snapshot_due(header: Header) -> bool:
    return header.task.revision - header.snapshot_through >= EVERY


async def commit_with_snapshot(store: Store, change: Change, before: Header) -> tuple[Commit, Header]:
    """Make the change's commit with an updated snapshot in it. Also return the header that it stores."""
    key, after, through = before.task.key, before.snapshot_through, change.header.task.revision
    header = replace(change.header, snapshot_through=through)
    commit = to_commit(replace(change, header=header), before)
    events = await _read_events(store, key, after, before.task.revision)
    events += [event.data for event in commit.events if event.lasting]
    snapshots = await _extended(store, key, after, through, events)
    return replace(commit, records={**commit.records, **snapshots}), header


async def _extended(store: Store, key: TaskKey, after: int, through: int, events: list[bytes]) -> Records:
    """The records that make the snapshots, which reach to `after`, cover these events too."""
    stored = (await store.records(key, "content", LATEST)).get(LATEST, b"")
    latest = _JSON.load(stored) if stored else Snapshot(after, after)
    are_large = sum(map(len, events)) > LARGE_EVENT_BYTES * max(len(events), EVERY)
    closed: Records = {}
    if are_large or len(stored) >= FULL_BYTES:
        closed = {("content", str(latest.after)): stored} if latest.bodies else {}
        latest = Snapshot(through, through) if are_large else Snapshot(after, after)
    folding = Folding()
    folding.add(*latest.bodies)
    await _fold(folding, () if are_large else events)
    return {**closed, ("content", LATEST): _JSON.dump(Snapshot(latest.after, through, folding.bodies()))}


async def _read_snapshots(store: Store, key: TaskKey) -> list[Snapshot]:
    snapshots = []
    for stored in (await store.records(key, "content")).values():
        snapshots.append(_JSON.load(stored))
        if len(stored) >= FULL_BYTES:
            await asyncio.sleep(0)
    return sorted(snapshots, key=lambda it: it.after)


async def _read_events(store: Store, key: TaskKey, after: int, through: int) -> list[bytes]:
    return list((await store.events(key, after, through - after, True)).values()) if through > after else []


async def _fold(folding: Folding, stored: Iterable[bytes]) -> None:
    async for event in parse_events(stored):
        assert isinstance(event, Event)  # only a status is ever abridged
        folding.add(event.body)
