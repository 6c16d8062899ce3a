"""Takes back the permits of dead workers, and those that were set aside for a task that has not come."""

import asyncio

from durabridge.contract import TaskKey
from durabridge.engine.limits.line import Line, waits_for_later
from durabridge.engine.limits.tally import Aside, Held, Tally
from durabridge.engine.task.header import Header, read_header
from durabridge.engine.upkeep.clock_watch import ClockWatch
from durabridge.stores import Damaged, Store


async def audit(tally: Tally, store: Store, line: Line, clock: ClockWatch, lease_seconds: float) -> None:
    late = {task: it for task, it in tally.aside.items() if clock.has_run_out(it.since + lease_seconds)}
    # The worker that set a permit aside may have died before it signalled the task, so signal it again.
    await asyncio.gather(*(line.call(task, it.ticket, tally.rule) for task, it in late.items() if it.ticket))
    tasks = list({*tally.aside, *(it.task for it in tally.held.values())})
    read = await asyncio.gather(*(_read(store, task) for task in tasks))
    headers = dict(zip(tasks, read, strict=True))
    now = store.now()
    for permit, held in list(tally.held.items()):
        if _is_dead(held, headers[held.task], clock, now, lease_seconds):
            tally.give_back(permit, started_by=now)
    for task, aside in list(tally.aside.items()):
        header = headers[task]
        if header is None or header.task.status.state.is_terminal:
            del tally.aside[task]
        elif task in late:
            aside.ticket = 0
            if not _is_kept(aside, header, tally, now - lease_seconds):
                del tally.aside[task]


async def _read(store: Store, task: TaskKey) -> Header | None:
    try:
        return await read_header(store, task)
    except Damaged:  # one damaged task must not stop the limit
        return None


def _is_dead(held: Held, header: Header | None, clock: ClockWatch, now: float, lease_seconds: float) -> bool:
    """Whether a permit's run is gone. An expired lease gets time to be renewed, since an outage expires all."""
    if header is None or header.lease != held.lease:
        return True
    if header.due_at is None or not clock.has_run_out(header.due_at):
        held.overdue = None
    elif held.overdue is None or held.overdue < header.due_at:
        held.overdue = now
    return held.overdue is not None and held.overdue + lease_seconds <= now


def _is_kept(aside: Aside, header: Header, tally: Tally, long_ago: float) -> bool:
    """Whether to go on holding a permit for a task that is late: it must be running, or await a later limit."""
    has_no_worker = header.due_at is not None and header.due_at <= long_ago
    return not has_no_worker and (header.lease == aside.lease or waits_for_later(header, tally.rule))
