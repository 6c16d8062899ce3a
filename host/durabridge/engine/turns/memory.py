"""Reads a task's earlier turns, for `ctx.earlier`, `ctx.history` and `ctx.read`. Every run finds the same.

Turns are listed once in a run, newest first. A conversational task lists only as far back as it reads.
"""

import asyncio
import heapq
from collections.abc import Iterable
from functools import partial
from typing import Final

from durabridge.contract import REPLY, Message, Query
from durabridge.engine.errors import OverLimit
from durabridge.engine.runs.ledger import Ledger
from durabridge.engine.task.conversations import ENDED, PAGE, Earlier, Position, earlier_turns, list_tasks, named_turns
from durabridge.engine.task.header import owner_of
from durabridge.engine.task.records import CallRecord, Input
from durabridge.engine.turns.records import BEGINNING, Beginning
from durabridge.settings import Settings

SMALLEST_PAGE: Final = 8
READS_AT_ONCE: Final = 50


def _place(turn: Earlier) -> Position:
    """Give a turn's sort key. A turn that was unfinished has since moved in the listing, so it goes by age."""
    return turn.position if turn.has_ended else turn.age


class TurnMemory:
    def __init__(self, ledger: Ledger, input: Input, settings: Settings) -> None:
        self._ledger = ledger
        self._store = ledger.store
        self._task = ledger.header.task
        self._input = input
        self._settings = settings
        self._turns: list[Earlier] = []
        self._beginning: Beginning | None = None
        self._rest: Position | None = None  # where the listing continues, if there are more turns
        self._skipped = {ledger.header.retry_of}
        self._last_with_file = 0
        self._lock = asyncio.Lock()

    async def results(self, name: str, start: int, count: int) -> list[str | None]:
        """Read a step's result in up to `count` turns, starting `start` turns back. Empty if there are no more."""
        turns = await self._slice(start, min(count, READS_AT_ONCE))
        return await asyncio.gather(*(self._result(turn, name) for turn in turns))

    async def history(self) -> list[Message]:
        turns: list[Earlier] = []
        while more := await self._slice(len(turns), PAGE):
            turns += more
        in_order = [it for it in reversed(turns) if it.has_run_in_turn]
        others = sorted((it for it in turns if not it.has_run_in_turn), key=lambda it: it.age)
        messages: list[Message] = []
        for turn in heapq.merge(in_order, others, key=lambda it: it.age):
            content = await self._ledger.content(turn.key, turn.revision)
            messages += content.messages
            parts = tuple(part for artifact in content.artifacts for part in artifact.parts)
            if parts:
                messages.append(Message(f"{turn.key}-{REPLY}", "agent", parts))
        return messages

    async def file(self, id: str, offset: int | None) -> bytes | None:
        """Find a file in this turn or an earlier one, looking first near the last find: files are read in order."""
        data = await self._ledger.file(self._task.key, id, offset)
        searched = 0
        while data is None and searched < await self._list_beyond(searched):
            places = range(searched, len(self._turns))
            searched = places.stop
            for place in sorted(places, key=lambda it: abs(it - self._last_with_file)):
                data = await self._ledger.file(self._turns[place].key, id, offset)
                if data is not None:
                    self._last_with_file = place
                    break
        return data

    async def _slice(self, start: int, count: int) -> list[Earlier]:
        most = self._settings.max_history_turns
        listed = await self._list_beyond(start + count - 1)
        if most <= start < listed:
            problem = self._settings.over("max_history_turns", "The number of turns to remember")
            raise OverLimit(f"{problem} Begin a new conversation.")
        return self._turns[start : min(start + count, most)]

    async def _result(self, turn: Earlier, name: str) -> str | None:
        if not (turn.has_ended and turn.name == self._task.manifest.name):
            return None
        records = await self._ledger.patiently(partial(self._store.records, turn.key, "calls", name))
        return CallRecord.model_validate_json(records[name]).value if records else None

    async def _list_beyond(self, count: int) -> int:
        """List more than `count` turns, if there are that many, and return the number listed."""
        async with self._lock:
            if self._beginning is None:
                await self._ledger.patiently(self._list_newest)
            while self._rest and len(self._turns) <= count:
                await self._ledger.patiently(self._list_more)
            return len(self._turns)

    async def _list_newest(self) -> None:
        if not self._task.turn_id:
            turns = await earlier_turns(self._store, self._task, self._input, self._settings.max_history_turns)
            self._beginning = Beginning()
            self._add(reversed(turns))
            return
        stored = await self._store.records(self._task.key, "about", BEGINNING)
        beginning = Beginning.model_validate_json(stored.get(BEGINNING, b"{}"))
        turns = await named_turns(self._store, dict(beginning.earlier))
        self._beginning, self._rest = beginning, beginning.ended_before
        self._add(sorted(filter(self._came_before, turns), key=_place, reverse=True))
        self._skipped.update(it.key for it in turns)

    async def _list_more(self) -> None:
        size = min(max(SMALLEST_PAGE, len(self._turns)), PAGE)
        query = Query(ENDED, self._task.conversation_id, before=self._rest, limit=size)
        turns = [Earlier.of(it) for it in await list_tasks(self._store, owner_of(self._task.owner), query)]
        self._rest = turns[-1].position if len(turns) == size else None
        self._add(filter(self._came_before, turns))

    def _came_before(self, turn: Earlier) -> bool:
        """Whether this turn came before ours. One that waited behind ours did not, even if it was canceled first."""
        assert self._beginning is not None
        if not turn.is_conversational:
            return True
        return turn.has_ended and (turn.has_run_in_turn or turn.age[0] < self._beginning.admitted_at)

    def _add(self, newest_first: Iterable[Earlier]) -> None:
        """Add turns to the list. A retry replaces the task that it retried, since it has all that was kept of it."""
        for turn in newest_first:
            if turn.key not in self._skipped:
                self._turns.append(turn)
            if turn.has_ended:
                self._skipped.add(turn.retry_of)
