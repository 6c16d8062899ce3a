"""Reads a task's events as they were made. Whatever shows status events to anyone reads them here.

A status may be stored without its questions (`abridged.py`). The reader then looks ahead to a status that is whole,
which at the latest is the header's, and works back from there. For a client that keeps up, that is one more read.
"""

import asyncio
from collections.abc import Sequence
from typing import Final, TypeAlias

from durabridge.contract import Event, Status, TaskKey
from durabridge.engine.task.abridged import Abridged, Questions, to_abridged
from durabridge.engine.task.header import to_event
from durabridge.engine.task.reads import SLICE_BYTES, parse_events, read_task
from durabridge.stores import Store, StoredEvent

LOOK_AHEAD: Final = 256

Stored: TypeAlias = Event | Abridged


async def read_batch(store: Store, key: TaskKey, after: int, limit: int) -> list[Event]:
    """Read up to `limit` events after the id `after`, leaving out any that are no longer kept."""
    batch = await _read_stored(store, key, after, limit)
    statuses = [it for it in batch if isinstance(it.body, Status)]
    questions: Questions | None = ()
    if statuses and _omits_questions(statuses[-1]):
        questions = await _questions_at(store, key, batch[-1].id)
    if questions is None:
        return []

    events = []
    for stored in reversed(batch):
        if isinstance(stored, Abridged):
            own = questions if stored.omits_questions else stored.body.questions
            events.append(stored.restored(own))
            questions = stored.previous_questions(own)
        else:
            events.append(stored)
    return events[::-1]


def whole_events(stored: Sequence[StoredEvent]) -> list[Event] | None:
    """Parse a commit's events without a store read. Return None if they are too large, or are abridged."""
    if sum(len(it.data) for it in stored) > SLICE_BYTES or any(to_abridged(it.data) for it in stored):
        return None
    return [to_event(it.data) for it in stored]


async def _questions_at(store: Store, key: TaskKey, id: int) -> Questions | None:
    """Work out which questions were open at an abridged event. Return None if it has been dropped."""
    task = await read_task(store, key)
    if task is None:
        return None
    later: list[Abridged] = []
    for start in range(id, task.revision, LOOK_AHEAD):
        count = min(LOOK_AHEAD, task.revision - start)
        batch = await _read_stored(store, key, start, count)
        if len(batch) < count:
            return None
        for stored in batch:
            if isinstance(stored, Abridged):
                later.append(stored)
                if not stored.omits_questions:
                    return _work_back(stored.body.questions, later)
        await asyncio.sleep(0)  # a store's read need not give the loop a turn
    return _work_back(task.status.questions, later)


def _work_back(questions: Questions, statuses: Sequence[Abridged]) -> Questions:
    """Given the questions of the last of these statuses, return those of the status before the first."""
    for status in reversed(statuses):
        questions = status.previous_questions(questions)
    return questions


async def _read_stored(store: Store, key: TaskKey, after: int, limit: int) -> list[Stored]:
    return [event async for event in parse_events((await store.events(key, after, limit)).values())]


def _omits_questions(stored: Stored) -> bool:
    return isinstance(stored, Abridged) and stored.omits_questions
