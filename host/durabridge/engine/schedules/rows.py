"""What is stored of a schedule. Its arguments are not stored: they come from the worker's code."""

import hashlib
import json
from typing import Final, Literal, TypeAlias

from durabridge.contract import TaskKey, Tick
from durabridge.engine.task.header import partition_of
from durabridge.engine.task.records import Record
from durabridge.stores import GuardRow, Owner, Row, Store

KIND: Final = "schedule"

TickOutcome: TypeAlias = Literal["started", "refused", "overlapped", "missed"]


class TickResult(Record, frozen=True):
    """What became of a tick. It has a `task` if it was started, and otherwise a `reason`."""

    tick: float
    outcome: TickOutcome
    task: TaskKey | None = None
    reason: str | None = None


class ScheduleState(Record, frozen=True):
    """The header of a schedule's row. `digest` identifies the declaration in force, and `replaced` earlier ones.

    Every tick before `since` has been decided. A `chosen` tick has yet to be admitted, and `error` says why if a try
    has failed. `as_of` is when `next_tick` was worked out.
    """

    tenant: str
    actor: str
    name: str
    task: str
    cron: str
    zone: str
    catch_up: float
    digest: str
    since: float
    as_of: float
    replaced: tuple[str, ...] = ()
    next_tick: float | None = None
    chosen: float | None = None
    error: str | None = None
    last: TickResult | None = None
    last_started: TickResult | None = None
    last_skipped: TickResult | None = None

    @classmethod
    def of(cls, row: Row) -> "ScheduleState":
        return cls.model_validate_json(row.header)

    @property
    def due_at(self) -> float | None:
        return self.next_tick if self.chosen is None else self.chosen

    def but(self, **fields: object) -> "ScheduleState":
        return self.model_copy(update=fields)


def schedule_key(owner: Owner, name: str) -> str:
    """Make a schedule's key. It also names its queue, so a worker can skip the schedules that it lacks."""
    return partition_of(owner) + hashlib.sha256(json.dumps([KIND, owner, name]).encode()).hexdigest()[:32]


async def admitting(store: Store, owner: Owner, tick: Tick) -> GuardRow | None:
    """Return a guard on the schedule's row while this tick may be admitted again, and otherwise None."""
    row = await store.get(schedule_key(owner, tick.schedule))
    return GuardRow(row.key, row.version) if row and ScheduleState.of(row).chosen == tick.at else None
