"""`ctx.action`: an effect that is dispatched at most once, and what puts it right when a task is stopped.

The intent is on disk before the function is called. An intent with no outcome is never taken for a failure:
it is settled by `reconcile`, by a second dispatch if the action is idempotent, or by an operator.
"""

import contextvars
import hashlib
import inspect
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

from pydantic import ValidationError

from durabridge.contract import State, Status, TaskKey
from durabridge.engine.ctx import approvals
from durabridge.engine.ctx.approvals import Approval
from durabridge.engine.ctx.steps import Attempt, Retry, Step, current_attempt, discarding, failure_of, invoke
from durabridge.engine.digests import digest
from durabridge.engine.errors import ActionFailed, OverLimit, StepFailed, TaskError, Unwinding
from durabridge.engine.lifecycle import verdict_name
from durabridge.engine.records import Call, Verdict
from durabridge.engine.runs.ledger import Entry, Ledger
from durabridge.engine.runs.run import RESTORE, Run, Wait
from durabridge.engine.values import codec_for, explain

_idempotency_key: Final[contextvars.ContextVar[str]] = contextvars.ContextVar("idempotency_key")


@dataclass(frozen=True, slots=True)
class Done:
    """Says that an action did take effect, and what it would have returned."""

    result: Any = None


def idempotency_key() -> str:
    """Inside an action, its `reconcile` or its `undo`: a UUID that is the same in every run of that action."""
    try:
        return _idempotency_key.get()
    except LookupError:
        raise RuntimeError("idempotency_key() works inside an action, its reconcile or its undo.") from None


def key_of_action(task: TaskKey, action: str) -> str:
    return str(uuid.UUID(bytes=hashlib.sha256(json.dumps([task, action]).encode()).digest()[:16], version=4))


def undo_name(action: str) -> str:
    return f"undo:{action}"


