"""The unfinished turns of a conversation, in the order in which they run."""

from contextlib import suppress
from typing import Final

from durabridge.contract import NotFound, Query, Task, TaskKey, WrongState
from durabridge.engine.task.applying import apply
from durabridge.engine.task.commands import Signal
from durabridge.engine.task.conversations import age_of, list_tasks
from durabridge.engine.task.header import UNFINISHED, Header, owner_of, read_header
from durabridge.engine.turns.records import LOOK_AGAIN
from durabridge.engine.upkeep.errands import ErrandHandler, Handled, Wake, try_to_wake
from durabridge.settings import Settings
from durabridge.stores import Row, Store

ALL: Final = 2**30


async def read_line(store: Store, turn: Task) -> list[Header]:
    tasks = await list_tasks(store, owner_of(turn.owner), Query(UNFINISHED, turn.conversation_id, limit=ALL))
    return sorted((it for it in tasks if it.task.turn_id), key=lambda it: (it.awaits_turn, age_of(it.task)))


async def signal(store: Store, key: TaskKey) -> Header | None:
    """Tell a turn that has not begun to check the line again. Return its header, or None if it has ended."""

    async def unless_begun(header: Header) -> Signal | None:
        return Signal(LOOK_AGAIN, b"null") if header.awaits_turn else None

    with suppress(NotFound, WrongState):
        header = (await apply(store, key, unless_begun)).header
        return None if header.task.status.state.is_terminal else header
    return None


class TurnHandler(ErrandHandler):
    """Wakes the turn that may now begin, and the one whose status names the turn that changed."""

    def __init__(self, store: Store, settings: Settings, wake: Wake) -> None:
        super().__init__(store, settings)
        self._wake = wake

    async def handle(self, row: Row) -> Handled:
        assert row.parent is not None
        if header := await read_header(self.store, row.parent):
            waiting = [it.task for it in await read_line(self.store, header.task) if it.awaits_turn]
            younger = [it for it in waiting if age_of(it) > age_of(header.task)]
            for key in dict.fromkeys(it.key for it in (*waiting[:1], *younger[:1])):
                if await signal(self.store, key):
                    await try_to_wake(self._wake, key)
        return Handled(row.header)
