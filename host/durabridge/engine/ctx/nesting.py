"""A step with `nested=True`, whose function may make `ctx` calls of its own.

A nested step's function is ordinary code that may do I/O, so it cannot be replayed turn by turn as the task's function
is. Its inner calls take no turns, and are found by name alone, with the step's name as a prefix. When the step runs
again, a call that has a record returns its outcome at once, and records that the step no longer reaches are ignored.

Actions are the exception, since a step that took another path might repeat one under a new name. Each try must reach
all of the recorded actions before it may dispatch a new one, and before it may end. Until then they are *missing*, and
new actions are *held back*.

Each try is a `Nest`, which ends only once all of its calls have. `lookouts.py` parks a step whose calls only wait.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from contextvars import Context as Variables
from contextvars import copy_context
from typing import Any, Final

from durabridge.engine.budgets.gate import BudgetGate
from durabridge.engine.ctx.calls import Calls, DurableCall
from durabridge.engine.ctx.lookouts import Lookout
from durabridge.engine.ctx.names import put_under
from durabridge.engine.ctx.steps import Step, Update, Work
from durabridge.engine.ctx.waits import Asking
from durabridge.engine.errors import Unwinding
from durabridge.engine.runs.attempts import Attempt
from durabridge.engine.runs.ledger import StagedCall
from durabridge.engine.runs.loop import Args, Fn, MakeTask
from durabridge.engine.runs.outcomes import RESTORE
from durabridge.engine.runs.resting import Rest, rest_of
from durabridge.engine.task.records import CallRecord, own_name

_TIMEOUTS: Final = ("_on_timeout", "_release_waiter", "_timeout")
"""What `asyncio.timeout`, `wait_for`, `wait` and anyio's deadlines have the event loop call."""

_PASSES_TO_TIME_OUT: Final = 10
"""Passes of the event loop in which a timeout that has fired reaches the call inside it. Parking sooner loses it."""


class NestedStep(Step):
    def __init__(self, calls: Calls, name: str, work: Work) -> None:
        super().__init__(calls, name, work)
        self.path: tuple[str, ...] = (*self.nest.step.path, name) if self.nest else (name,)
        self.is_exempt = self.run.function.has_budget and self._is_exempt()
        self.current: Nest | None = None  # its latest try
        self.lookout: Lookout | None = None  # from the first call below it, if it is the outermost

    async def look_up(self) -> CallRecord | None:
        if self.name in self.run.recorder.replay.unreached:  # for its actions, even if it has no record
            self.run.recorder.replay.reach(self.name)
        return await super().look_up()

    def carry_on(self) -> None:
        if self.lookout and self.lookout.is_parked:
            return
        if self.budget_gate and self.name in self.calls.below:  # it was let in before, and its calls have their gates
            self._gates, self.budget_gate = [it for it in self._gates if it is not self.budget_gate], None
        super().carry_on()

    def give_up(self) -> None:
        if self.lookout:
            self.lookout.give_up()
        super().give_up()

    def missing_actions(self) -> dict[str, str]:
        """Find the recorded actions below this step, each keyed by the step's direct call that leads to it."""
        actions = self.run.ledger.actions
        names = sorted(name for name in self.calls.below.get(self.name, ()) if name in actions)
        return {(*actions[name].within, name)[len(self.path)]: name for name in names}

    def _new_attempt(self, *fields: Any, **more: Any) -> Attempt:
        if self.lookout:
            self.lookout.take_back_text()
        nest = self.current = Nest(*fields, **more)
        nest.open(self)
        return nest

    async def _perform(self, attempt: Attempt) -> Any:
        assert isinstance(attempt, Nest)
        put_under(self.name)
        try:
            value = await super()._perform(attempt)
            unfinished = [call for call in attempt.waiting() if call.record.kind == "action" and not call.record.order]
        finally:
            await attempt.close()
        if attempt.made and attempt.is_cancelled:  # a thread may have made a result of the error that cut it off
            raise Unwinding
        if unfinished:
            raise RuntimeError(f"Step {self.name!r} returned before its action or approval was done. Await it.")
        return value

    def _record(self, attempt: Attempt, began: float, update: Update | None) -> None:
        assert isinstance(attempt, Nest)
        if attempt.is_abandoned:  # what an abandoned try returns or raises is not an outcome
            update = None
        if update is None and attempt.is_parked:
            attempt.passage.closed = self.nest is not None
            self.run.draft.artifacts -= attempt.attached.keys()
            return  # its text stays in the reply until the next try
        is_last = update is not None and update.get("until") is None
        if is_last and attempt.missing:
            attempt.block()
            update = None
        elif is_last and not self.nest:
            self._forget_calls()
        elif update and update.get("failure") and not is_last:
            self._renew_failed_steps()
        super()._record(attempt, began, update)

    def _renew_failed_steps(self) -> None:
        """Clear inner failures before a retry. Keep those that an action followed, or the retry might miss it."""
        records = self.run.ledger.calls
        below = {name: records[name] for name in self.calls.below.get(self.name, ()) if name in records}
        last_action = max((call.order for call in below.values()), default=0)
        for name, call in below.items():
            if call.failure and call.turn > last_action:
                _renew(self.calls, name)

    def _forget_calls(self) -> None:
        """Drop the inner records of a step that will not run again, and withdraw questions left open."""
        ledger = self.run.ledger
        below = self.calls.below.pop(self.name, None)
        if below:
            for question in ledger.header.task.status.questions:
                if question.id in below or own_name("approval", question.id) in below:
                    self.run.draft.withdraw(question.id)
            for name in below:
                ledger.calls.pop(name, None)


