"""A step's side of budgets: before each try it gets room, waits for some, asks for more or is refused."""

import math
from dataclasses import replace

from durabridge import telemetry
from durabridge.engine.budgets.accounts import Objection
from durabridge.engine.budgets.amounts import Amounts
from durabridge.engine.budgets.meter import named
from durabridge.engine.errors import OverBudget
from durabridge.engine.mail import answer_name
from durabridge.engine.runs.run import Run
from durabridge.engine.runs.waits import Wait


class BudgetGate:
    """Nothing of a wait is in the step's record. A replay comes to the gate again, and finds how things stand then."""

    def __init__(self, run: Run, wanted: Amounts) -> None:
        self._run = run
        self._meter = run.meter
        self._wanted = wanted
        self._is_reserved = False
        self._is_on_its_way = False  # unlike a step whose record says that it was given up before
        self._objection: Objection | None = None
        self._wait: Wait | None = None

    async def enter(self) -> bool:
        """False if the step must wait. Raises `OverBudget`."""
        meter = self._meter
        objection = self._objection = await meter.reserve(self._wanted)
        if objection and objection.to != "refuse":
            meter.line[self] = None
            return False
        self._leave_line()
        if objection is None:
            self._is_reserved = True
            return True
        cap, name = objection.cap, self._run.ledger.header.task.manifest.name
        telemetry.refusals.add(1, {telemetry.TASK_NAME: name, "durabridge.budget": cap.per or "task"})
        raise OverBudget(
            f"{named(cap)} has too little left of: {', '.join(objection.short)}.", objection.short, cap.per
        )

    def held(self, wait: Wait) -> Wait:
        """In place of the wait for a try to begin, if the last one was not let in."""
        meter, objection = self._meter, self._objection
        self._is_on_its_way = True
        if objection is None:
            return wait
        if objection.to == "ask" and meter.asker in (None, self):
            meter.asker, question = self, meter.ask(objection)
            mail = answer_name(question.id)
            self._wait = replace(wait, until=question.expires_at, mail=mail, question=question, is_shown=True)
        else:
            self._wait = replace(wait, until=math.inf if objection.to == "ask" else meter.time_to_look_again())
        return self._wait

    def call(self) -> None:
        """There may be room now."""
        wait, waits = self._wait, self._run.waits
        self._objection = None
        if wait and wait in waits:
            waits.discard(wait)
            wait.until, wait.question = 0, None
            waits.add(wait)

    def release(self) -> None:
        """The try is over."""
        if self._is_reserved and self._wanted:
            self._meter.release(self._wanted)
        self._is_reserved = False

    def give_up(self) -> None:
        if self._is_on_its_way and self._meter.asker is None:  # a replay may not have come as far as asking again
            self._meter.withdraw()
        self._leave_line()

    def _leave_line(self) -> None:
        meter = self._meter
        self._objection = None
        if self in meter.line:
            del meter.line[self]
            meter.call_next()
        if meter.asker is self:
            meter.asker = None
            meter.withdraw()
