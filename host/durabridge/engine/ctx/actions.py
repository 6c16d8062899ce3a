"""`ctx.action`: a side effect, such as a payment, that is dispatched at most once.

After a crash a step simply runs again, which an action must not. So before its function is called, the action commits
an *intent*: a record that has an `order` and no outcome yet. If the function returns, its value is the outcome. If it
raises `ActionFailed` or a `TaskError`, which say that nothing happened, that failure is the outcome.

Any other error, or a crash, leaves the action *in doubt*, and the engine never takes that for a failure. It settles the
doubt by dispatching again if the action is idempotent, or by calling `reconcile`. Otherwise it blocks the task until an
operator gives a verdict. `Action._proceed` makes that choice.

In a retry of a failed task, a *spare* is an action that the earlier task has done, and whose result is reused.
Approvals are in `approvals.py`, and undoing is in `undos.py`.
"""

import hashlib
import inspect
import json
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

from durabridge.contract import TaskKey
from durabridge.engine.ctx.approvals import Approval, Consent
from durabridge.engine.ctx.bindings import binding
from durabridge.engine.ctx.calls import Calls
from durabridge.engine.ctx.steps import Step, Update, Work
from durabridge.engine.errors import ActionFailed, OverLimit, TaskError
from durabridge.engine.failures import failure_of
from durabridge.engine.runs.ledger import StagedCall
from durabridge.engine.runs.waits import Kind
from durabridge.engine.task.mail import verdict_name
from durabridge.engine.task.records import CallRecord, Verdict, own_name
from durabridge.engine.values import NoLongerFits

current_idempotency_key: Final[ContextVar[str]] = ContextVar("idempotency_key")


@dataclass(frozen=True, slots=True)
class Done:
    """Says that an action did take effect, and what it would have returned."""

    result: Any = None


def idempotency_key() -> str:
    """Inside an action, its `reconcile` or its `undo`: a UUID that is the same in every run of that action."""
    try:
        return current_idempotency_key.get()
    except LookupError:
        raise RuntimeError("idempotency_key() works inside an action, its reconcile or its undo.") from None


def key_of_action(task: TaskKey, action: str) -> str:
    return str(uuid.UUID(bytes=hashlib.sha256(json.dumps([task, action]).encode()).digest()[:16], version=4))


@dataclass(frozen=True, slots=True)
class Safeguards:
    approval: Approval | None = None
    reconcile: Callable[..., Any] | None = None
    undo: Callable[..., Any] | None = None
    idempotent: bool = False


