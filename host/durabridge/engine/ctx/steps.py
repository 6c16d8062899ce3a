"""`ctx.step`: call a function, retry it if its policy says so, and record the outcome.

A step first looks up its record. If an earlier run stored an outcome, the caller gets that at its turn. Otherwise the
step waits until the run lets it start, passes its limits and budgets (`gates.py`), and makes one try in an asyncio task
of its own (`runs/jobs.py`). A value or a final error becomes the outcome. An error that will be retried is stored with
the time of the next try, so the task can park until then. A try that is cut off stores no outcome, and runs again.

Polls and actions are subclasses of `Step`. They override when to try, and what a value or an error means.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Final, TypeAlias

from durabridge.engine.budgets.amounts import Amounts, plus
from durabridge.engine.budgets.gate import BudgetGate, current_gate
from durabridge.engine.budgets.spelling import check_units
from durabridge.engine.ctx.calls import Calls, DurableCall
from durabridge.engine.ctx.gates import Gate
from durabridge.engine.ctx.mixups import hidden_in
from durabridge.engine.ctx.retries import Retry, RetryAfter
from durabridge.engine.errors import Expired, OverLimit, TaskError
from durabridge.engine.failures import failure_of, rebuild
from durabridge.engine.limits.limit import Limit, LimitRule
from durabridge.engine.limits.permits import current_permit
from durabridge.engine.limits.waiting import LimitGate
from durabridge.engine.runs import shutdown
from durabridge.engine.runs.attempts import Attempt, perform
from durabridge.engine.runs.jobs import Job
from durabridge.engine.runs.ledger import StagedCall
from durabridge.engine.runs.waits import Kind, Wait
from durabridge.engine.task.records import CallRecord, shown_name
from durabridge.engine.values import Codec, NoLongerFits, codec_for
from durabridge.engine.values.digests import Arguments
from durabridge.retry_after import asked_pause

Update: TypeAlias = dict[str, Any]
"""Fields of a record."""

MOST_SPANS: Final = 10
"""A poll may be tried without end, and its record must not grow with that."""

_EMPTY: Final = CallRecord(kind="")  # to copy it is quicker than to fill in dozens of defaults


@dataclass(slots=True)
class Work:
    """What to call, and how. A step that `is_nested` may make calls of its own."""

    fn: partial[Any]
    codec: Codec
    retry: Retry | None = None
    timeout: float | None = None
    is_nested: bool = False
    reserve: Amounts | None = None  # None if no budget holds it back
    limits: tuple[Limit, ...] = ()
    rules: tuple[LimitRule, ...] = ()  # in place of `limits`: what another call's came to


class DecoratedCall(partial[Any]):
    """A call of a `@step` or an `@action`. All that it is given counts as its `arguments`, whatever the class."""

    arguments: Arguments


class Step(DurableCall):
    kind: ClassVar[str] = "step"
    waits_as = Kind.STEP
    only_looks: ClassVar[bool] = False
    _new_attempt: Callable[..., Attempt] = Attempt

    def __init__(self, calls: Calls, name: str, work: Work, *, takes_turn: bool = True) -> None:
        super().__init__(calls.run, name, takes_turn=takes_turn)
        if self.nest and self.waits_as is Kind.STEP:
            self.waits_as = Kind.INNER
        self.calls = calls
        self.work = work
        fn = work.fn
        self.arguments = fn.arguments if isinstance(fn, DecoratedCall) else Arguments(self._compared(), calls.digester)
        self._made_at = calls.run.function.moves
        self._variables = copy_context()
        self.job: Job | None = None
        self.rules = calls.permit_queues.rules_for(work.limits, fn) if work.limits else work.rules
        self._limit_gate = LimitGate(calls.permit_queues, self.rules) if self.rules else None
        self.budget_gate = self._gate_of_budgets() if calls.run.function.has_budget else None
        self._gates: list[Gate] = [it for it in (self._limit_gate, self.budget_gate) if it]

    async def result(self) -> Any:
        await self.look_up()
        return await self.deliver(await self.outcome())

    async def look_up(self) -> CallRecord | None:
        fn, mix_ups = self.work.fn, self.calls.mix_ups
        hidden = hidden_in(fn) if self.takes_turn and not isinstance(fn, DecoratedCall) else {}
        captured = mix_ups.sketch(hidden) if hidden else None
        branch = self.run.function.branch().id
        known = {"kind": self.kind, "digest": self.arguments.digest, "branch": branch, "captured": captured}
        blank = _EMPTY.model_copy(update=known)
        recorded = await self.recall(blank)
        sign = mix_ups.sign(fn, hidden, blank, recorded) if hidden else None
        if sign:
            await self.run.diverge(
                f"ctx.{self.kind}({self.name!r}) may have been mixed up with another call: {sign}. "
                "Name a step after what it works on, or use @step."
            )
        return recorded

    async def deliver(self, record: CallRecord) -> Any:
        """Return the value or raise the error, always rebuilt from the record, so a first run matches a replay."""
        if record.expired:
            raise Expired("The task timed out while it waited.")
        if record.value is None:
            assert record.failure is not None
            raise rebuild(shown_name(self.name), record.failure)
        try:
            return self.work.codec.restore(record.value)
        except NoLongerFits as error:
            await self.run.diverge(f"The result of {self.name!r} no longer fits: {error}.")

    def carry_on(self) -> None:
        is_added = self.waits_as is Kind.STEP and self.run.recorder.replay.has_more_of(self.record.branch)
        wait = Wait(Kind.ADDED_STEP if is_added else self.waits_as, self._after_wait, until=self.record.until or 0)
        wait.is_look = self.only_looks
        for gate in self._gates:
            wait = gate.held(wait)
        self.wait_for(wait)

    def give_up(self) -> None:
        super().give_up()
        for gate in self._gates:
            gate.give_up()
        if self.job:
            self.run.jobs.cancel(self.job)
        else:
            self._release_gates()

    # What polls and actions override.

    def _compared(self) -> tuple[Any, ...]:
        return self.work.fn.args, self.work.fn.keywords

    def _proceed(self) -> None:
        self._start(self._try_if_let_in(), cancellable=not self.nest)  # a nest stops its own

    def _after_value(self, value: Any) -> Update:
        return {"value": self._encode(value)}

    def _after_error(self, error: BaseException) -> Update:
        return {"failure": failure_of(error), "until": self._time_of_retry(error)}

    def _after_unfit_value(self, error: Exception) -> Update:
        """Fail without a retry if the result cannot be recorded, since another try would not change that."""
        return {"failure": failure_of(error)}

    def _may_run_again(self, error: BaseException) -> bool:
        return True

    def _wants_outcome(self) -> bool:
        return not self.record.is_cancelled

    def _pause_asked_by(self, error: BaseException) -> float:
        """Return how long this error asks everyone who shares the step's limits to pause."""
        return asked_pause(error, self.run.resources.now())

    # One try.

    def _after_wait(self) -> None:
        self.wait = None  # break the reference cycle
        self._proceed()
        if not self.job:
            self._release_gates()

    def _gate_of_budgets(self) -> BudgetGate | None:
        reserve = self.work.reserve
        if reserve is None or self._is_exempt():
            return None
        return BudgetGate(self.run, reserve, self.nest.budget_gate if self.nest else None)

    def _is_exempt(self) -> bool:
        """Whether this step is cleanup, which no budget holds back."""
        function = self.run.function
        return function.is_cleaning_up() or function.is_in_finally() or bool(self.nest and self.nest.step.is_exempt)

    async def _is_let_in(self) -> bool:
        try:
            for gate in self._gates:
                if not await gate.enter():
                    return False
            return self._is_wanted()
        except TaskError as refusal:
            if self._is_wanted():
                update = {"failure": failure_of(refusal.with_traceback(None)), "until": None}
                self.conclude(self.record.model_copy(update=update))
            return False

    def _is_wanted(self) -> bool:
        return self.is_awaited and not self.run.function.is_gone

    async def _try_if_let_in(self) -> None:
        may_start = await self._is_let_in() if self._gates else self._is_wanted()
        if may_start:
            await self._try(self.work.fn)

    def _release_gates(self) -> None:
        for gate in self._gates:
            gate.release()

    def _spend(self, amounts: Amounts) -> None:
        if asyncio._get_running_loop() is self.run.loop:
            self._count(amounts)
        else:
            self.run.loop.call_soon_threadsafe(self._count, amounts)
        check_units(amounts, self.run.meter.spending.caps, "spend")

    def _count(self, amounts: Amounts) -> None:
        self.record = self.record.model_copy(update={"used": plus(self.record.used or {}, amounts)})
        self.run.meter.count(amounts)
        gate = current_gate.get() or self.budget_gate
        if gate:
            gate.count(amounts)

    def _start(self, job: Coroutine[Any, Any, None], *, cancellable: bool = True) -> None:
        self.job = self.run.jobs.start(job, self._variables, cancellable=cancellable, then=self._after_job)

    def _after_job(self) -> None:
        self.job = None
        self._release_gates()
        if self.is_awaited and not (self.has_outcome or self.run.function.is_gone):
            self.carry_on()

    async def _try(self, fn: partial[Any], name: str = "") -> None:
        run, resources, record, job = self.run, self.run.resources, self.record, self.job
        assert job is not None
        run.jobs.guard(self.arguments, function_has_moved=run.function.moves != self._made_at)
        if not self.arguments.are_as_digested():  # the function has changed them since it made the call
            args, keywords = map(self.arguments.as_they_were, (fn.args, tuple(fn.keywords.values())))
            fn = partial(fn.func, *args, **dict(zip(fn.keywords, keywords, strict=True)))
        attempt = self._new_attempt(
            run.ledger.header.task,
            name or shown_name(self.name),
            record.kind,
            record.attempts + 1,
            fn,
            job,
            self.work.timeout,
            on_outwait=partial(run.jobs.do_not_wait_for, job),
            on_spend=self._spend,
        )
        permit = self._limit_gate.permit if self._limit_gate else None
        if self.nest:
            self.nest.prepare(attempt)
        if permit or not self.nest:
            current_permit.set(permit)
        current_gate.set(None if self.waits_as is Kind.ACTION else self.budget_gate)  # no action is stopped halfway
        attempt.on_start = permit.start if permit else None
        signals = resources.shutdown.signals
        began = resources.now()
        value, error = None, None
        try:
            value = await self._perform(attempt)
        except BaseException as raised:
            error = raised
        if permit and error:
            permit.pause_all(self._pause_asked_by(error))
        misuse = run.jobs.release(self.arguments)
        is_going_down = resources.shutdown.has_begun or resources.shutdown.signals != signals
        if (error and job.is_cancelled) or not self._wants_outcome():  # cut off, which is no outcome
            self._record(attempt, began, None)
        elif error and is_going_down and self._may_run_again(error):
            pause = 0 if resources.shutdown.has_begun else shutdown.RETRY_SECONDS
            self._record(attempt, began, {"attempts": record.attempts, "until": resources.now() + pause})
        else:
            self._record(attempt, began, self._judge(value, error, misuse))

    def _perform(self, attempt: Attempt) -> Awaitable[Any]:
        return perform(attempt, self.run.wrappers, self.run.resources.threads)

    def _judge(self, value: Any, error: BaseException | None, misuse: str | None) -> Update:
        try:
            if misuse:
                raise TypeError(
                    f"{shown_name(self.name)!r} {misuse}. "
                    "Return the new value, or work on a copy. Keep a client in ctx.state or a module."
                ) from error
            return self._after_error(error) if error else self._after_value(value)
        except Exception as unfit:
            return self._after_unfit_value(unfit)

    def _record(self, attempt: Attempt, began: float, update: Update | None) -> None:
        draft, passage = self.run.draft, attempt.passage
        if update is None or update.get("value") is None:
            draft.reply.retract(passage)
            draft.artifacts -= attempt.attached.keys()
            attempt.attached.clear()
        passage.closed = True
        self._release_gates()
        if update is None:
            return
        fresh = {"attempts": attempt.number, "failure": None, "until": None, "attached": tuple(attempt.attached)}
        span = _to_the_millisecond(began), _to_the_millisecond(max(0, self.run.resources.now() - began))
        left = {"spans": (*self.record.spans, span)[-MOST_SPANS:], "text": passage.text, "place": passage.place}
        record = self.record.model_copy(update=fresh | update | left)
        if record.is_settled:
            self.conclude(record, tuple(attempt.attached.values()))
        else:
            self.record = self.run.recorder.marked(record)
            draft.stage(StagedCall(self.name, self.record), seconds=0)

    def _time_of_retry(self, error: BaseException) -> float | None:
        retry = self.work.retry or (Retry() if isinstance(error, RetryAfter) else None)
        now = self.run.resources.now()
        pause = retry.pause_after(self.record.attempts + 1, error, now) if retry else None
        return None if pause is None else now + pause

    def _encode(self, value: Any) -> str:
        settings = self.run.resources.settings
        text = self.work.codec.record(value)
        if len(text.encode()) > settings.max_result_bytes:
            raise OverLimit(settings.over("max_result_bytes", "A step's result"))
        return text


class Chore(Step):
    """An undo or a notification: a step of the engine's own, which records neither its argument nor its result."""

    waits_as = Kind.ACTION
    only_looks = True  # nothing that clients see comes of a try that fails

    def __init__(
        self,
        calls: Calls,
        name: str,
        fn: partial[Any],
        retry: Retry,
        timeout: float | None = None,
        rules: tuple[LimitRule, ...] = (),
    ) -> None:
        super().__init__(calls, name, Work(fn, codec_for(None), retry, timeout, rules=rules), takes_turn=False)

    def _compared(self) -> tuple[Any, ...]:
        return (), {}

    def _after_value(self, value: Any) -> Update:
        return super()._after_value(None)


def _to_the_millisecond(seconds: float) -> float:
    return round(seconds * 1000) / 1000  # `round(seconds, 3)` goes by way of text, which is slow