@dataclass(frozen=True, slots=True)
class Action:
    """`step` is the effect, as the function, result type, retry policy and timeout of a step."""

    step: Step
    approval: Approval | None
    reconcile: Callable[..., Any] | None
    undo: Callable[..., Any] | None
    idempotent: bool

    def __post_init__(self) -> None:
        name, fn = self.step.name, self.step.fn
        if getattr(fn.func, "__name__", "") == "<lambda>":
            raise TypeError(
                f"A lambda hides its arguments from the record of an action. Write ctx.action({name!r}, fn, *args)."
            )
        if not isinstance(self.approval, Approval | None):
            raise TypeError(f"approval takes an Approval, such as Approval('Pay?'), not {self.approval!r}.")
        # Now, and not once the effect has happened and cannot be settled or undone.
        _check_call(fn.func, fn.args, fn.keywords, f"The function of action {name!r} cannot take its arguments")
        _check_call(self.reconcile, fn.args, fn.keywords, f"reconcile must take the arguments of action {name!r}")
        _check_call(self.undo, (None,), {}, f"undo must take one argument, the result of action {name!r}")

    async def result(self, reached: list["Action"]) -> Any:
        run, name = self.step.run, self.step.name
        blank = Call(kind="action", digest=self._digest())
        call = await run.recall(name, blank)
        reached.append(self)
        recorded = call
        if call is None:
            if self.approval:
                await approvals.obtain(run, name, blank.digest, self.approval)
            elif approvals.record_name(name) in run.ledger.calls:
                await run.block(f"Action {name!r} was put up for approval, and now needs none. {RESTORE}")
            # If this is a recorded action under a new name, the old one stays unreached and the task blocks.
            await run.wait(Wait(condition=lambda: not run.replay.unreached))
            intent = blank.model_copy(update={"order": run.replay.next_number(), "undoable": self.undo is not None})
            call = await run.work(self._begin(intent), cancellable=False)
        elif decided := run.ledger.calls.get(approvals.record_name(name)):
            await run.replay.take_turn(decided, raises=False)
        call = await self.settle(call)
        return await self.step.deliver(call, replayed=call is recorded)

    async def settle(self, call: Call) -> Call:
        """Find out what became of the action, or block the task."""
        run, name = self.step.run, self.step.name
        asked_now = False
        while not call.is_settled:
            if verdict := run.ledger.mail.get(verdict_name(name)):
                decided = Verdict.model_validate_json(verdict)
                try:
                    if decided.value is not None:
                        self.step.codec.restore(decided.value)
                except ValidationError as error:
                    await run.block(
                        f"The result given for {name!r} does not fit: {explain(error, skip=1)}. Resolve it again."
                    )
                failure = None if decided.value is not None else failure_of(ActionFailed(decided.reason))
                call = call.model_copy(update={"value": decided.value, "failure": failure, "until": None})
                return await run.work(self._record(Attempt(run, name), call), cancellable=False)
            if call.until is not None:
                await run.wait(Wait(until=call.until))
            # With no doubt on record, a crash cut the dispatch off. A stopping task asks before it acts again.
            may_repeat = self.idempotent and (call.until is not None or not call.doubt)
            if may_repeat and not (self.reconcile and run.function_is_over):
                call = await run.work(self._try(call, self._dispatch_again), cancellable=False)
            elif self.reconcile and (call.until is not None or not asked_now):
                asked_now = True
                call = await run.work(self._try(call, self._ask), cancellable=False)
            else:
                await run.block(
                    f"The outcome of action {name!r} is unknown. Find out, then resolve it.\n"
                    f"{call.doubt or 'Its worker died after the intent was recorded.'}"
                )
        return call

    async def reverse(self, call: Call) -> None:
        run, name, undo = self.step.run, undo_name(self.step.name), self.undo
        if undo is None:
            await run.block(f"Action {self.step.name!r} had an undo, and now has none. {RESTORE}")
        fn = discarding(run, partial(self._invoke, partial(undo, await self.step.deliver(call, replayed=False))))
        try:
            await Step(run, name, fn, codec_for(None), self.step.retry or Retry(), self.step.timeout).result(
                afresh=True
            )
        except StepFailed as error:
            await run.block(f"The undo failed. Resume to try again, or undo by hand and resolve {name!r}.\n{error}")

    async def _begin(self, intent: Call) -> Call:
        run, name = self.step.run, self.step.name
        # Nothing is dispatched for a task whose cancel reached the store first.
        await run.draft.record(Entry(name, intent, unless=lambda: run.unwinding or run.ledger.header.cancel_requested))
        if name not in run.ledger.actions:
            raise Unwinding

        async def dispatch() -> Any:
            if self.approval and self._digest() != intent.digest:
                raise ActionFailed("Its arguments were changed while it waited, so it is not what was approved.")
            return await self._dispatch()

        return await self._try(intent, dispatch)

    async def _try(self, call: Call, means: Callable[[], Any]) -> Call:
        run, name, retry = self.step.run, self.step.name, self.step.retry
        attempt = Attempt(run, name, outlives_function=True)
        current_attempt.set(attempt)
        update: dict[str, Any] = {"attempts": call.attempts + 1, "until": None}
        try:
            with self.step.observed(call):
                done = await means()
        except (ActionFailed, TaskError) as error:
            update["failure"] = failure_of(error)
        except BaseException as error:
            update["doubt"] = failure_of(error).traceback
            if (
                (self.idempotent or self.reconcile)
                and retry
                and (pause := retry.pause_after(call.attempts + 1, error)) is not None
            ):
                update["until"] = run.resources.now() + pause
        else:
            try:
                update["value"] = self.step.encode(done)
            except Exception as error:  # it took effect, so this must not pass for a failure
                update["doubt"] = f"It returned, and its result cannot be recorded: {error}"
        return await self._record(attempt, call.model_copy(update=update))

    async def _record(self, attempt: Attempt, call: Call) -> Call:
        run, entry = self.step.run, attempt.conclude(call)
        run.draft.stage(entry)
        if not run.unwinding:
            await run.draft.flush()
        return entry.call

    async def _dispatch(self) -> Any:
        try:
            return await self._invoke(self.step.fn, self.step.timeout)
        except OverLimit as error:  # the engine's word, and not the function's
            raise RuntimeError("It passed a limit, perhaps after it had taken effect.") from error

    async def _dispatch_again(self) -> Any:
        try:
            return await self._dispatch()
        except (ActionFailed, TaskError) as error:
            raise RuntimeError("This try failed, which does not show that the one before did.") from error

    async def _ask(self) -> Any:
        assert self.reconcile is not None
        ask = partial(self.reconcile, *self.step.fn.args, **self.step.fn.keywords)
        try:
            answer = await self._invoke(ask, self.step.timeout)
        except TaskError as error:  # about the looking up, which proves nothing about the action
            raise LookupError(f"reconcile raised {error!r}") from error
        if isinstance(answer, ActionFailed):
            raise answer
        if not isinstance(answer, Done):
            raise LookupError(f"reconcile returned {answer!r}, and not Done(...) or ActionFailed(...).")
        return answer.result

    def _digest(self) -> str:
        fn = self.step.fn
        what = getattr(fn.func, "__qualname__", type(fn.func).__qualname__)
        return digest((what, fn.args, fn.keywords), leave_out=self.step.run.resources.state)

    async def _invoke(self, fn: Callable[[], Any], timeout: float | None = None) -> Any:
        _idempotency_key.set(key_of_action(self.step.run.ledger.key, self.step.name))
        return await invoke(self.step.run, fn, timeout)


def is_owed(ledger: Ledger, name: str, ending: Status) -> bool:
    """Whether this action must still be settled, or undone, before the task may have that ending."""
    call = ledger.actions[name]
    if not call.is_settled:
        return True
    if ending.state == State.COMPLETED or call.value is None or not call.undoable:
        return False
    undo = ledger.calls.get(undo_name(name))
    undone = undo is not None and undo.value is not None
    return not undone and verdict_name(undo_name(name)) not in ledger.mail


async def wind_down(run: Run, reached: list[Action], ending: Status) -> None:
    """Settle and undo, newest first."""
    recorded = run.ledger.actions
    dispatched = [action for action in reached if action.step.name in recorded]
    for action in sorted(dispatched, key=lambda action: recorded[action.step.name].order, reverse=True):
        call = await action.settle(recorded[action.step.name])
        if is_owed(run.ledger, action.step.name, ending):
            await action.reverse(call)


def _check_call(fn: Callable[..., Any] | None, args: tuple[Any, ...], keywords: dict[str, Any], problem: str) -> None:
    if fn is None:
        return
    try:
        inspect.signature(fn).bind(*args, **keywords)
    except TypeError as error:
        raise TypeError(f"{problem}: {error}.") from None
    except ValueError:  # a built-in with no signature
        pass
