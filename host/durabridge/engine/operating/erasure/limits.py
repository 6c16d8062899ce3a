"""Removes erased tasks from the rows of limits, without waiting for a worker to come across them."""

from contextlib import suppress
from dataclasses import replace

from durabridge.contract import TaskKey
from durabridge.engine.limits.limit import name_in_line
from durabridge.engine.limits.limiter import TALLIES
from durabridge.engine.limits.line import task_of
from durabridge.engine.limits.tally import Tally
from durabridge.engine.operating.survey import all_keys
from durabridge.engine.task.queues import WAITERS
from durabridge.stores import Commit, Damaged, Selection, Store


async def forget_erased(store: Store, whole_tenant: str | None) -> None:
    """Drop erased tasks' places and permits. Their starts name nobody, and stay so that the rate still holds."""
    for key in await all_keys(store, Selection(WAITERS.kind)):
        with suppress(Damaged):
            row = await store.get(key) if await _is_gone(store, task_of(key)) else None
            if row:
                await store.remove(key, row.version)
    for key in await all_keys(store, Selection(TALLIES.kind)):
        with suppress(Damaged):
            while not await _forget_in(store, key, whole_tenant):
                pass


async def _forget_in(store: Store, key: str, whole_tenant: str | None) -> bool:
    """Return False after a conflict."""
    row, now = await store.get(key), store.now()
    if row is None:
        return True
    tally = Tally.model_validate_json(row.header)
    before = tally.encode()
    for permit, held in list(tally.held.items()):
        if await _is_gone(store, held.task):
            tally.give_back(permit, started_by=now)
    tally.aside = {task: it for task, it in tally.aside.items() if not await _is_gone(store, task)}
    if whole_tenant:
        tally.tails.pop(name_in_line(whole_tenant), None)
    if tally.encode() == before:
        return True
    commit = Commit(key, row.version + 1, tally.encode(), now, queue=TALLIES.name, due_at=now)
    return await store.commit(replace(commit, expected_lease=row.lease))


async def _is_gone(store: Store, task: TaskKey) -> bool:
    try:
        return await store.get(task) is None
    except Damaged:
        return False
