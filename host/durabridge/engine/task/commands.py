"""What can be asked of a task, and how a run can end. `lifecycle.py` decides what comes of each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from durabridge.contract import (
    EventBody,
    Message,
    Question,
    Status,
    Subscription,
    TaskKey,
)
from durabridge.engine.budgets.model import Spending
from durabridge.engine.family.relay import News
from durabridge.engine.task.records import OWN
from durabridge.stores import Records

# How a run ends.


@dataclass(frozen=True, slots=True)
class Park:
    """Wait without a lease. `mail` is the count of answers and signals that the run had seen.

    Its worker keeps the function in memory until `warm_until`.
    """

    mail: int
    until: float | None = None
    questions: tuple[Question, ...] = ()
    signals: tuple[str, ...] = ()
    has_cleanup: bool = False
    warm_until: float | None = None
    is_polling: bool = False  # it wakes only to look whether something has changed

    @property
    def is_for_permit(self) -> bool:
        """Whether it parks only to wait in a line. Such a park does not reset the count of crashes."""
        return any(signal.startswith(OWN) for signal in self.signals)


@dataclass(frozen=True, slots=True)
class HandBack:
    """Let any worker carry on at once."""

    has_cleanup: bool = False


@dataclass(frozen=True, slots=True)
class Block:
    """Stop until an operator steps in."""


@dataclass(frozen=True, slots=True)
class Finish:
    status: Status


Ending: TypeAlias = Park | HandBack | Block | Finish


# Commands.


@dataclass(frozen=True, slots=True)
class Claim:
    """An `early` claim is for a parked task whose function, still in memory, has found more to do."""

    lease: str
    seconds: float
    early: bool = False


@dataclass(frozen=True)
class Checkpoint:
    """All that the lease holder has to write. `advanced` says that a step's outcome is among it."""

    lease: str
    records: Records = field(default_factory=dict)
    output: tuple[EventBody, ...] = ()
    progress: str | Message | None = None
    opened_questions: tuple[Question, ...] = ()
    withdrawn_questions: frozenset[str] = frozenset()
    advanced: bool = False
    concludes: bool = False  # a call has come to its end
    closing: Status | None = None
    ending: Ending | None = None
    spending: Spending | None = None


@dataclass(frozen=True, slots=True)
class Answers:
    """An answer that a parent accepted for its child `is_in_time`, however long it then took to pass on.

    For such an answer to an approval, `given_at` is when the parent accepted it.
    """

    by_question: Mapping[str, bytes]
    message: Message | None = None
    is_in_time: bool = False
    given_at: float | None = None


@dataclass(frozen=True, slots=True)
class Hear:
    """Tell a parent the news of its children."""

    news: Mapping[TaskKey, News]


@dataclass(frozen=True, slots=True)
class Signal:
    name: str
    value: bytes


@dataclass(frozen=True, slots=True)
class Cancel:
    """`note` is an operator's record of it."""

    note: Records = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Subscribe:
    id: str
    subscription: Subscription | None
    most: int


@dataclass(frozen=True, slots=True)
class Resume:
    """An operator lets a blocked task try again, perhaps with `verdicts` on its actions, by name."""

    verdicts: Mapping[str, bytes] = field(default_factory=dict)
    note: Records = field(default_factory=dict)


Command: TypeAlias = Claim | Checkpoint | Answers | Hear | Signal | Cancel | Subscribe | Resume
