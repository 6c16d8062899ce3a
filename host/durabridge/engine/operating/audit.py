"""The audit log: each change that an operator makes, and each time that one looks at a task's values.

An entry is a row of its own, so that looking changes nothing in a task, and the entry outlives the task's retention.
It is stored before the act, and its outcome is added afterwards. A crash in between leaves an entry with no outcome,
but never an act with no entry.

The row has its task's owner, and a key that starts with the task's id. That is how erasure finds it.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from typing import Final, Literal, TypeAlias

from durabridge.contract import Page, RequestError, TaskKey, Unavailable
from durabridge.engine.operating.survey import Position, newest_listed, unless_damaged
from durabridge.engine.task.records import Record
from durabridge.stores import Commit, Kind, Origin, Owner, Selection, Store

KIND: Final[Kind] = "audit"

AuditedAct: TypeAlias = Literal["values", "export", "cancel", "resume", "done", "failed", "retry", "prune", "erase"]
Via: TypeAlias = Literal["api", "command"]


class AuditEntry(Record, frozen=True):
    """`detail` is what the act was given, such as an action's name. It never holds one of the task's values."""

    at: float
    by: str
    via: Via
    what: AuditedAct
    task: TaskKey | None = None
    detail: str = ""
    reason: str = ""
    outcome: Literal["done", "refused", "unknown"] = "unknown"


@asynccontextmanager
async def recording(store: Store, entry: AuditEntry, owner: Owner) -> AsyncIterator[None]:
    """Store the entry, run the block, and then store its outcome."""
    key = f"{entry.task or ''}-{secrets.token_hex(8)}"
    await store.create(Commit(key, 1, entry.encode(), entry.at), Origin(KIND, owner))

    async def conclude(outcome: str) -> None:
        with suppress(Unavailable):
            await store.commit(Commit(key, 2, entry.model_copy(update={"outcome": outcome}).encode(), entry.at))

    try:
        yield
    except RequestError as error:
        if not isinstance(error, Unavailable):  # then the change may or may not have been stored
            await conclude("refused")
        raise
    await conclude("done")


async def read(store: Store, task: str, limit: int, before: Position | None) -> Page[AuditEntry]:
    """List entries, newest first. `task` is a whole or short id, even of a removed task, or is empty for all."""
    end = task.strip().lower()
    listed = await newest_listed(store, Selection(KIND), limit + 1, before, lambda key: _task_of(key).endswith(end))
    rows = await asyncio.gather(*(unless_damaged(store, it.key) for it in listed[:limit]))
    entries = [AuditEntry.model_validate_json(row.header) for row in rows if row]
    return Page(tuple(entries), listed[limit - 1] if len(listed) > limit else None)


async def keys_of(store: Store, tasks: Collection[TaskKey]) -> list[str]:
    return [it.key async for batch in store.admin.scan(Selection(KIND)) for it in batch if _task_of(it.key) in tasks]


def _task_of(key: str) -> str:
    return key.partition("-")[0]
