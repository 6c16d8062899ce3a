"""A step's side of budgets: before each try it gets room, waits for some, asks for more or is refused."""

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
    """Nothing of a wait is in the step's record. A replay comes to the gate again, and finds how things stand then.

    A step inside a step draws on what the `outer` one has reserved, and gives back what it does not use.
    """

    def __init__(self, run: Run, wanted: Amounts, outer: "BudgetGate | None" = None) -> None:
        check_units(wanted, run.meter.spending.caps, "reserve")
        self.run = run
        self.wanted = wanted
        self.outer = outer
        self.shortage: Shortage | None = None
        self.is_lent = False  # to the decorated function that `ctx.step` was given
        self.waits_in_place = False  # its call is only a part of the outer step, which cannot park for it
        self._meter = run.meter
        self._is_in = False
        self._held: Amounts = {}  # reserved, and neither used nor drawn on
        self._drawn: Amounts = {}
        self._is_on_its_way = False  # unlike a step whose record says that it was given up before
        self._wait: Wait | None = None

    async def enter(self) -> bool:
        """False if the step must wait. Raises `OverBudget`."""
        meter, own = self._meter, self._draw()
        shortage = self.shortage = await meter.reserve(self.wanted, own)
        if shortage and shortage.to != "refuse":
            self._let_go()
            meter.line[self] = None
            return False
        self._leave_line()
        if shortage:
            raise self._refusal(shortage)
        self._held, self._is_in = self.wanted, True
        return True

    def enter_at_once(self) -> None:
        """Admit or refuse a sync call on the event loop, which can neither wait nor reserve."""
        shortage = self._meter.known_shortage(self.wanted)
        if shortage:
            raise self._refusal(shortage)

    def count(self, used: Amounts) -> None:
        """Usage takes the place of the reservation."""
        covered = within(used, self._held)
        if covered:
            self._held = beyond(self._held, covered)
            self._meter.release(covered)
        if self.outer:
            self.outer.count(beyond(used, covered))

    def held(self, wait: Wait) -> Wait:
        """Return the wait before the next try, which is longer if the last try was not let in."""
        meter, shortage = self._meter, self.shortage
        self._is_on_its_way = True
        if shortage is None:
            return wait
        if shortage.to == "ask" and meter.asker in (None, self):
            meter.asker, question = self, meter.ask(shortage)
            mail = answer_name(question.id)
            self._wait = replace(wait, until=question.expires_at, mail=mail, question=question, is_shown=True)
        else:
            self._wait = replace(wait, until=math.inf if shortage.to == "ask" else meter.time_to_look_again())
        return self._wait

    def call(self) -> None:
        """There may be room now."""
        wait, waits = self._wait, self.run.waits
        self.shortage = None
        if wait and wait in waits:
            waits.discard(wait)
            wait.until, wait.question = 0, None
            waits.add(wait)

    def release(self) -> None:
        """The try is over."""
        outer, unused = self.outer, self._held
        if outer and outer._is_in:
            returned = within(self._drawn, unused)
            outer._held, unused = plus(outer._held, returned), beyond(unused, returned)
        if self._held:
            self._meter.release(unused)
        self._held, self._drawn, self._is_in, self.is_lent = {}, {}, False, False

    def give_up(self) -> None:
        if self._is_on_its_way and self._meter.asker is None:  # a replay may not have come as far as asking again
            self._meter.withdraw()
        self._leave_line()

    def step_aside(self) -> None:
        """Leave the line, but keep any request for more open: the step will return under a new gate."""
        if self._meter.asker is self:
            self._meter.asker = None
        self._leave_line()

    def _draw(self) -> Amounts:
        """Returns all that the outer step holds, none of which is in this one's way."""
        if self.outer is None:
            return {}
        own = self.outer._held
        self._held = self._drawn = within(self.wanted, own)
        self.outer._held = beyond(own, self._drawn)
        return own

    def _let_go(self) -> None:
        """Steps that wait hold nothing, or two of them could wait for each other."""
        if self._held:
            self._meter.release(self._held)
        self._held = self._drawn = {}
        if self.outer:
            self.outer._let_go()

    def _refusal(self, shortage: Shortage) -> OverBudget:
        cap, name = shortage.cap, self.run.ledger.header.task.manifest.name
        telemetry.refusals.add(1, {telemetry.TASK_NAME: name, "durabridge.budget": cap.per or "task"})
        return OverBudget(refusal_in_words(shortage, self.wanted), shortage.short, cap.per)

    def _leave_line(self) -> None:
        meter = self._meter
        self.shortage = None
        if self in meter.line:
            del meter.line[self]
            meter.call_next()
        if meter.asker is self:
            meter.asker = None
            meter.withdraw()


current_gate: Final[ContextVar[BudgetGate | None]] = ContextVar("budget_gate", default=None)
"""The gate of the innermost running step. None if no budget holds back that step, or any inside it."""
