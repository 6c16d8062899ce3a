"""`ctx.step`: run a function, retry it by its policy, and record how it came out."""

import asyncio
import contextvars
import inspect
import math
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final

from pydantic import ValidationError

from durabridge import telemetry
from durabridge.contract import Chunk
from durabridge.engine.digests import digest
from durabridge.engine.errors import (
    Expired,
    OverLimit,
    Rejected,
    StepError,
    StepFailed,
    StepRejected,
    TaskError,
    Unwinding,
)
from durabridge.engine.records import Call, Failure, Visibility
from durabridge.engine.runs.ledger import Entry
from durabridge.engine.runs.reply import Passage
from durabridge.engine.runs.run import RESTORE, Run, Wait
from durabridge.engine.values import Codec, explain, printable

_RAISED_AS: Final = {"private": StepFailed, "public": StepError, "rejection": StepRejected}


@dataclass(frozen=True, slots=True)
class Retry:
    """Up to `attempts` tries in all. The pauses between them are durable timers.

    A `TaskError` is a verdict, not a mishap, and is never retried.
    """

    attempts: int = 3
    delay: float = 1
    backoff: float = 2
    max_delay: float = 300
    on: type[Exception] | tuple[type[Exception], ...] = Exception

    def __post_init__(self) -> None:
        if not (self.attempts >= 1 and self.backoff >= 1 and self.delay >= 0 and 0 <= self.max_delay < math.inf):
            raise ValueError("Retry needs attempts and backoff of at least 1, and finite delays of at least 0.")

    def pause_after(self, attempts: int, error: BaseException) -> float | None:
        if attempts >= self.attempts or isinstance(error, TaskError) or not isinstance(error, self.on):
            return None
        return self.pause(attempts)

    def pause(self, attempts: int) -> float:
        try:
            return min(self.delay * float(self.backoff) ** (attempts - 1), self.max_delay)
        except OverflowError:
            return self.max_delay


@dataclass(slots=True)
class Attempt:
    """What one try at a step has put out. It counts only if the try succeeds."""

    run: Run
    step: str
    outlives_function: bool = False  # an action or an undo, which may still speak when the function may not
    passage: Passage = field(default_factory=Passage)
    attached: dict[str, Chunk] = field(default_factory=dict)

    def conclude(self, call: Call) -> Entry:
        """The entry that records how this attempt came out."""
        if call.value is None:
            self.discard()
        self.passage.closed = True
        turn = self.run.replay.next_number() if call.is_settled else 0
        update = {"turn": turn, "text": "".join(self.passage.pieces), "place": self.passage.place}
        return Entry(self.step, call.model_copy(update=update), tuple(self.attached.values()))

    def discard(self) -> None:
        self.run.draft.reply.retract(self.passage)
        self.run.draft.artifacts -= self.attached.keys()
        self.attached.clear()


current_attempt: Final[contextvars.ContextVar[Attempt | None]] = contextvars.ContextVar("attempt", default=None)


