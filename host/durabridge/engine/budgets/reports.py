"""What owners and operators see of usage. This only reads."""

from dataclasses import dataclass
from typing import get_args

from durabridge.contract import PeriodUsage, TaskKey
from durabridge.engine.budgets.account_store import ACCOUNT, PERIOD_TOTAL, Address, addresses_of
from durabridge.engine.budgets.accounts import Account, PeriodTotal
from durabridge.engine.budgets.amounts import Amounts, plus
from durabridge.engine.budgets.model import Period, label_of
from durabridge.engine.budgets.totals import caps_of
from durabridge.engine.family.records import ending_name, read_children
from durabridge.engine.task.header import Header, read_header
from durabridge.engine.task.mail import arrival_name, arrivals_in
from durabridge.stores import Store


@dataclass(frozen=True, slots=True)
class BudgetReport:
    """The budget of the task `holder`, or else of the tenant in a `period`. `extra` was approved beyond `most`."""

    holder: TaskKey | None
    period: str | None
    most: Amounts
    extra: Amounts
    used: Amounts
    reserved: Amounts


@dataclass(frozen=True, slots=True)
class UsageReport:
    """`total` includes the task's children, and `own` does not."""

    total: Amounts
    own: Amounts
    budgets: list[BudgetReport]


async def usage_with_children(store: Store, header: Header) -> Amounts:
    """Add the usage of running descendants to the header's total, which includes those that have ended."""
    key, total = header.task.key, header.task.usage
    if not header.children:
        return total
    children = await read_children(store, key)
    mail = await store.records(key, "mail")
    # A child that has ended since the header was read is not in its total.
    heard = arrivals_in({name: mail[name] for name in map(arrival_name, range(1, header.mail + 1)) if name in mail})
    for child in children:
        running = None if ending_name(child) in heard else await read_header(store, child)
        if running:
            total = plus(total, await usage_with_children(store, running))
    return total


async def tenant_usage(store: Store, tenant: str, *, with_past: bool = False) -> list[PeriodUsage]:
    """Report the current day, week and month. `with_past` adds earlier periods with any usage, newest first."""
    address = Address.of_tenant(tenant)
    account, ended = await _account(store, address)
    past = []
    if with_past:
        stored = await store.records(address.key, "about")
        by_label = {it.label: it for it in (*ended, *map(PERIOD_TOTAL.load, stored.values()))}
        past = sorted(by_label.values(), key=lambda it: it.label, reverse=True)
    current = [account.tallies[per] for per in get_args(Period)]
    return [PeriodUsage(_length_of(total), total.label, total.used) for total in (*current, *past)]


async def read_usage(store: Store, header: Header) -> UsageReport:
    budgets = []
    addresses = {it.holder: it for it in addresses_of(header)}
    for cap in caps_of(header):
        account, _ = await _account(store, addresses[cap.holder])
        total = account.tallies[cap.per or ""]
        reserved = plus(*(entry.reserved for entry in account.entries.values()))
        budgets.append(
            BudgetReport(cap.holder or None, total.label or None, cap.most, total.extra, total.used, reserved)
        )
    own = header.spending.used if header.spending else {}
    return UsageReport(await usage_with_children(store, header), own, budgets)


async def _account(store: Store, address: Address) -> tuple[Account, list[PeriodTotal]]:
    """Read an account as it is now, with the periods that have ended since its last commit."""
    row = await store.get(address.key)
    account = ACCOUNT.load(row.header) if row else Account()
    return account, account.roll_over(store.now(), is_for_tenant=not address.holder)


def _length_of(total: PeriodTotal) -> Period:
    periods: tuple[Period, ...] = get_args(Period)
    return next(per for per in periods if len(label_of(per, 0)) == len(total.label))
