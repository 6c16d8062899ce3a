"""What a task's header says of its budgets and its usage."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Final, Literal, TypeAlias

from durabridge.contract import TaskKey
from durabridge.engine.budgets.amounts import Amounts
from durabridge.stores import Effect, Queue

Period: TypeAlias = Literal["day", "week", "month"]

QUEUE: Final = Queue("usage", "postings")
_LABELS: Final[dict[Period, str]] = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


@dataclass(frozen=True, slots=True)
class Cap:
    """A budget as it is stored. Its `holder` is this task or an ancestor, or is empty for a tenant's budget."""

    most: Amounts
    holder: TaskKey = ""
    per: Period | None = None
    ask_for: Amounts = field(default_factory=dict)
    approvers: tuple[str, ...] = ()
    ask_timeout: float | None = None


@dataclass(frozen=True, slots=True)
class IncreaseRequest:
    """An open request for more. It names one `round` of one period, so that its approval cannot count twice."""

    id: str
    cap: Cap
    label: str
    round: int
    expires_at: float | None = None


@dataclass(frozen=True, slots=True)
class Spending:
    """`used` counts only the task's own steps. `caps` has the nearest budget first, and the tenant's last."""

    caps: tuple[Cap, ...] = ()
    used: Amounts = field(default_factory=dict)
    requests: int = 0  # the number of increases asked for so far
    request: IncreaseRequest | None = None
    waiting_since: float | None = None  # since when it has waited for other tasks to free their reservations
    posted_in: int = 0  # the number of the last run that posted


def label_of(per: Period | None, now: float) -> str:
    """Label the period that `now` is in. Later labels sort later. A task's budget has one, unlabelled period."""
    return datetime.fromtimestamp(now, UTC).strftime(_LABELS[per]) if per else ""


def settling(key: TaskKey) -> Effect:
    """Make the errand that settles a task. Its row's header is the total that has been settled."""
    return Effect(f"{key}.usage", *QUEUE, header=b"{}")


def needs_settling(spending: Spending | None, run: int, *, has_died: bool) -> bool:
    """Whether accounts need settling as this run ends. A dead run may have reserved and never committed."""
    return spending is not None and (spending.posted_in == run or (has_died and bool(spending.caps)))
