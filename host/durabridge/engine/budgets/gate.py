"""A step's side of budgets. Before each try, the step is let in, waits, asks for an increase or is refused."""

import math
from contextvars import ContextVar
from dataclasses import replace
from typing import Final

from durabridge import telemetry
from durabridge.engine.budgets.accounts import Shortage
from durabridge.engine.budgets.amounts import Amounts, beyond, plus, within
from durabridge.engine.budgets.meter import refusal_in_words
from durabridge.engine.budgets.spelling import check_units
from durabridge.engine.errors import OverBudget
from durabridge.engine.runs.run import Run
from durabridge.engine.runs.waits import Wait
from durabridge.engine.task.mail import answer_name


class BudgetGate:
    """The `Gate` that holds one step to its task's budgets.

    Waiting here is not recorded. A replay comes to the gate again, and checks the accounts as they are by then. A
    step inside a step uses what the `outer` one has reserved, and gives back what is left over.
    """

    def __init__(self, run: Run, wanted: Amounts, outer: "BudgetGate | None" = None) -> None:
        check_units(wanted, run.meter.spending.caps, "reserve")
        self.run = run
        self.wanted = wanted
        self.outer = outer
        self.shortage: Shortage | None = None
        self.is_lent = False  # whether the decorated function that `ctx.step` was given has used this entry
        self.waits_in_place = False  # true for a plain call inside a step, for which the task cannot park
        self._meter = run.meter
        self._has_entered = False
        self._held: Amounts = {}  # reserved, and not yet used or passed to an inner step
        self._drawn: Amounts = {}  # taken from the outer step's reservation
        self._has_waited = False  # false for a step that an earlier run gave up
        self._wait: Wait | None = None

    async def enter(self) -> bool:
        """Reserve what the step wants. Return False if it must wait, or raise `OverBudget`."""
        own = self._draw()
        shortage = self.shortage = await self._meter.reserve(self.wanted, own)
        if shortage and shortage.to != "refuse":
            self._release_held()
            self._meter.line[self] = None
            return False
        self._leave_line()
        if shortage:
            raise self._refusal(shortage)
        self._held, self._has_entered = self.wanted, True
        return True

    def enter_at_once(self) -> None:
        """Admit or refuse a sync call on the event loop, which can neither wait nor reserve."""
        shortage = self._meter.known_shortage(self.wanted)
        if shortage:
            raise self._refusal(shortage)

    def count(self, used: Amounts) -> None:
        """Release as much of the reservation as the step has now used."""
        covered = within(used, self._held)
        if covered:
            self._held = beyond(self._held, covered)
            self._meter.release(covered)
        if self.outer:
            self.outer.count(beyond(used, covered))

    def held(self, wait: Wait) -> Wait:
        """Return the wait before the next try, which is longer if the last try was not let in."""
        meter, shortage = self._meter, self.shortage
        self._has_waited = True
        if shortage is None:
            return wait
        if shortage.to == "ask" and meter.asker in (None, self):
            question = meter.ask(shortage)
            meter.asker = self
            mail = answer_name(question.id)
            self._wait = replace(wait, until=question.expires_at, mail=mail, question=question, is_shown=True)
        else:
            self._wait = replace(wait, until=math.inf if shortage.to == "ask" else meter.time_to_look_again())
        return self._wait

    def wake(self) -> None:
        """End the step's wait, since there may be room now."""
        wait, waits = self._wait, self.run.waits
        self.shortage = None
        if wait and wait in waits:
            waits.discard(wait)
            wait.until, wait.question = 0, None
            waits.add(wait)

    def release(self) -> None:
        """Return the unused reservation after a try, to the outer step first."""
        outer, unused = self.outer, self._held
        if outer and outer._has_entered:
            returned = within(self._drawn, unused)
            outer._held = plus(outer._held, returned)
            unused = beyond(unused, returned)
        if self._held:
            self._meter.release(unused)
        self._held = self._drawn = {}
        self._has_entered = self.is_lent = False

    def give_up(self) -> None:
        if self._has_waited and self._meter.asker is None:  # a replay may not have asked again yet
            self._meter.withdraw()
        self._leave_line()

    def step_aside(self) -> None:
        """Leave the line, but keep any request for more open: the step will return under a new gate."""
        if self._meter.asker is self:
            self._meter.asker = None
        self._leave_line()

    def _draw(self) -> Amounts:
        """Take what is wanted from the outer step's reservation, and return all that it held before."""
        if self.outer is None:
            return {}
        own = self.outer._held
        self._held = self._drawn = within(self.wanted, own)
        self.outer._held = beyond(own, self._drawn)
        return own

    def _release_held(self) -> None:
        """Release this step's and its outer steps' reservations. Waiting steps that kept them could deadlock."""
        if self._held:
            self._meter.release(self._held)
        self._held = self._drawn = {}
        if self.outer:
            self.outer._release_held()

    def _refusal(self, shortage: Shortage) -> OverBudget:
        cap, name = shortage.cap, self.run.ledger.header.task.manifest.name
        telemetry.refusals.add(1, {telemetry.TASK_NAME: name, "durabridge.budget": cap.per or "task"})
        return OverBudget(refusal_in_words(shortage, self.wanted), shortage.short, cap.per)

    def _leave_line(self) -> None:
        meter = self._meter
        self.shortage = None
        if self in meter.line:
            del meter.line[self]
            meter.wake_next()
        if meter.asker is self:
            meter.asker = None
            meter.withdraw()


current_gate: Final[ContextVar[BudgetGate | None]] = ContextVar("budget_gate", default=None)
"""The gate of the innermost running step. None if no budget holds back that step, or any inside it."""
