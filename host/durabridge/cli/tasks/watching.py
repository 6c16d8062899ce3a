"""Follows a task until it ends."""

import asyncio
from dataclasses import asdict
from typing import Final

import typer

from durabridge.cli.plain import say, say_json, table
from durabridge.cli.tasks.page import LAST, timeline_row, traceback_lines, waiting
from durabridge.contract import State, Status, TaskKey, Unavailable
from durabridge.engine.operating.inspection import (
    TaskSummary,
    moment_of,
    read_events,
    read_redaction,
    read_trouble,
    read_waits,
)
from durabridge.engine.task.header import Header, require_header
from durabridge.stores import Store

POLL_SECONDS: Final = 0.2
OVERDUE_SECONDS: Final = 2
"""A task that is due for less than this is simply on its way to a worker."""


class EventPrinter:
    def __init__(self, store: Store, key: TaskKey, store_option: str, *, as_json: bool, values: bool) -> None:
        self._store = store
        self._key = key
        self._store_option = store_option
        self._as_json = as_json
        self._values = values
        self._cursor: int | None = None
        self._status: Status | None = None
        self._explained: tuple[int, bool, int] | None = None

    async def to_the_end(self) -> None:
        was_away = False
        while True:
            try:
                if await self._look():
                    return
                was_away = False
            except Unavailable:
                if not was_away:
                    typer.echo("The store is unavailable. Waiting for it.", err=True)
                was_away = True
            await asyncio.sleep(POLL_SECONDS)

    async def _look(self) -> bool:
        header = await require_header(self._store, self._key)
        if self._cursor is None and header.task.lineage and not self._as_json:
            say([f"A child of task {header.task.lineage[-1]}."])
        after = header.task.revision - LAST if self._cursor is None else self._cursor
        redaction = None
        async for event in read_events(self._store, header.task, after):
            redaction = redaction or await read_redaction(self._store, self._key)
            moment = moment_of(event, self._status, redaction, values=self._values)
            if self._as_json:
                say_json(asdict(moment), indent=None)
            else:
                say(table([timeline_row(moment)]))
            self._cursor = event.id
            self._status = event.body if isinstance(event.body, Status) else self._status
        overdue = -1 if header.due_at is None else self._store.now() - header.due_at
        is_at_rest = header.lease is None and overdue < 0
        # A child that becomes blocked changes nothing in its parent.
        blocked = await self._store.admin.count(State.BLOCKED) if header.children else 0
        stage = header.version, is_at_rest, blocked
        if (is_at_rest or overdue > OVERDUE_SECONDS) and self._explained != stage:
            await self._explain(header)
            self._explained = stage
        return header.task.status.state.is_terminal

    async def _explain(self, header: Header) -> None:
        problem, failure = await read_trouble(self._store, header)
        waits = [] if header.task.status.state.is_terminal else await read_waits(self._store, header)
        if not (waits or failure):
            return None
        redaction = await read_redaction(self._store, self._key)
        waits = redaction.of(waits)
        problem, failure = (text and redaction.scrub(text) for text in (problem, failure))
        if self._as_json:
            return say_json({"waits": waits, "problem": problem, "failure": failure}, indent=None)
        lines = waiting(waits, TaskSummary.of(header), self._store.now(), self._store_option)
        return say([*(["Waits for", *lines] if waits else ()), *traceback_lines(problem or failure)])
