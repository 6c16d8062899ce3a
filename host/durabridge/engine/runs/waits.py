"""Everything that a run is waiting for: a time, mail from outside, or the run's permission to start a step.

A wait that could end is *due*, but it ends only when the run calls `Waits.end` for its kind. That is how the run's
phase (`phases.py`) holds new work back during a replay or after a cancel.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import Any

from durabridge.contract import Question
from durabridge.engine.runs.draft import Draft
from durabridge.engine.runs.ledger import Ledger
from durabridge.stores import Clock


class Kind(IntEnum):
    """What comes of a wait. The run's phase says which kinds may end."""

    STEP = auto()  # an attempt at a step
    ADDED_STEP = auto()  # the same, made by a branch that has records still to come to
    ACTION = auto()  # an attempt at an action
    OUTCOME = auto()  # the end of a question, a signal, a sleep, or a timer that an earlier run set
    INNER = auto()  # what code that is already under way needs: a new timer, or a step within a step


@dataclass(eq=False, slots=True)
class Wait:
    """`then` is called when the `mail` or the time has come. A question's `patience` starts when it is shown."""

    kind: Kind
    then: Callable[[], None]
    until: float | None = None
    mail: str | None = None
    signal: str | None = None
    question: Question | None = None
    patience: float | None = None
    is_shown: bool = False
    has_rung: bool = False  # its timer on the event loop has fired, whatever the store's clock says
    outlives_run: bool = True  # a parked task is woken for it
    is_look: bool = False  # it leads to a poll's next try, which may find nothing new


class Waits:
    """`poke` wakes the run when a wait is added. There may be thousands, so none is examined until it is due."""

    def __init__(self, ledger: Ledger, draft: Draft, now: Clock, poke: Callable[[], None]) -> None:
        self._ledger = ledger
        self._draft = draft
        self._now = now
        self._poke = poke
        self._waits: dict[Wait, None] = {}
        self._due: dict[Kind, dict[Wait, None]] = {}  # includes questions to show; no group is empty
        self._timed: list[tuple[float, int, Wait]] = []
        self._numbers = itertools.count()
        self._by_mail: dict[str, dict[Wait, None]] = {}
        self._mail_seen = 0

    def __iter__(self) -> Iterator[Wait]:
        return iter(self._waits)

    def __contains__(self, wait: Wait) -> bool:
        return wait in self._waits

    def add(self, wait: Wait) -> Wait:
        self._waits[wait] = None
        self._file(wait, self._now())
        self._poke()
        return wait

    def discard(self, wait: Wait) -> None:
        self._waits.pop(wait, None)
        if wait.kind in self._due:
            _take_out(wait, self._due, wait.kind)
        if wait.mail in self._by_mail:
            _take_out(wait, self._by_mail, wait.mail)

    def kinds_due(self) -> frozenset[Kind]:
        if len(self._ledger.mail) > self._mail_seen:
            self._take_mail()
        while self._timed and (self._timed[0][2] not in self._waits or self._timed[0][0] <= self._now()):
            wait = heapq.heappop(self._timed)[2]
            if wait in self._waits:
                self._make_due(wait)
        return frozenset(self._due)

    def end(self, kinds: Collection[Kind]) -> None:
        """End the due waits of these kinds, earliest first, so a late worker sees if an answer beat a timeout."""
        now = self._now()
        over: dict[Wait, float] = {}
        for kind in sorted(kinds):
            for wait in self._due.pop(kind, ()):
                came_at = self._came_at(wait, now)
                if came_at is not None:
                    over[wait] = came_at
                    continue
                if _is_hidden(wait):
                    self._show(wait, now)
                self._file(wait, now)
        for wait in sorted(over, key=over.__getitem__):
            self.discard(wait)
            wait.then()

    @property
    def soonest(self) -> float | None:
        """The earliest time at which a wait may become due."""
        return self._timed[0][0] if self._timed else None

    def time_to_wake(self, kinds: Collection[Kind] = tuple(Kind)) -> float | None:
        """Return when the task must be woken if it parks now."""
        times = (it.until for it in self._waits if it.kind in kinds and it.outlives_run)
        return min((at for at in times if at is not None and at < math.inf), default=None)

    def _file(self, wait: Wait, now: float) -> None:
        if self._came_at(wait, now) is not None or _is_hidden(wait):
            self._make_due(wait)
            return
        if wait.mail:
            self._by_mail.setdefault(wait.mail, {})[wait] = None
        if wait.until is not None:
            heapq.heappush(self._timed, (wait.until, next(self._numbers), wait))

    def _take_mail(self) -> None:
        mail = self._ledger.mail
        for name in itertools.islice(reversed(mail), len(mail) - self._mail_seen):
            for wait in self._by_mail.get(name, ()):
                self._make_due(wait)
        self._mail_seen = len(mail)

    def _make_due(self, wait: Wait) -> None:
        self._due.setdefault(wait.kind, {})[wait] = None

    def _came_at(self, wait: Wait, now: float) -> float | None:
        if wait.mail is not None and wait.mail in self._ledger.mail:
            return self._ledger.arrivals.get(wait.mail, 0)
        if wait.until is not None and (wait.has_rung or now >= wait.until):
            return wait.until
        return None

    def _show(self, wait: Wait, now: float) -> None:
        assert wait.question is not None
        wait.until = None if wait.patience is None else now + wait.patience
        wait.question = replace(wait.question, expires_at=wait.until)
        wait.is_shown = True
        self._draft.open(wait.question)


def _take_out(wait: Wait, groups: dict[Any, dict[Wait, None]], key: object) -> None:
    groups[key].pop(wait, None)
    if not groups[key]:
        del groups[key]


def _is_hidden(wait: Wait) -> bool:
    return wait.question is not None and not wait.is_shown
