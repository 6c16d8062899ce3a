"""Changes a task from outside its run: for a client, the app or an operator."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeAlias

from durabridge import telemetry
from durabridge.contract import NotFound, TaskKey
from durabridge.engine.task.commands import Command
from durabridge.engine.task.header import Header, read_header, to_commit
from durabridge.engine.task.lifecycle import decide
from durabridge.stores import Store

Choose: TypeAlias = Callable[[Header], Awaitable[Command | None]]


class Applied(NamedTuple):
    header: Header
    changed: bool


async def apply(store: Store, key: TaskKey, command: Command | Choose) -> Applied:
    """Commit a command, or the one that a function chooses from the header. After a conflict it chooses again."""
    while header := await read_header(store, key):
        chosen = await command(header) if callable(command) else command
        change = decide(header, chosen, store.now()) if chosen else None
        if change is None:
            return Applied(header, False)
        if await store.commit(to_commit(change, header)):
            if not header.task.status.state.is_terminal:
                telemetry.note_change(change.header.task)
            return Applied(change.header, True)
    raise NotFound
