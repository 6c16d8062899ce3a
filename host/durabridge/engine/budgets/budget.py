"""`Budget` and `spend`, which are the public API of budgets, and the checks of their options."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias, get_args

from durabridge.contract import SetupError
from durabridge.engine.budgets.amounts import Amounts, Number, amounts_of, in_words
from durabridge.engine.budgets.model import Cap, Period
from durabridge.engine.limits.limit import with_defaults
from durabridge.engine.runs.attempts import current_attempt
from durabridge.engine.runs.function import Function
from durabridge.engine.runs.loop import current_watcher


class Budget:
    """The most that may be spent, in any units: `Budget(tokens=200_000, usd="2.50")`. A tenant's is `per` a period.

    With `ask_for`, a task at the cap asks for an approval to spend that much more, in place of getting `OverBudget`.
    Its owner decides, unless there are `approvers`. A tenant's budget needs those, or else `owner_may_approve`.
    """

    def __init__(
        self,
        *,
        per: Period | None = None,
        ask_for: Mapping[str, Number] | None = None,
        approvers: Iterable[str] | None = None,
        owner_may_approve: bool = False,
        ask_timeout: float | None = None,
        **amounts: Number,
    ) -> None:
        most = amounts_of(amounts, "Budget")
        more = amounts_of({} if ask_for is None else ask_for, "ask_for")
        _describe_cap = () if approvers is None or isinstance(approvers, str) else tuple(approvers)
        if not most:
            raise ValueError("A Budget needs an amount, as in Budget(tokens=200_000).")
        if per not in (None, *get_args(Period)):
            raise ValueError(f"per is 'day', 'week' or 'month', not {per!r}.")
        if not (more.keys() <= most.keys() and all(more.values())):
            raise ValueError(f"ask_for takes amounts above 0 in the budget's own units, not {ask_for!r}.")
        if approvers is not None and not (
            _describe_cap and all(isinstance(actor, str) and actor for actor in _describe_cap)
        ):
            raise ValueError(f"approvers must be a list of one or more actor ids, not {approvers!r}.")
        if ask_timeout is not None and not (isinstance(ask_timeout, int | float) and 0 < ask_timeout < math.inf):
            raise ValueError(f"ask_timeout is a positive number of seconds, not {ask_timeout!r}.")
        if not more and (_describe_cap or owner_may_approve or ask_timeout):
            raise ValueError("Say how much more a task may ask for, as in ask_for={'tokens': 50_000}.")
        if _describe_cap and owner_may_approve:
            raise ValueError("Give approvers or owner_may_approve, and not both.")
        if per and more and not (_describe_cap or owner_may_approve):
            raise ValueError("Name the approvers of a tenant's budget, or let any owner decide with owner_may_approve.")
        self.cap = Cap(most, "", per, more, _describe_cap, ask_timeout)

    def __repr__(self) -> str:
        return f"<Budget of {in_words(self.cap.most)}{f' a {self.cap.per}' if self.cap.per else ''}>"


TenantBudget: TypeAlias = Budget | Sequence[Budget]
TenantBudgets: TypeAlias = TenantBudget | Callable[[str], TenantBudget | None] | None
"""The same for every tenant, or a function of the tenant's id."""


def spend(**amounts: Number) -> None:
    """Report what the current step or action has used: `spend(tokens=1200, usd="0.004")`. Calls add up.

    It is not awaited, and always counts, even if it raises for a misspelled unit. Outside a task it does nothing.
    """
    used = {unit: amount for unit, amount in amounts_of(amounts, "spend").items() if amount}
    attempt = current_attempt.get()
    if attempt is None and isinstance(current_watcher.get(None), Function):
        raise RuntimeError("spend() was called outside a step, where a replay would count it again. Call it in one.")
    if attempt and used:
        attempt.on_spend(used)


def reservation(call: partial[Any], options: Mapping[str, Any]) -> Amounts | None:
    """Return what a step's options ask to reserve, or None if it is `free` and so exempt from budgets."""
    reserve = options.get("reserve")
    if options.get("free"):
        if reserve is not None:
            raise ValueError("A step that is free reserves nothing. Give it free or reserve, and not both.")
        return None
    if reserve is None:
        return {}
    if callable(reserve):
        args, keywords = with_defaults(call.func, call.args, call.keywords)
        reserve = reserve(*args, **keywords)
    return {unit: amount for unit, amount in amounts_of(reserve, "reserve").items() if amount}


def checked(budgets: TenantBudgets) -> TenantBudgets:
    """Validate an app's tenant budgets as it is made. A function's result is checked at each admission."""
    try:
        if not callable(budgets):
            tenant_caps(budgets, "")
    except ValueError as error:
        raise SetupError(str(error)) from None
    return budgets


def task_cap(budget: Budget | None) -> Cap | None:
    if budget is None:
        return None
    if not isinstance(budget, Budget):
        raise TypeError(f"budget takes a Budget, such as Budget(tokens=200_000), not {budget!r}.")
    if budget.cap.per:
        raise ValueError("A task's budget has no period. A Budget with `per` is for tenant_budget.")
    return budget.cap


def tenant_caps(budgets: TenantBudgets, tenant: str) -> tuple[Cap, ...]:
    budget = budgets(tenant) if callable(budgets) else budgets
    if budget is None:
        return ()
    several = budget if isinstance(budget, list | tuple) else [budget]
    caps = tuple(it.cap for it in several if isinstance(it, Budget) and it.cap.per)
    if len(caps) < len(several):
        raise ValueError(f"tenant_budget takes budgets with a period, as Budget(usd=50, per='day'), not {budget!r}.")
    if len({cap.per for cap in caps}) < len(caps):
        raise ValueError("A tenant has one budget for each length of period. One Budget may have several units.")
    return caps