@dataclass(frozen=True, slots=True)
class Step:
    run: Run
    name: str
    fn: partial[Any]
    codec: Codec
    retry: Retry | None = None
    timeout: float | None = None

    async def result(self, *, afresh: bool = False) -> Any:
        """With `afresh`, a failure that an earlier run recorded does not stand."""
        blank = self._blank()
        call = await self.run.recall(self.name, blank) or blank
        if afresh and call.is_settled and call.failure:
            call = blank
        recorded = call
        cause = None
        while not call.is_settled:
            if call.until is not None:
                await self.run.wait(Wait(until=call.until))
            call, cause = await self.run.work(self._attempt(call))
        return await self.deliver(call, replayed=call is recorded, cause=cause)

    async def deliver(self, call: Call, *, replayed: bool, cause: BaseException | None = None) -> Any:
        """A settled call's value or its error, the same on the first run and on every replay."""
        if replayed:
            self.run.draft.reply.write(call.text, Passage(closed=True, place=call.place))
        await self.run.replay.take_turn(call, raises=call.value is None)
        if call.expired:
            raise Expired("The task timed out while it waited.")
        if call.value is None:
            assert call.failure is not None
            error = _RAISED_AS[call.failure.visibility](self.name, call.failure.error_type, call.failure.message)
            if cause is None:
                error.add_note(call.failure.traceback)
            raise error from cause
        try:
            return self.codec.restore(call.value)
        except ValidationError as error:
            await self.run.block(f"The result of {self.name!r} no longer fits: {explain(error, skip=1)}. {RESTORE}")

    def _blank(self) -> Call:
        return Call(kind="step", digest=digest((self.fn.args, self.fn.keywords), leave_out=self.run.resources.state))

    def _after_value(self, value: Any, call: Call) -> dict[str, Any]:
        return {"value": self.encode(value)}

    def _after_error(self, error: BaseException, call: Call) -> dict[str, Any]:
        pause = self.retry.pause_after(call.attempts + 1, error) if self.retry else None
        return {} if pause is None else {"until": self.run.resources.now() + pause}

    async def _attempt(self, call: Call) -> tuple[Call, BaseException | None]:
        attempt = Attempt(self.run, self.name, self.run.function_is_over)
        current_attempt.set(attempt)
        outcome: dict[str, Any] = {"attempts": call.attempts + 1, "failure": None, "until": None}
        cause, returned = None, False
        try:
            with self.observed(call):
                value = await invoke(self.run, self.fn, self.timeout)
            returned = True  # the work is done, and doing it again would not make its result fit
            outcome |= self._after_value(value, call)
        except BaseException as error:
            cause = error
            if _is_cancelled():  # cut off, not failed: it runs again next time
                attempt.discard()
                raise asyncio.CancelledError from None
            outcome |= {"failure": failure_of(error), **({} if returned else self._after_error(error, call))}
        entry = attempt.conclude(call.model_copy(update=outcome))
        if _is_cancelled():  # a thread that ran to its end regardless
            self.run.draft.stage(entry)
            raise asyncio.CancelledError
        await self.run.draft.record(entry)
        return entry.call, cause

    @contextmanager
    def observed(self, call: Call) -> Iterator[None]:
        """Around one try."""
        task, began = self.run.ledger.header.task, time.monotonic()
        labels = {telemetry.TASK_NAME: task.manifest.name, "durabridge.step.kind": call.kind}
        attributes: dict[str, str | int] = {telemetry.TASK_ID: task.key, "durabridge.step.try": call.attempts + 1}
        try:
            with telemetry.span(f"{call.kind} {self.name}", attributes | labels):
                yield
        except BaseException as error:
            labels["error.type"] = type(error).__name__
            raise
        finally:
            telemetry.step_duration.record(time.monotonic() - began, labels)

    def encode(self, value: Any) -> str:
        settings = self.run.resources.settings
        text = self.codec.record(value)
        if len(text.encode()) > settings.max_result_bytes:
            raise OverLimit(settings.over("max_result_bytes", "A step's result"))
        return text


def discarding(run: Run, fn: Callable[[], Any]) -> partial[Any]:
    """`fn` as a step's function that records neither its arguments nor its result."""

    async def call() -> None:
        await invoke(run, fn, None)

    return partial(call)


async def invoke(run: Run, fn: Callable[[], Any], timeout: float | None) -> Any:
    """Call a user's function, async or not, and return only once it has."""
    try:
        async with asyncio.timeout(timeout) as timer:
            value = fn() if inspect.iscoroutinefunction(fn) else await _in_thread(run, fn)
            if inspect.isawaitable(value):
                value = await _in_task(value)
    except (TimeoutError, Unwinding):
        if not timer.expired():
            raise
    if timer.expired():
        raise TimeoutError(f"It took longer than its timeout of {timeout:g} s.")
    return value


async def _in_task(awaitable: Awaitable[Any]) -> Any:
    """In a task of its own, so that what the user's code does with cancellation is not taken for the engine's."""

    async def outcome() -> tuple[Any, BaseException | None]:
        try:
            return await awaitable, None
        except BaseException as error:  # SystemExit would stop the event loop if it left a task
            return None, error

    try:
        if not _is_cancelled():
            value, error = await asyncio.create_task(outcome())
    finally:
        if inspect.iscoroutine(awaitable):
            awaitable.close()  # in case it never started
    if _is_cancelled():  # whatever it made of being cancelled is not its result
        raise Unwinding
    if error:
        raise error
    return value


async def _in_thread(run: Run, fn: Callable[[], Any]) -> Any:
    submitted = run.resources.threads.submit(contextvars.copy_context().run, fn)
    done = asyncio.Event()
    loop = asyncio.get_running_loop()
    submitted.add_done_callback(lambda _: loop.call_soon_threadsafe(done.set))
    while not done.is_set():
        try:
            await done.wait()
        except asyncio.CancelledError:
            # A thread that has started cannot be stopped, so the step is not over until it returns.
            if submitted.cancel():
                raise
    return submitted.result()


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def failure_of(error: BaseException) -> Failure:
    return Failure(
        error_type=type(error).__name__,
        message=printable(str(error)),
        traceback=printable("".join(traceback.format_exception(error))),
        visibility=_visibility(error),
    )


def _visibility(error: BaseException) -> Visibility:
    if isinstance(error, Rejected):
        return "rejection"
    return "public" if isinstance(error, TaskError) else "private"
