"""What an operator sees of the schedules."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from durabridge.engine.operating.survey import all_keys
from durabridge.engine.schedules.rows import KIND, ScheduleState, TickResult
from durabridge.stores import Finding, Selection, Store


@dataclass(frozen=True, slots=True)
class ScheduleReport:
    """`unattended_since` is set while it is due and no worker has taken it. `error` is why a tick is tried again."""

    id: str
    name: str
    tenant: str
    actor: str
    task: str
    cron: str
    zone: str
    next_tick: float | None
    last: TickResult | None
    last_started: TickResult | None
    last_skipped: TickResult | None
    error: str | None
    unattended_since: float | None


async def read_schedules(store: Store) -> list[ScheduleReport]:
    keys = await all_keys(store, Selection(KIND))
    reports = []
    for row in filter(None, [await store.get(key) for key in keys]):
        it = ScheduleState.of(row)
        is_due = row.due_at is not None and row.due_at <= store.now()
        reports.append(
            ScheduleReport(
                id=row.key,
                name=it.name,
                tenant=it.tenant,
                actor=it.actor,
                task=it.task,
                cron=it.cron,
                zone=it.zone,
                next_tick=it.due_at,
                last=it.last,
                last_started=it.last_started,
                last_skipped=it.last_skipped,
                error=it.error,
                unattended_since=row.due_at if is_due else None,
            )
        )
    return sorted(reports, key=lambda it: (it.name, it.tenant, it.actor))


def examine(reports: list[ScheduleReport], declared: Collection[str] | None, due_before: float) -> Iterator[Finding]:
    """`declared` has the ids of the app's schedules, if the app is known. Only those can be overdue."""
    for it in reports:
        which = f"The schedule {it.name!r} of {it.tenant}/{it.actor}"
        is_unattended = it.unattended_since is not None and it.unattended_since < due_before
        if declared is not None and it.id not in declared:
            yield Finding("ok", "schedules", f"{which} is not in this app. It ticks only while a worker has it.")
        elif is_unattended and declared is None:
            yield Finding("warning", "schedules", f"{which} has no worker. That is right if it has left the code.")
        elif is_unattended:
            yield Finding("fault", "schedules", f"{which} is due, and no worker that has it is running.")
        elif it.error:
            yield Finding("warning", "schedules", f"{which} is trying a tick again. {it.error}")
        elif it.last and it.last.reason:
            yield Finding("warning", "schedules", f"{which} skipped its last tick. {it.last.reason}")
