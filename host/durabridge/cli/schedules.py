"""`durabridge schedules`."""

from collections.abc import Iterator
from typing import Final

from durabridge.cli.operating import on_store
from durabridge.cli.options import AsJson, StoreUrl
from durabridge.cli.plain import brief, say, say_json, stamp, table, when
from durabridge.engine.operating.schedules import ScheduleReport, read_schedules
from durabridge.stores import DEFAULT_URL, Store

UNATTENDED_SECONDS: Final = 5


def schedules(store: StoreUrl = DEFAULT_URL, as_json: AsJson = False) -> None:
    """List the schedules that workers have, with their last and next ticks."""

    async def read(opened: Store) -> tuple[list[ScheduleReport], float]:
        return await read_schedules(opened), opened.now()

    reports, now = on_store(store, read)
    if as_json:
        say_json(reports)
    elif reports:
        heading = ["NAME", "OWNER", "TASK", "CRON", "ZONE", "LAST TICK", "NEXT TICK"]
        say(table([heading, *(row for it in reports for row in _rows(it, now))]))
    else:
        say(["No worker has stored a schedule."])


def _rows(it: ScheduleReport, now: float) -> Iterator[list[str] | str]:
    last = f"{stamp(it.last.tick)} {it.last.outcome}" if it.last else "none"
    following = "none" if it.next_tick is None else when(it.next_tick, now)
    yield [it.name, brief(f"{it.tenant}/{it.actor}"), it.task, brief(it.cron), it.zone, last, following]
    if it.last_started:
        yield f"  Last task: {it.last_started.task}"
    if it.last_skipped:
        skipped = it.last_skipped
        yield f"  Last skipped: {stamp(skipped.tick)}, {skipped.outcome}. {brief(skipped.reason or '', 300)}"
    if it.error:
        yield f"  The next tick is being tried again. {brief(it.error, 300)}"
    if it.unattended_since is not None and now - it.unattended_since > UNATTENDED_SECONDS:
        yield f"  No worker has had it since {when(it.unattended_since, now)}. It may have left the code."
