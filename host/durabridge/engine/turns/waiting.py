"""A run's side of the line: before a turn's function is first called, the turn begins or parks."""

from dataclasses import replace
from functools import partial
from typing import Final

from durabridge.engine.runs.outcomes import Outcome
from durabridge.engine.runs.run import Run
from durabridge.engine.task.commands import Park
from durabridge.engine.task.conversations import note_past
from durabridge.engine.task.header import Change, Header, owner_of, to_commit
from durabridge.engine.turns.line import ALL, read_line, signal
from durabridge.engine.turns.records import BEGINNING, LOOK_AGAIN, Beginning, standing
from durabridge.stores import Records, Store

WAITING_TEXT: Final = "Waiting for task {key}, an earlier turn of this conversation, which {standing}."


async def take_turn(run: Run) -> Outcome | None:
    """Begin the turn and return None, or return how the run must end if the turn may not begin yet."""
    ledger = run.ledger
    while ledger.header.awaits_turn:
        header = ledger.header
        if imposed := run.imposed():
            return None if header.retry_of else imposed  # a retry may have inherited actions to undo
        ahead = await ledger.patiently(partial(_turn_ahead, ledger.store, header))
        if ahead:
            run.draft.report(WAITING_TEXT.format(key=ahead.task.key, standing=standing(ahead.task)))
            return Outcome(Park(header.mail, signals=(LOOK_AGAIN,)))
        await ledger.patiently(partial(try_to_begin, ledger.store, header))
        await ledger.refresh()
    if ledger.header.task.status.text:
        run.draft.report("")
    return None


async def _turn_ahead(store: Store, header: Header) -> Header | None:
    line = await read_line(store, header.task)
    place = next((index for index, it in enumerate(line) if it.task.key == header.task.key), 0)
    if place:
        return line[place - 1]
    for other in line[1:]:
        as_signalled = await signal(store, other.task.key) if other.lease else None
        if as_signalled and not as_signalled.awaits_turn:
            return as_signalled
    return None


async def try_to_begin(store: Store, header: Header) -> None:
    """Mark the turn as begun, unless the task has changed since `header` was read."""
    task = header.task
    past = await note_past(store, owner_of(task.owner), task.conversation_id, ALL)
    records: Records = {}
    if not (header.retry_of and await store.records(task.key, "about", BEGINNING)):
        beginning = Beginning(earlier=past.earlier, ended_before=past.ended_before, admitted_at=task.created_at)
        records = {("about", BEGINNING): beginning.encode()}
    dated = replace(task, updated_at=past.date_of_next_turn(store.now()))
    begun = replace(header, task=dated, version=header.version + 1, awaits_turn=False)
    await store.commit(to_commit(Change(begun, records=records), header))
