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
from dataclasses import replace
from typing import Final, NamedTuple, TypeAlias

from durabridge.contract import LISTED_STATES, Query, Task, TaskKey
from durabridge.engine.header import UNFINISHED, owner_of, read_header, to_header
from durabridge.engine.records import Input
from durabridge.stores import Owner, Store
from durabridge.stores.transactions import Admitting

PAGE: Final = 200
MOMENT: Final = 2e-6  # still a difference where times are kept in microseconds
_ENDED: Final = LISTED_STATES - UNFINISHED

Position: TypeAlias = tuple[float, TaskKey]


class Past(NamedTuple):
    """The fields of `Input` that say what came before, and when the conversation last changed."""

    earlier: tuple[tuple[TaskKey, int], ...] = ()
    ended_before: Position | None = None
    updated_at: float = -math.inf

    def date_of_next_turn(self, now: float) -> float:
        return now if now > self.updated_at else self.updated_at + MOMENT


async def note_past(store: Admitting, owner: Owner, conversation_id: str | None, limit: int) -> Past:
    """What to store with a task that is being admitted to this conversation."""
    if conversation_id is None:
        return Past()
    ended = Query(_ENDED, conversation_id, limit=limit)
    # The position is fixed first, so a turn that will ever be listed after it already exists for the next query.
    newest = await _list(store, owner, replace(ended, limit=1))
    unfinished = await _list(store, owner, replace(ended, states=UNFINISHED))
    # A turn that ended between those two queries is in neither.
    just_ended = await _list(store, owner, replace(ended, updated_since=newest[0].updated_at if newest else 0))

    turns = {turn.key: turn for turn in (*unfinished, *just_ended)}
    latest = sorted(turns.values(), key=_position)[-limit:]
    earlier = tuple((turn.key, turn.revision) for turn in sorted(latest, key=_age))
    updated_at = max((turn.updated_at for turn in (*newest, *latest)), default=-math.inf)
    return Past(earlier, _position(newest[0]) if newest else None, updated_at)


async def earlier_turns(store: Store, task: Task, input: Input, limit: int) -> list[tuple[TaskKey, int]]:
    """Each earlier turn with its revision at the task's admission, oldest first. Over `limit`, the latest ones."""
    if input.ended_before is None:  # then all are named, and the limit was applied at admission
        return list(input.earlier)
    named = dict(input.earlier[-limit:])
    # A turn that was unfinished may since have ended with an earlier time. It still counts as it was named.
    passed_over = {task.key, *(key for key, _ in input.earlier)}
    room = limit - len(named)

    query = Query(_ENDED, task.conversation_id, before=input.ended_before, limit=room + len(passed_over))
    listed = await _list(store, owner_of(task.owner), query)
    turns = [turn for turn in listed if turn.key not in passed_over][:room]
    for count, key in enumerate(named, 1):
        header = await read_header(store, key)
        if header:  # or else retention removed it during the admission
            turns.append(header.task)
        if count % PAGE == 0:
            await asyncio.sleep(0)
    return [(turn.key, named.get(turn.key, turn.revision)) for turn in sorted(turns, key=_age)]


async def _list(store: Admitting, owner: Owner, query: Query) -> list[Task]:
    """A long listing of ended turns is read in pages, with a turn for the event loop between them."""
    # An unfinished turn moves in the listing, and could slip between two pages.
    size = PAGE if query.states == _ENDED else query.limit
    turns: list[Task] = []
    while True:
        rows, _ = await store.list(owner, replace(query, limit=min(size, query.limit - len(turns))))
        turns += [to_header(row).task for row in rows]
        if len(rows) < size or len(turns) == query.limit:
            return turns
        query = replace(query, before=_position(turns[-1]))
        await asyncio.sleep(0)


def _position(turn: Task) -> Position:
    return turn.updated_at, turn.key


def _age(turn: Task) -> tuple[float, TaskKey]:
    return turn.created_at, turn.key
