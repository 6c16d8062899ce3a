"""`durabridge tasks audit`."""

from typing import Annotated

import typer

from durabridge.cli.operating import on_store
from durabridge.cli.options import AsJson, StoreUrl
from durabridge.cli.plain import brief, say, say_json, stamp, table
from durabridge.engine.operating.audit import AuditEntry, read
from durabridge.stores import DEFAULT_URL


def audit(
    id: Annotated[str, typer.Argument(metavar="[ID]", help="Only the entries of this task.", show_default=False)] = "",
    limit: Annotated[int, typer.Option(min=1, help="The most entries to list.")] = 50,
    store: StoreUrl = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """List each change that an operator has made, and each look at values, newest first."""
    found = on_store(store, lambda opened: read(opened, id, limit, None))
    if as_json:
        say_json(found.items)
    elif found.items:
        say(table([["WHEN", "WHO", "VIA", "WHAT", "OUTCOME", "TASK", "REASON"], *map(_row, found.items)]))
    else:
        say(["The audit log has no such entry."])
    if found.next:
        typer.echo(f"These are the newest {limit:,}. Raise --limit for more.", err=True)


def _row(it: AuditEntry) -> list[str]:
    what = brief(f"{it.what} {it.detail}")
    return [stamp(it.at), brief(it.by), it.via, what, it.outcome, it.task or "", brief(it.reason, 300)]
