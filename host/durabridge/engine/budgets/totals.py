"""The parts of the lifecycle that keep a task's budgets and usage in its header."""

from dataclasses import replace

from durabridge.engine.budgets.amounts import Amounts, beyond, plus
from durabridge.engine.budgets.model import Cap, Spending
from durabridge.engine.task.header import Change, Header


def with_caps(admitted: Change, own: Cap | None, inherited: tuple[Cap, ...]) -> Change:
    """Give a new task its own cap, and those that it inherits from its tenant or its parent."""
    header = admitted.header
    caps = inherited if own is None else (replace(own, holder=header.task.key), *inherited)
    return replace(admitted, header=replace(header, spending=Spending(caps))) if caps else admitted


def caps_of(header: Header) -> tuple[Cap, ...]:
    return header.spending.caps if header.spending else ()


def with_spending(header: Header, spending: Spending | None) -> Header:
    if spending is None:
        return header
    added = beyond(spending.used, header.spending.used if header.spending else {})
    return with_usage(replace(header, spending=spending), added)


def with_usage(header: Header, *more: Amounts) -> Header:
    return replace(header, task=replace(header.task, usage=plus(header.task.usage, *more))) if any(more) else header
