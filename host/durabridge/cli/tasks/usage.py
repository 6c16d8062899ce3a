"""`tasks usage`, and the part of `tasks show` on usage."""

from collections.abc import Iterator
from typing import Annotated

import typer

from durabridge.cli.operating import on_store
from durabridge.cli.options import AsJson, StoreUrl
from durabridge.cli.plain import say, say_json, table
from durabridge.engine.budgets.amounts import in_words
from durabridge.engine.budgets.reports import UsageReport, tenant_usage
from durabridge.stores import DEFAULT_URL


def usage(
    tenant: Annotated[str, typer.Argument(metavar="TENANT", help="The tenant's id.")],
    past: Annotated[bool, typer.Option("--all", help="Add the periods that have ended.")] = False,
    store: StoreUrl = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Say what a tenant has used in this day, week and month (UTC)."""
    periods = on_store(store, lambda opened: tenant_usage(opened, tenant, with_past=past))
    if as_json:
        return say_json(periods)
    return say(table([[it.per, it.label, in_words(it.used) or "nothing"] for it in periods]))


def usage_lines(report: UsageReport, key: str) -> Iterator[str]:
    if report.total:
        own = (
            "" if report.own == report.total else f" with its children, and {in_words(report.own) or 'nothing'} itself"
        )
        yield f"  Used {in_words(report.total)}{own}"
    for it in report.budgets:
        whose = f"The tenant's budget for {it.period}" if it.period else f"The budget of task {it.holder}"
        extra = f", and {in_words(it.extra)} more by approval" if it.extra else ""
        reserved = f"; {in_words(it.reserved)} reserved" if it.reserved else ""
        used = in_words({unit: amount for unit, amount in it.used.items() if unit in it.most}) or "nothing"
        yield f"  {'Its budget' if it.holder == key else whose}: {in_words(it.most)}{extra}; {used} used{reserved}"
