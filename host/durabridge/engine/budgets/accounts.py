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
    """A task that is at work. What it has `reserved` is for its `run` alone. It `asks` if it has a request open."""

    counted: Amounts
    settled: Amounts
    checked_at: float
    run: int = 0
    reserved: Amounts = field(default_factory=dict)
    asks: bool = False


class Posting(NamedTuple):
    """How a task stands. `reserved` is None from anyone but the run itself, while that is alive."""

    task: TaskKey
    run: int
    used: Amounts
    reserved: Amounts | None = None
    asks: bool = False
    settled: Amounts | None = None


class Shortage(NamedTuple):
    """Why a step cannot begin. The cap is `short` in these units, and `is_at_cap` unless reservations make it so."""

    to: Literal["wait", "ask", "refuse"]
    cap: Cap
    total: PeriodTotal
    short: tuple[str, ...]
    is_at_cap: bool = True


@dataclass(slots=True)
class Account:
    tallies: dict[str, PeriodTotal] = field(default_factory=dict)  # by the length of their period
    entries: dict[TaskKey, Spender] = field(default_factory=dict)

    def turn_to(self, now: float, *, is_tenants: bool) -> list[PeriodTotal]:
        """Begin the periods that have come, and return those that they end. None is reopened if the clock goes back."""
        ended = []
        for per in get_args(Period) if is_tenants else (None,):
            label, total = label_of(per, now), self.tallies.get(per or "")
            if total is None or total.label < label:
                self.tallies[per or ""] = PeriodTotal(label)
                ended += [total] if total and total.used else []
        return ended

    def post(self, posting: Posting) -> None:
        """The task must have an entry. Totals only grow, so an old posting adds nothing."""
        entry = self.entries[posting.task]
        news = beyond(posting.used, entry.counted)
        entry.counted = plus(entry.counted, news)
        for total in self.tallies.values():
            total.used = plus(total.used, news)
        if posting.settled:
            entry.settled = plus(entry.settled, beyond(posting.settled, entry.settled))
        if posting.run > entry.run or (posting.run == entry.run and posting.reserved is not None):
            entry.run, entry.reserved, entry.asks = posting.run, posting.reserved or {}, posting.asks

    def drop_idle_entries(self) -> None:
        self.entries = {
            key: it for key, it in self.entries.items() if it.reserved or it.asks or it.counted != it.settled
        }

    def reserve(
        self, task: TaskKey, caps: Iterable[Cap], wanted: Amounts, own: Amounts, born_at: float
    ) -> Shortage | None:
        """Reserve amounts for one step of a task that has just posted, or return the gravest objection.

        `own` is reserved already, and this step may draw on it.
        """
        entry = self.entries[task]
        answers = [self._shortage(task, cap, wanted, own, born_at) for cap in caps]
        shortages = [it for it in answers if it]
        if not shortages:
            entry.reserved = plus(entry.reserved, beyond(wanted, own))
            return None
        gravest = max(shortages, key=lambda it: ("wait", "ask", "refuse").index(it.to))
        entry.asks |= gravest.to == "ask"
        return gravest

    def decide(self, request: IncreaseRequest, *, is_approved: bool, now: float) -> None:
        total = self.tallies[request.cap.per or ""]
        if (total.label, total.rounds) == (request.label, request.round):
            total.rounds += 1
            total.extra = plus(total.extra, request.cap.ask_for) if is_approved else total.extra
            total.denied_at = None if is_approved else now

    def _shortage(self, task: TaskKey, cap: Cap, wanted: Amounts, own: Amounts, born_at: float) -> Shortage | None:
        total = self.tallies[cap.per or ""]
        short = short_units(cap, total, total.used, wanted)
        if not short:
            promised = plus(total.used, *(entry.reserved for entry in self.entries.values()))
            short = short_units(cap, total, beyond(promised, own), wanted)
            return Shortage("wait", cap, total, short, is_at_cap=False) if short else None
        # A denial is final for a task and its descendants. A tenant's later tasks may ask again.
        is_denied = total.denied_at is not None and (cap.per is None or born_at <= total.denied_at)
        if is_denied or not cap.ask_for.keys() >= set(short):
            return Shortage("refuse", cap, total, short)
        another_asks = any(entry.asks for key, entry in self.entries.items() if key != task)
        return Shortage("wait" if another_asks else "ask", cap, total, short)


def short_units(cap: Cap, total: PeriodTotal, taken: Amounts, wanted: Amounts) -> tuple[str, ...]:
    """The units of which nothing is left, or less than is wanted."""
    left = beyond(plus(cap.most, total.extra), taken)
    return tuple(unit for unit in cap.most if unit not in left or left[unit] < wanted.get(unit, ZERO))
