"""Which turns of a conversation came before a task, and how far each had got when the task was admitted.

A task that named every earlier turn would make a conversation of n turns take n² of space. But a turn that has ended
never changes, keeps its place in the store's listing, and is not removed while its conversation has an unfinished
task. So a task names only the unfinished turns and the newest ended one, and notes where that one is listed. The
others are those listed after it, whenever they are looked up.

That needs each new turn to be listed before all the earlier ones, also when the clock has gone back. So a turn is never
dated earlier than the last change to its conversation.
"""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Final, NamedTuple, Self, TypeAlias

from durabridge.contract import LISTED_STATES, Query, Task, TaskKey
from durabridge.engine.task.header import UNFINISHED, Header, owner_of, read_header, to_header
from durabridge.engine.task.records import Input
from durabridge.stores import Owner, Store
from durabridge.stores.transactions import Admitting

PAGE: Final = 200
MOMENT: Final = 2e-6  # still a difference where times are kept in microseconds
ENDED: Final = LISTED_STATES - UNFINISHED

Position: TypeAlias = tuple[float, TaskKey]


class Earlier(NamedTuple):
    """An earlier turn, as it stood at `revision`."""

    key: TaskKey
    revision: int
    name: str
    age: tuple[float, TaskKey]
    position: Position
    has_ended: bool
    is_conversational: bool
    has_run_in_turn: bool
    retry_of: TaskKey | None

    @classmethod
    def of(cls, header: Header, revision: int | None = None) -> Self:
        task = header.task
        revision = task.revision if revision is None else revision
        return cls(
            task.key,
            revision,
            task.manifest.name,
            age_of(task),
            _position(task),
            has_ended=task.status.state.is_terminal and revision == task.revision,
            is_conversational=bool(task.turn_id),
            has_run_in_turn=bool(task.turn_id) and not header.awaits_turn,
            retry_of=header.retry_of,
        )


class Past(NamedTuple):
    """The fields of `Input` that say what came before, and when the conversation last changed."""

    earlier: tuple[tuple[TaskKey, int], ...] = ()
    ended_before: Position | None = None
    updated_at: float = -math.inf
    is_full: bool = False  # of unfinished turns

    def date_of_next_turn(self, now: float) -> float:
        return now if now > self.updated_at else self.updated_at + MOMENT


async def note_past(store: Admitting, owner: Owner, conversation_id: str | None, limit: int) -> Past:
    """What to store with a task that is being admitted to this conversation."""
    if conversation_id is None:
        return Past()
    ended = Query(ENDED, conversation_id, limit=limit)
    # The position is fixed first, so a turn that will ever be listed after it already exists for the next query.
    newest = await _list(store, owner, replace(ended, limit=1))
    unfinished = await _list(store, owner, replace(ended, states=UNFINISHED))
    # A turn that ended between those two queries is in neither.
    just_ended = await _list(store, owner, replace(ended, updated_since=newest[0].updated_at if newest else 0))

    turns = {turn.key: turn for turn in (*unfinished, *just_ended)}
    latest = sorted(turns.values(), key=_position)[-limit:]
    earlier = tuple((turn.key, turn.revision) for turn in sorted(latest, key=age_of))
    updated_at = max((turn.updated_at for turn in (*newest, *latest)), default=-math.inf)
    return Past(earlier, _position(newest[0]) if newest else None, updated_at)


async def note_arrival(store: Admitting, owner: Owner, conversation_id: str | None, most: int) -> Past:
    """Date a new conversational turn, and check whether `most` are unfinished. It notes its past when it begins."""
    if conversation_id is None:
        return Past()
    unfinished = await _list(store, owner, Query(UNFINISHED, conversation_id, limit=most))
    ended = await _list(store, owner, Query(ENDED, conversation_id, limit=1))
    updated_at = max((turn.updated_at for turn in (*unfinished, *ended)), default=-math.inf)
    return Past(updated_at=updated_at, is_full=len(unfinished) == most)


async def earlier_turns(store: Store, task: Task, input: Input, limit: int) -> list[Earlier]:
    """List the latest `limit` turns before this task, oldest first, as they stood at its admission."""
    if input.ended_before is None:  # then all are named, and the limit was applied at admission
        return await named_turns(store, dict(input.earlier))
    named = dict(input.earlier[-limit:])
    # A turn that was unfinished may since have ended with an earlier time. It still counts as it was named.
    passed_over = {task.key, *(key for key, _ in input.earlier)}
    room = limit - len(named)

    query = Query(ENDED, task.conversation_id, before=input.ended_before, limit=room + len(passed_over))
    listed = await list_tasks(store, owner_of(task.owner), query)
    turns = [Earlier.of(it) for it in listed if it.task.key not in passed_over][:room]
    return sorted(turns + await named_turns(store, named), key=lambda turn: turn.age)


async def named_turns(store: Store, revisions: Mapping[TaskKey, int]) -> list[Earlier]:
    turns = []
    for count, (key, revision) in enumerate(revisions.items(), 1):
        header = await read_header(store, key)
        if header:  # or else retention removed it during the admission
            turns.append(Earlier.of(header, revision))
        if count % PAGE == 0:
            await asyncio.sleep(0)
    return turns


async def list_tasks(store: Admitting, owner: Owner, query: Query) -> list[Header]:
    """List an owner's tasks. Ended ones are read in pages, yielding to the event loop between them."""
    # An unfinished turn moves in the listing, and could slip between two pages.
    size = PAGE if query.states == ENDED else query.limit
    headers: list[Header] = []
    while True:
        rows, _ = await store.list(owner, replace(query, limit=min(size, query.limit - len(headers))))
        headers += map(to_header, rows)
        if len(rows) < size or len(headers) == query.limit:
            return headers
        query = replace(query, before=_position(headers[-1].task))
        await asyncio.sleep(0)


async def _list(store: Admitting, owner: Owner, query: Query) -> list[Task]:
    return [header.task for header in await list_tasks(store, owner, query)]


def _position(turn: Task) -> Position:
    return turn.updated_at, turn.key


def age_of(turn: Task) -> tuple[float, TaskKey]:
    return turn.created_at, turn.key
