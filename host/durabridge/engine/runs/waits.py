"""All that a run is waiting for: the clock, mail from outside, or only its own leave to begin."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum, auto

from durabridge.contract import Question
from durabridge.engine.runs.draft import Draft
from durabridge.engine.runs.ledger import Ledger
from durabridge.stores import Clock


class Kind(IntEnum):
    """What comes of a wait. The run's phase says which kinds may end."""

    STEP = auto()  # an attempt at a step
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


class Waits:
    """`poke` tells the run that there is a new one."""

    def __init__(self, ledger: Ledger, draft: Draft, now: Clock, poke: Callable[[], None]) -> None:
        self._ledger = ledger
        self._draft = draft
        self._now = now
        self._poke = poke
        self._waits: dict[Wait, None] = {}

    def __iter__(self) -> Iterator[Wait]:
        return iter(self._waits)

    def __contains__(self, wait: Wait) -> bool:
        return wait in self._waits

    def add(self, wait: Wait) -> Wait:
        self._waits[wait] = None
        self._poke()
        return wait

    def discard(self, wait: Wait) -> None:
        self._waits.pop(wait, None)

    def kinds_due(self) -> frozenset[Kind]:
        if not self._waits:
            return frozenset()
        now = self._now()
        return frozenset(it.kind for it in self._waits if self._came_at(it, now) is not None or _is_hidden(it))

    def end(self, kinds: Collection[Kind]) -> None:
        """In the order in which they came, which a late worker must respect: an answer either beat a timeout or not."""
        now = self._now()
        waits = [it for it in self._waits if it.kind in kinds]
        due = {it: at for it in waits if (at := self._came_at(it, now)) is not None}
        for wait in waits:
            if _is_hidden(wait) and wait not in due:
                self._show(wait, now)
        for wait in sorted(due, key=due.__getitem__):
            self.discard(wait)
            wait.then()

    def next_time(self, kinds: Collection[Kind] = tuple(Kind)) -> float | None:
        times = (it.until for it in self._waits if it.kind in kinds and it.outlives_run)
        return min((at for at in times if at is not None), default=None)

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


def _is_hidden(wait: Wait) -> bool:
    return wait.question is not None and not wait.is_shown