class Nest(Attempt):
    """One try at a nested step, with the calls that it has made."""

    def open(self, step: NestedStep) -> None:
        self.nest = self
        self.step = step
        self.made: dict[str, DurableCall] = {}
        self.open_calls: dict[DurableCall, asyncio.Future[None]] = {}
        self.chain: list[Nest] = [self, *step.nest.chain] if step.nest else [self]  # from the inside out
        self.missing = step.missing_actions()
        self.held_back: list[Step] = []  # new actions, until none is missing
        self.automatic_names = Counter[str]()
        self.has_begun = False  # the decorated function that `ctx.step` was given has been called
        self.is_closed = False
        self.is_abandoned = False
        self._names: set[str] = set()
        self._tasks: list[asyncio.Task[Any]] = [self.job.task]  # the others only while an action is missing
        self._timeouts: dict[asyncio.TimerHandle, float] = {}  # each with when it was set

    @property
    def lookout(self) -> Lookout:
        outermost = self.chain[-1].step
        if outermost.lookout is None:
            outermost.lookout = Lookout(outermost)
        return outermost.lookout

    @property
    def is_parked(self) -> bool:
        lookout = self.chain[-1].step.lookout
        return lookout is not None and lookout.is_parked

    @property
    def is_stopping(self) -> bool:
        return any(nest.is_cancelled for nest in self.chain)

    @property
    def budget_gate(self) -> BudgetGate | None:
        return next((nest.step.budget_gate for nest in self.chain if nest.step.budget_gate), None)

    def waiting(self) -> list[DurableCall]:
        return [call for call, future in self.open_calls.items() if not future.done()]

    def take_name(self, name: str) -> None:
        self.step.run.recorder.take_name(name, is_cleanup=self.chain[-1].step.is_cleanup)
        self._names.add(name)

    def take_in(self, call: DurableCall, blank: CallRecord) -> CallRecord:
        """Register an inner call before it looks up its record. A step with changed arguments counts as new."""
        self._admit(blank)
        calls = self.step.calls
        held = [rule for nest in self.chain for rule in nest.step.rules if rule.at_once]
        if held and isinstance(call, Step):
            calls.run.resources.limiters.declared.nest(held, call.rules, call.name)
        self.take_name(call.name)
        self.made[call.name] = call
        for outer in self.step.path:
            calls.below.setdefault(outer, set()).add(call.name)
        blank = blank.model_copy(update={"within": self.step.path})
        recorded = calls.run.ledger.calls.get(call.name)
        if recorded and recorded.kind == blank.kind == "step" and recorded.digest != blank.digest:
            for name in (call.name, *calls.below.get(call.name, ())):
                _renew(calls, name)
            del calls.run.ledger.calls[call.name]
        if self.missing.pop(call.name, None) and not self.missing:
            for action in self.held_back:
                if action.is_awaited:
                    action.carry_on()
            self.held_back.clear()
        return blank

    async def outcome_of(self, call: DurableCall, future: asyncio.Future[None]) -> CallRecord:
        """Wait for an inner call. Time spent waiting for an answer does not count toward outer steps' timeouts."""
        call.is_cleanup = self.chain[-1].step.is_cleanup
        self.open_calls[call] = future
        self.lookout.note_activity()
        try:
            self._admit(call.record)
            call.carry_on()
            with ExitStack() as stack:
                for nest in self.chain if isinstance(call, Asking) else ():
                    stack.enter_context(nest.waiting_for(future))
                await future
        finally:
            del self.open_calls[call]
            call.is_awaited = False
            self.lookout.note_activity()
            if not (call.has_outcome or call.run.function.is_gone or self.lookout.keeps(call)):
                call.give_up()
        return call.record

    def prepare(self, attempt: Attempt) -> None:
        """Set up a try at an inner call. If an outer thread may be waiting for it, it gets the spare thread pool."""
        attempt.passage.outer = self.passage
        if any(not thread.done() for nest in self.chain for thread in nest.threads):
            attempt.pool = self.step.run.resources.threads.spare

    def holds_back(self, action: Step) -> bool:
        nest = next((nest for nest in self.chain if nest.missing), None)
        if nest:
            nest.held_back.append(action)
        return nest is not None

    def block(self) -> None:
        self.step.run.block(
            f"Step {self.step.name!r} ran again, and did not come to its action {min(self.missing.values())!r}, which "
            "is recorded. Either the code has changed, or its path depends on the time, on chance or on I/O outside "
            f"its inner steps. {RESTORE}",
            has_diverged=True,
        )

    def is_at_work(self) -> bool:
        """False only if all of its code is known to be waiting for its calls."""
        has_thread = any(not thread.done() for thread in self.threads)
        inner = [call.current for call in self.open_calls if isinstance(call, NestedStep) and call.current]
        if has_thread or any(nest.is_at_work() for nest in inner):
            return True
        return rest_of(self._tasks, set(self.open_calls.values())) is not Rest.ON_CTX

    def timeouts(self) -> Iterable[float]:
        """Return the time at which each running timeout in the step's code was set."""
        self._timeouts = {it: at for it, at in self._timeouts.items() if not it.cancelled()}
        return self._timeouts.values()

    def make_task(self, coro: Any, options: dict[str, Any], usual: MakeTask) -> asyncio.Task[Any]:
        task = usual(coro, **options)
        if any(nest.missing for nest in self.chain):
            self._tasks.append(task)
        return task

    def timer_is_set(
        self, seconds: float, fn: Fn, args: Args, variables: Variables | None
    ) -> asyncio.TimerHandle | None:
        owner = getattr(fn, "__self__", None)
        is_steps_own_timeout = self.timer is not None and owner is self.timer
        if is_steps_own_timeout or getattr(fn, "__name__", "") not in _TIMEOUTS:
            return None
        if len(self._timeouts) % 64 == 63:
            self.timeouts()  # which drops those that are over
        callers = variables or copy_context()

        def fire() -> None:
            self._forget_timeout(handle, _PASSES_TO_TIME_OUT)
            callers.run(fn, *args)

        handle = self.step.run.loop.call_later(seconds, fire, context=Variables())
        self._timeouts[handle] = time.monotonic()
        return handle

    def _forget_timeout(self, handle: asyncio.TimerHandle, passes: int) -> None:
        if passes:
            self.step.run.loop.call_soon(self._forget_timeout, handle, passes - 1, context=Variables())
        else:
            self._timeouts.pop(handle, None)

    def cut_off(self) -> None:
        super().cut_off()
        self._cancel_calls()

    def abandon(self) -> None:
        self.is_abandoned = True
        self._cancel_calls()

    def _cancel_calls(self) -> None:
        for future in self.open_calls.values():
            future.cancel()

    async def close(self) -> None:
        """Cancel the inner steps, and wait for them and for the actions. Leave their records for the next try."""
        self.is_closed = True
        if not self.made:
            return
        self._cancel_calls()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)  # in which each call gives up
        steps = [call for call in self.made.values() if isinstance(call, Step) and call.job]
        for step in steps:
            if step.job and step.kind == "step" and not step.job.is_cancelled:
                step.job.cancel()
        while jobs := [step.job.task for step in steps if step.job]:
            self.on_outwait()
            with suppress(asyncio.CancelledError):
                await asyncio.wait(jobs)
        self._leave_records()

    def _leave_records(self) -> None:
        run = self.step.run
        run.recorder.names -= self._names
        for name, call in self.made.items():
            if call.record.order or call.record.kind != "action" or isinstance(call, Asking):
                run.ledger.calls[name] = call.record

    def _admit(self, record: CallRecord) -> None:
        """Refuse a call once the try is over. A step that is being cancelled may still clean up with steps."""
        self.is_abandoned |= self.is_parked or self.step.run.function.is_gone
        is_over = self.is_abandoned or self.is_closed or self.is_cut_off
        if is_over or (record.kind != "step" and self.is_stopping):
            raise Unwinding


def _renew(calls: Calls, name: str) -> None:
    """Clear a step's record, so that it runs afresh in this run or a later one."""
    run = calls.run
    call = run.ledger.calls.get(name)
    if call and call.kind == "step":
        run.draft.artifacts -= set(call.attached)
        run.ledger.calls[name] = CallRecord(kind="step", digest=call.digest, within=call.within, used=call.used)
        run.draft.stage(StagedCall(name, run.ledger.calls[name]))
