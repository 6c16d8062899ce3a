"""Tasks and events as they leave the engine. It shares large headers within itself, but a reader gets its own."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Final

from pydantic import TypeAdapter

from durabridge.contract import Event, State, Task, TaskKey
from durabridge.engine.task.abridged import Abridged, to_abridged
from durabridge.engine.task.header import Header, read_task_row, to_event
from durabridge.stores import Row, Store

SLICE_BYTES: Final = 1_000_000
"""About as much JSON as is parsed between two turns of the event loop."""
EVENT_BYTES: Final = 2000
"""What an event costs beside its own length."""

_HEADER: Final = TypeAdapter(Header)
_EVENT: Final = TypeAdapter(Event)
_PARSER: Final = ThreadPoolExecutor(1, "durabridge-parser")  # each further thread would compete with the event loop


def to_task(row: Row) -> Task:
    """Make a reader's copy of the task, adding `cancel_requested` and `wakes_at` from the rest of the row."""
    header = _HEADER.validate_json(row.header)
    wakes_at = row.due_at if _waits_only_for_the_clock(header) and row.due_at != header.deadline else None
    if wakes_at is None and not header.cancel_requested:
        return header.task
    return replace(header.task, cancel_requested=header.cancel_requested, wakes_at=wakes_at)


def _waits_only_for_the_clock(header: Header) -> bool:
    """Whether the task's due time is a real wake-up, and not that of a timeout, a lease or a poll."""
    status = header.task.status
    if status.state != State.SLEEPING or header.lease or header.is_polling:
        return False
    waits_for_budget = header.spending is not None and header.spending.waiting_since is not None
    return not (status.questions or header.awaited_signals or header.children or waits_for_budget)


async def read_task(store: Store, key: TaskKey) -> Task | None:
    row = await read_task_row(store, key)
    return row and to_task(row)


async def parse_events(stored: Iterable[bytes]) -> AsyncIterator[Event | Abridged]:
    """Parse events without holding up the event loop, however many and however large they are."""
    cost = 0
    for data in stored:
        if abridged := to_abridged(data):
            yield abridged
        elif len(data) > SLICE_BYTES:
            yield await asyncio.get_running_loop().run_in_executor(_PARSER, _parse_large, data)
        else:
            yield to_event(data)
        cost += len(data) + EVENT_BYTES
        if cost > SLICE_BYTES:
            cost = 0
            await asyncio.sleep(0)


def _parse_large(data: bytes) -> Event:
    """Parse in a thread. The hook calls Python code, without which the parser would hold the GIL throughout."""
    return _EVENT.validate_python(json.loads(data, object_hook=lambda fields: fields))
