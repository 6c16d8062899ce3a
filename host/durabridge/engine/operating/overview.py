"""The whole deployment at a glance: its tasks by state, and its queues, limits and schedules. It reads no task."""

import asyncio
from dataclasses import dataclass
from itertools import groupby

from durabridge.contract import AUTH_REQUIRED, State
from durabridge.engine.limits.limiter import TALLIES
from durabridge.engine.limits.line import Line
from durabridge.engine.limits.tally import Tally
from durabridge.engine.operating.census import MOST_COUNTED, DueWork, backlogs
from durabridge.engine.operating.schedules import ScheduleReport, read_schedules
from durabridge.engine.operating.survey import newest_listed, unless_damaged
from durabridge.engine.task.queues import TaskQueue
from durabridge.stores import Selection, Store


@dataclass(frozen=True, slots=True)
class QueueReport:
    """Work that is due, and that no worker has taken. Only tasks have a `name` and a `version`."""

    kind: str
    name: str | None
    version: str | None
    due: int
    oldest_seconds: float


@dataclass(frozen=True, slots=True)
class LimitReport:
    """Each of its `keys` may have `at_once` and `per_minute`. The counts are over all of them."""

    name: str
    at_once: int | None
    per_minute: int | None
    keys: int
    held: int
    started_in_minute: int
    waiting: int
    paused_until: float | None


@dataclass(frozen=True, slots=True)
class Overview:
    """Three counts stop at `most_counted`: a queue's length, a limit's line, and the keys of all limits together."""

    now: float
    states: dict[str, int]
    queues: list[QueueReport]
    limits: list[LimitReport]
    schedules: list[ScheduleReport]
    most_counted: int = MOST_COUNTED


async def read_overview(store: Store) -> Overview:
    states = {state.value: await store.admin.count(state) for state in State}
    states[State.INPUT_REQUIRED] += await store.admin.count(AUTH_REQUIRED)
    return Overview(store.now(), states, await _queues(store), await _limits(store), await read_schedules(store))


async def _queues(store: Store) -> list[QueueReport]:
    merged: dict[tuple[str, str | None, str | None], DueWork] = {}
    for queue, backlog in (await backlogs(store)).items():
        work = ("task", queue.name, queue.version) if isinstance(queue, TaskQueue) else (queue.kind, None, None)
        merged[work] = merged.get(work, DueWork()) + backlog
    return [QueueReport(*work, it.due, it.oldest_seconds) for work, it in merged.items()]


async def _limits(store: Store) -> list[LimitReport]:
    """Report the limits that are in use. The others have no rows."""
    listed = await newest_listed(store, Selection(TALLIES.kind), MOST_COUNTED)
    rows = await asyncio.gather(*(unless_damaged(store, it.key) for it in listed))
    tallies = sorted((Tally.model_validate_json(row.header) for row in rows if row), key=lambda it: it.rule.name)
    return [await _limit(store, list(same)) for _, same in groupby(tallies, lambda it: it.rule.name)]


async def _limit(store: Store, tallies: list[Tally]) -> LimitReport:
    now, rule = store.now(), tallies[0].rule
    waiting = 0
    for tally in tallies:
        tally.forget_the_past(now)
        if waiting < MOST_COUNTED:
            waiting += len(await Line(store, tally.rule.row, store.hints.wake).first(MOST_COUNTED - waiting))
    paused_until = max(it.paused_until for it in tallies)
    return LimitReport(
        name=rule.name,
        at_once=rule.at_once,
        per_minute=rule.per_minute,
        keys=len(tallies),
        held=sum(len(it.held) for it in tallies),
        started_in_minute=sum(count for it in tallies for _, count in it.starts),
        waiting=waiting,
        paused_until=paused_until if paused_until > now else None,
    )
