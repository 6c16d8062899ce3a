"""`tasks approvals`, and the part of `tasks show` on approvals."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Final

import typer

from durabridge.cli.operating import By, Reason, on_store, operator_on
from durabridge.cli.options import StoreUrl, duration
from durabridge.cli.plain import brief, say, say_json, stamp
from durabridge.engine.operating import spreadsheet
from durabridge.engine.operating.approvals import export_approvals
from durabridge.engine.operating.inspection import ApprovalReport
from durabridge.stores import DEFAULT_URL, Store

_WHEN: Final = "A date or time, such as 2027-03-01 (UTC unless it has an offset), or how long ago, such as 30d."


def approvals(
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"Asked then or later. {_WHEN}")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Asked before then.")] = None,
    by: By = None,
    reason: Reason = "",
    store: StoreUrl = DEFAULT_URL,
    as_json: Annotated[bool, typer.Option("--json", help="Print one object a line. Times are Unix seconds.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet. Times are in UTC.")] = False,
) -> None:
    """Export every approval: who asked, what was shown, who decided, when and why."""
    if as_json and as_csv:
        raise typer.BadParameter("Choose --json or --csv, not both.")
    if tenant == "":
        raise typer.BadParameter("--tenant is empty. Leave it out for all tenants.")

    async def read_period(opened: Store) -> list[float | None]:
        return [_moment(it, opened.now()) for it in (since, until)]

    async def export(opened: Store) -> None:
        found = export_approvals(opened, tenant=tenant, since=start, until=end)
        if as_csv:
            async for line in spreadsheet.as_csv(found):
                typer.echo(line, nl=False)
            return
        async for it in found:
            if as_json:
                say_json(it, indent=None)
            else:
                say([f"Task {it.task} ({it.task_name}) of {brief(it.tenant)}", *approval_lines(it, whole=True)])

    start, end = on_store(store, read_period)
    on_store(store, lambda opened: operator_on(opened, by).record_export(reason, tenant, start, end), writes=True)
    on_store(store, export)


def approval_lines(it: ApprovalReport, *, whole: bool) -> Iterator[str]:
    def shown(text: str) -> str:
        return text if whole else brief(text, 300)

    def at(time: float | None) -> str:
        return "" if time is None else f" at {stamp(time)}"

    yield f"  {shown(it.id)}: {shown(it.prompt or '')}"
    if it.details:
        yield f"    Details: {shown(json.dumps(it.details, ensure_ascii=False))}"
    deciders = f", for {shown(' or '.join(it.approvers))} to decide" if it.approvers else ""
    yield f"    Asked by {shown(it.requester)}{at(it.asked_at)}{deciders}"
    if it.child or it.inherited_from:
        yield f"    In the {'child' if it.child else 'earlier'} task {it.child or it.inherited_from}"
    if it.outcome != "unknown":
        by = f" by {shown(it.by)}" if it.by else ""
        reason = f": {shown(it.reason)}" if it.reason else ""
        yield f"    {it.outcome.capitalize()}{by}{at(it.closed_at)}{reason}"
    if it.unknown:
        yield f"    Not known: {', '.join(it.unknown)}"


def _moment(text: str | None, now: float) -> float | None:
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    except ValueError:
        pass
    try:
        return now - duration(text)
    except typer.BadParameter:
        raise typer.BadParameter(f"{text!r} is not a time. {_WHEN}") from None
