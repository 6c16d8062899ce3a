"""The unfinished turns of a conversation, in the order in which they run."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

from durabridge.contract import NotFound, Query, Task, TaskKey, Unavailable, WrongState
from durabridge.engine.task.applying import apply
from durabridge.engine.task.commands import Signal
from durabridge.engine.task.conversations import age_of, list_tasks
from durabridge.engine.task.header import UNFINISHED, Header, owner_of, read_header
from durabridge.engine.turns.records import LOOK_AGAIN
from durabridge.engine.upkeep.errands import Attended
from durabridge.settings import Settings
from durabridge.stores import Queue, Row, Store

ALL: Final = 2**30


async def read_line(store: Store, turn: Task) -> list[Header]:
    tasks = await list_tasks(store, owner_of(turn.owner), Query(UNFINISHED, turn.conversation_id, limit=ALL))
    return sorted((it for it in tasks if it.task.turn_id), key=lambda it: (it.awaits_turn, age_of(it.task)))


async def signal(store: Store, key: TaskKey) -> Header | None:
    """Have a turn look at the line again, unless it has begun. Gives it as it is then, or None if it has ended."""

    async def unless_begun(header: Header) -> Signal | None:
        return Signal(LOOK_AGAIN, b"null") if header.awaits_turn else None

    with suppress(NotFound, WrongState):
        header = (await apply(store, key, unless_begun)).header
        return None if header.task.status.state.is_terminal else header
    return None


class Usher:
    """An `Attendant`. It passes a turn's news on to the turn that may now begin, and to those whose status names it."""

    at_once_in_a_queue = 128

    def __init__(self, store: Store, settings: Settings, wake: Callable[[TaskKey], Awaitable[object]]) -> None:
        self.lease_seconds = settings.lease_seconds
        self._store = store
        self._wake = wake

    def takes(self, queue: Queue) -> bool:
        return True

    async def attend(self, row: Row) -> Attended:
        assert row.parent is not None
        if header := await read_header(self._store, row.parent):
            waiting = [it.task for it in await read_line(self._store, header.task) if it.awaits_turn]
            younger = [it for it in waiting if age_of(it) > age_of(header.task)]
            for key in dict.fromkeys(it.key for it in (*waiting[:1], *younger[:1])):
                if await signal(self._store, key):
                    with suppress(Unavailable):
                        await self._wake(key)
        return Attended(row.header)
