"""The usage that tasks share, and what it allows. Nothing here does I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from durabridge.contract import TaskKey
from durabridge.engine.budgets.amounts import ZERO, Amounts, beyond, plus
from durabridge.engine.budgets.model import Cap, IncreaseRequest, Period, label_of


@dataclass(slots=True)
class PeriodTotal:
    """An account's usage in one period. `extra` is what approvers have added, over that many `rounds`."""

    label: str = ""
    used: Amounts = field(default_factory=dict)
    extra: Amounts = field(default_factory=dict)
    rounds: int = 0
    denied_at: float | None = None


@dataclass(slots=True)
class Spender:
    """An account's entry for a running task.

    `reserved` lasts only as long as the run numbered `run`. `asks` says that the task has asked for an increase.
    """

    counted: Amounts
    settled: Amounts
    checked_at: float
    run: int = 0
    reserved: Amounts = field(default_factory=dict)
    asks: bool = False


class Posting(NamedTuple):
    """A task's current usage. `reserved` is None if the run is alive and someone else is posting for it."""

    task: TaskKey
    run: int
    used: Amounts
    reserved: Amounts | None = None
    asks: bool = False
    settled: Amounts | None = None


class Shortage(NamedTuple):
    """Why a step cannot begin, and what it has `to` do about that.

    `short` names the units that are lacking. `is_at_cap` is false if they are only reserved, and may yet be freed.
    """

    to: Literal["wait", "ask", "refuse"]
    cap: Cap
    total: PeriodTotal
    short: tuple[str, ...]
    is_at_cap: bool = True


@dataclass(slots=True)
class Account:
    tallies: dict[str, PeriodTotal] = field(default_factory=dict)  # by the length of their period
    entries: dict[TaskKey, Spender] = field(default_factory=dict)

    def roll_over(self, now: float, *, is_for_tenant: bool) -> list[PeriodTotal]:
        """Start any new periods, and return the totals of those that ended. None reopens if the clock goes back."""
        ended = []
        for per in get_args(Period) if is_for_tenant else (None,):
            label = label_of(per, now)
            total = self.tallies.get(per or "")
            if total is None or total.label < label:
                self.tallies[per or ""] = PeriodTotal(label)
                if total and total.used:
                    ended.append(total)
        return ended

    def post(self, posting: Posting) -> None:
        """Count a posting, for a task that has an entry. Totals only grow, so an old posting adds nothing."""
        entry = self.entries[posting.task]
        added = beyond(posting.used, entry.counted)
        entry.counted = plus(entry.counted, added)
        for total in self.tallies.values():
            total.used = plus(total.used, added)
        if posting.settled:
            entry.settled = plus(entry.settled, beyond(posting.settled, entry.settled))
        if posting.run > entry.run or (posting.run == entry.run and posting.reserved is not None):
            entry.run, entry.reserved, entry.asks = posting.run, posting.reserved or {}, posting.asks

    def drop_idle_entries(self) -> None:
        self.entries = {
            key: it for key, it in self.entries.items() if it.reserved or it.asks or it.counted != it.settled
        }

    def reserve(
        self, task: TaskKey, caps: Iterable[Cap], wanted: Amounts, own: Amounts, created_at: float
    ) -> Shortage | None:
        """Reserve amounts for one step of a task that has just posted, or return the worst shortage.

        `own` is what an outer step has reserved already, which this step may use.
        """
        entry = self.entries[task]
        answers = [self._shortage(task, cap, wanted, own, created_at) for cap in caps]
        shortages = [it for it in answers if it]
        if not shortages:
            entry.reserved = plus(entry.reserved, beyond(wanted, own))
            return None
        worst = max(shortages, key=lambda it: ("wait", "ask", "refuse").index(it.to))
        entry.asks |= worst.to == "ask"
        return worst

    def decide(self, request: IncreaseRequest, *, is_approved: bool, now: float) -> None:
        """Apply an approver's answer, unless that round has been decided or its period has ended."""
        total = self.tallies[request.cap.per or ""]
        if (total.label, total.rounds) == (request.label, request.round):
            total.rounds += 1
            if is_approved:
                total.extra = plus(total.extra, request.cap.ask_for)
            total.denied_at = None if is_approved else now

    def _shortage(self, task: TaskKey, cap: Cap, wanted: Amounts, own: Amounts, created_at: float) -> Shortage | None:
        total = self.tallies[cap.per or ""]
        short = short_units(cap, total, total.used, wanted)
        if not short:
            promised = plus(total.used, *(entry.reserved for entry in self.entries.values()))
            short = short_units(cap, total, beyond(promised, own), wanted)
            return Shortage("wait", cap, total, short, is_at_cap=False) if short else None
        # A denial is final for a task and its descendants. A tenant's later tasks may ask again.
        is_denied = total.denied_at is not None and (cap.per is None or created_at <= total.denied_at)
        if is_denied or not cap.ask_for.keys() >= set(short):
            return Shortage("refuse", cap, total, short)
        another_asks = any(entry.asks for key, entry in self.entries.items() if key != task)
        return Shortage("wait" if another_asks else "ask", cap, total, short)


def short_units(cap: Cap, total: PeriodTotal, taken: Amounts, wanted: Amounts) -> tuple[str, ...]:
    """Return the units of which nothing is left, or less than is wanted."""
    left = beyond(plus(cap.most, total.extra), taken)
    return tuple(unit for unit in cap.most if unit not in left or left[unit] < wanted.get(unit, ZERO))
