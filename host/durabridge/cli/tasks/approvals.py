"""`tasks approvals`, and the part of `tasks show` on approvals."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, fields
from datetime import UTC, datetime
from typing import Annotated, Any, Final

import typer

from durabridge.cli.operating import on_store
from durabridge.cli.options import StoreUrl, duration
from durabridge.cli.plain import brief, say, say_json, stamp
from durabridge.engine.operating.approvals import export_approvals
from durabridge.engine.operating.inspection import ApprovalReport
from durabridge.logs import inert
from durabridge.stores import DEFAULT_URL, Store

_TIMES: Final = ("asked_at", "expires_at", "closed_at")
_PLAIN_START: Final = re.compile(r"[^\W\d_]|[{\[]|(?=[0-9a-f]{34}$).*[a-df]|$")  # a letter, JSON or a task's id
_READ_AS_VALUE: Final = re.compile(r"(?i)(true|false)\s*$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*\W*\d")
_BEFORE_FORMULA: Final = re.compile(r'(?<=[;\t\n])(?=[\s"]*[-+=@])')  # where a spreadsheet set to ";" starts a cell

_WHEN: Final = "A date or time, such as 2027-03-01 (UTC unless it has an offset), or how long ago, such as 30d."


def approvals(
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"Asked then or later. {_WHEN}")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Asked before then.")] = None,
    store: StoreUrl = DEFAULT_URL,
    as_json: Annotated[bool, typer.Option("--json", help="Print one object a line. Times are Unix seconds.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet. Times are in UTC.")] = False,
) -> None:
    """Export every approval: who asked, what was shown, who decided, when and why."""
    if as_json and as_csv:
        raise typer.BadParameter("Choose --json or --csv, not both.")
    if tenant == "":
        raise typer.BadParameter("--tenant is empty. Leave it out for all tenants.")

    async def export(opened: Store) -> None:
        start, end = (_moment(it, opened.now()) for it in (since, until))
        if as_csv:  # without the mark, Excel does not take the file for UTF-8
            typer.echo("\N{BYTE ORDER MARK}".encode() + _csv_line(it.name for it in fields(ApprovalReport)), nl=False)
        async for it in export_approvals(opened, tenant=tenant, since=start, until=end):
            if as_csv:
                typer.echo(_csv_line(_cell(name, value) for name, value in asdict(it).items()), nl=False)
            elif as_json:
                say_json(it, indent=None)
            else:
                say([f"Task {it.task} ({it.task_name}) of {brief(it.tenant)}", *approval_lines(it, whole=True)])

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
        by, reason = f" by {shown(it.by)}" if it.by else "", f": {shown(it.reason)}" if it.reason else ""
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


def _csv_line(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue().encode()


def _cell(name: str, value: Any) -> str:
    if value is None or value == ():
        return ""
    if name in _TIMES:
        return stamp(value)
    return _as_text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _as_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running it as a formula, or reading it as a number or a date."""
    text = _BEFORE_FORMULA.sub("'", "\n".join(map(inert, text.split("\n"))))
    return text if _PLAIN_START.match(text) and not _READ_AS_VALUE.match(text) else f"'{text}"