class Action(Step):
    """A step whose first try follows its intent, and whose later tries find out what became of the first."""

    kind = "action"
    waits_as = Kind.ACTION

    def __init__(self, calls: Calls, name: str, work: Work, safeguards: Safeguards) -> None:
        fn = work.fn
        if getattr(fn.func, "__name__", "") == "<lambda>":
            raise TypeError(
                f"A lambda hides its arguments from the record of an action. Write ctx.action({name!r}, fn, *args)."
            )
        if not isinstance(safeguards.approval, Approval | None):
            raise TypeError(f"approval takes an Approval, such as Approval('Pay?'), not {safeguards.approval!r}.")
        # Now, and not once the effect has happened and cannot be settled or undone.
        _check_call(fn.func, fn.args, fn.keywords, f"The function of action {name!r} cannot take its arguments")
        _check_call(safeguards.reconcile, fn.args, fn.keywords, f"reconcile must take the arguments of action {name!r}")
        _check_call(safeguards.undo, (None,), {}, f"undo must take one argument, the result of action {name!r}")
        super().__init__(calls, name, work)
        if self.nest and safeguards.undo:
            raise TypeError(
                f"Action {name!r} has an undo, and is inside a step, where a replay would not reach it to undo it. "
                "Call it from the task's function."
            )
        self.safeguards = safeguards
        self._spare: str | None = None  # in a retry, the done action that this one would repeat
        self._approved = ""  # the binding
        self._is_first_try = False
        self._is_ending = False
        self._is_reconciling = False
        self._has_reconciled = False  # in this run

    @property
    def idempotency_key(self) -> str:
        return key_of_action(self.record.origin or self.run.ledger.key, self.record.instead_of or self.name)

    async def result(self) -> Any:
        await self.look_up()
        self.calls.actions.append(self)
        self._find_spare()
        self._variables.run(current_idempotency_key.set, self.idempotency_key)
        if self.safeguards.approval:
            await self._obtain(self.safeguards.approval)
        elif own_name("approval", self.name) in self.run.ledger.calls:
            await self.run.diverge(f"Action {self.name!r} was put up for approval, and now needs none.")
        return await self.deliver(await self.outcome())

    async def settle(self) -> None:
        """Find out what became of the action before its task ends, or else block the task."""
        self.takes_turn, self.nest, self._is_ending = False, None, True
        self.record = self.run.ledger.actions[self.name]
        await self.outcome()

    def give_up(self) -> None:
        """Let a try in flight continue. Any doubt that it leaves is settled before the task ends."""
        if self.job:
            self.stop_waiting()
        else:
            super().give_up()

    def _find_spare(self) -> None:
        spares, reached = self.run.ledger.spares, self.calls.actions_reached
        if not (self.record.order or self.record.is_cancelled):
            self._spare = spares.action_for(self.name, self.record.branch, reached)
        reached.add(self._spare or self.record.instead_of or self.name)
        if self._spare:
            instead_of = "" if self._spare == self.name else self._spare
            origin = spares.actions[self._spare].call.origin
            self.record = self.record.model_copy(update={"origin": origin, "instead_of": instead_of})

    async def _take_over(self, done: CallRecord) -> None:
        """Reuse a spare's result in place of a dispatch. If the arguments differ, leave the action in doubt."""
        intent = self.record.model_copy(update={"order": self.run.recorder.replay.next_number()})
        if done.digest == intent.digest:
            place = self.write_again(done.text)
            outcome = {"value": done.value, "attempts": done.attempts, "text": done.text, "place": place}
            self.conclude(intent.model_copy(update=outcome))
            return
        doubt = f"Task {done.origin} has done it with other arguments, so this retry does not dispatch it."
        self.record = intent.model_copy(update={"doubt": doubt})
        await self.run.draft.record(StagedCall(self.name, self.record))

    async def _obtain(self, approval: Approval) -> None:
        if (self.record.order or self._spare) and own_name("approval", self.name) not in self.run.ledger.calls:
            return  # it was dispatched before the code asked for an approval
        self._approved = "" if self.has_outcome else self._binding()
        consent = Consent(self.calls, self.name, approval, self.arguments.digest, self._approved)
        await consent.obtain()
        if not self.has_outcome and consent.record.binding not in ("", self._approved):
            await self.run.diverge(
                f"What action {self.name!r} would act on is not what it was when it was put up for approval: "
                "an object among its arguments, a captured variable or its self has changed."
            )

    def _binding(self) -> str:
        return binding(self.work.fn, self.calls.shared)

    def _compared(self) -> tuple[Any, ...]:
        fn = self.work.fn
        return getattr(fn.func, "__qualname__", type(fn.func).__qualname__), fn.args, fn.keywords

    def _proceed(self) -> None:
        record, reconcile, fn = self.record, self.safeguards.reconcile, self.work.fn
        verdict = self.run.ledger.mail.get(verdict_name(self.name))
        is_retry_due = record.until is not None
        # With no doubt on record, a crash cut the dispatch off. A task that is ending asks before it acts again.
        may_repeat = self.safeguards.idempotent and (is_retry_due or not record.doubt)
        self._is_first_try, self._is_reconciling = not record.order, False
        if self._is_first_try and self.nest and self.nest.holds_back(self):
            return
        if self._is_first_try and self._spare:
            self._start(self._take_over(self.run.ledger.spares.actions[self._spare].call), cancellable=False)
        elif self._is_first_try:
            self._start(self._dispatch(), cancellable=False)
        elif verdict:
            self._accept(Verdict.model_validate_json(verdict))
        elif record.origin:  # whatever `reconcile` found under that key would be of the other arguments
            self.run.block(f"Action {self.name!r} needs an operator. Put it right, then resolve it.\n{record.doubt}")
        elif may_repeat and not (reconcile and self._is_ending):
            self._start(self._try(fn), cancellable=False)
        elif reconcile and (is_retry_due or not self._has_reconciled):
            self._is_reconciling = self._has_reconciled = True
            asking = partial(reconcile, *fn.args, **fn.keywords)
            self._start(self._try(asking, f"reconcile:{self.name}"), cancellable=False)
        else:
            self.run.block(
                f"The outcome of action {self.name!r} is unknown. Find out, then resolve it.\n"
                f"{record.doubt or 'Its worker died after the intent was recorded.'}"
            )

    async def _dispatch(self) -> None:
        run, function = self.run, self.run.function

        def is_too_late() -> bool:
            """Nothing but cleanup is dispatched for a task whose cancel reached the store first."""
            return function.is_gone or (run.ledger.header.cancel_requested and not self.is_cleanup)

        if not (self._is_wanted() and await self._is_let_in()):
            return
        update = {"order": run.recorder.replay.next_number(), "undoable": self.safeguards.undo is not None}
        intent = self.record.model_copy(update=update)
        await run.draft.record(StagedCall(self.name, intent, unless=is_too_late))
        if self.name not in run.ledger.actions:
            return
        self.record = intent
        if self._approved and self._binding() != self._approved:
            refusal = ActionFailed("Its arguments were changed while it waited, so it is not what was approved.")
            self.conclude(intent.model_copy(update={"failure": failure_of(refusal)}))
        else:
            await self._try(self.work.fn)

    def _accept(self, verdict: Verdict) -> None:
        try:
            if verdict.value is not None:
                self.work.codec.restore(verdict.value)
        except NoLongerFits as error:
            self.run.block(f"The result given for {self.name!r} does not fit: {error}. Resolve it again.")
            return
        failure = failure_of(ActionFailed(verdict.reason)) if verdict.value is None else None
        self.conclude(self.record.model_copy(update={"value": verdict.value, "failure": failure, "until": None}))

    def _after_value(self, value: Any) -> Update:
        if not self._is_reconciling:
            return super()._after_value(value)
        if isinstance(value, Done):
            return super()._after_value(value.result)
        if isinstance(value, ActionFailed):
            return self._after_error(value)
        return self._after_error(LookupError(f"reconcile returned {value!r}, and not Done(...) or ActionFailed(...)."))

    def _after_error(self, error: BaseException) -> Update:
        if self._proves_no_effect(error):
            return {"failure": failure_of(error)}
        doubt = failure_of(error).traceback
        if isinstance(error, ActionFailed | TaskError):
            doubt += "\nThis does not show that the action had no effect."
            error = RuntimeError(doubt)
        can_find_out = self.safeguards.idempotent or self.safeguards.reconcile
        return {"doubt": doubt, "until": self._time_of_retry(error) if can_find_out else None}

    def _proves_no_effect(self, error: BaseException) -> bool:
        """Whether the error shows that nothing happened. A repeated dispatch's error, or `OverLimit`, does not."""
        if self._is_reconciling:
            return isinstance(error, ActionFailed)
        return self._is_first_try and isinstance(error, ActionFailed | TaskError) and not isinstance(error, OverLimit)

    def _after_unfit_value(self, error: Exception) -> Update:
        """Leave the action in doubt if its result cannot be recorded, because it may have taken effect."""
        return {"doubt": f"It ran, and its outcome cannot be recorded: {error}"}

    def _may_run_again(self, error: BaseException) -> bool:
        return (self.safeguards.idempotent or self._is_reconciling) and not self._proves_no_effect(error)


def _check_call(fn: Callable[..., Any] | None, args: tuple[Any, ...], keywords: dict[str, Any], problem: str) -> None:
    if fn is None:
        return
    try:
        inspect.signature(fn).bind(*args, **keywords)
    except TypeError as error:
        raise TypeError(f"{problem}: {error}.") from None
    except ValueError:  # a built-in with no signature
        pass
