"""`ctx.step`: run a function, retry it by its policy, and record how it came out."""

import asyncio
import contextvars
import inspect
import math
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final

from pydantic import ValidationError

from durabridge.contract import Chunk
from durabridge.engine.errors import Rejected, StepError, StepFailed, StepRejected, TaskError, Unwinding
from durabridge.engine.ledger import Entry
from durabridge.engine.records import Call, Failure
from durabridge.engine.reply import Passage
from durabridge.engine.run import Run, Wait
from durabridge.engine.values import Codec, digest, explain, printable
from durabridge.stores import Section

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
        try:
            return min(self.delay * float(self.backoff) ** (attempts - 1), self.max_delay)
        except OverflowError:
            return self.max_delay


@dataclass(slots=True)
class Attempt:
    """What one try at a step has put out. It counts only if the try succeeds."""

    run: Run
    step: str
    passage: Passage = field(default_factory=Passage)
    attached: dict[str, Chunk] = field(default_factory=dict)
    files: dict[tuple[Section, str], bytes] = field(default_factory=dict)

    def discard(self) -> None:
        self.run.reply.retract(self.passage)
        self.run.artifacts -= self.attached.keys()
        self.attached.clear()
        self.files.clear()


current_attempt: Final[contextvars.ContextVar[Attempt | None]] = contextvars.ContextVar("attempt", default=None)


@dataclass(frozen=True, slots=True)
class Step:
    run: Run
    name: str
    fn: partial[Any]
    codec: Codec
    retry: Retry | None = None
    timeout: float | None = None

    async def result(self) -> Any:
        state = self.run.resources.state
        blank = Call(kind="step", digest=digest((self.fn.args, self.fn.keywords), leave_out=state))
        call = await self.run.recall(self.name, blank) or blank
        self.run.reply.write(call.text)
        cause = None
        while call.value is None:
            if call.failure and call.until is None:
                failure = call.failure
                error = _RAISED_AS[failure.visibility](self.name, failure.error_type, failure.message)
                if cause is None:
                    error.add_note(f"Recorded by an earlier run:\n{failure.traceback}")
                raise error from cause
            if call.until is not None:
                await self.run.wait(Wait(until=call.until))
            call, cause = await self.run.work(self._attempt(blank, call.attempts + 1))
        try:
            return self.codec.restore(call.value)
        except ValidationError as error:
            await self.run.block(f"The result of step {self.name!r} no longer fits: {explain(error, skip=1)}.")

    async def _attempt(self, blank: Call, number: int) -> tuple[Call, BaseException | None]:
        attempt = Attempt(self.run, self.name)
        current_attempt.set(attempt)
        outcome: dict[str, Any] = {"attempts": number}
        cause, retry = None, self.retry
        try:
            value = await invoke(self.run, self.fn, self.timeout)
            retry = None  # the work is done, and doing it again would not make its result fit
            outcome |= {"value": self._encode(value), "text": "".join(attempt.passage.pieces)}
            attempt.passage.closed = True
        except BaseException as error:
            cause = error
            attempt.discard()
            if _is_cancelled():  # cut off, not failed: it runs again next time
                raise asyncio.CancelledError from None
            pause = retry.pause_after(number, error) if retry else None
            outcome |= {
                "failure": failure_of(error),
                "until": None if pause is None else self.run.resources.now() + pause,
            }
        entry = Entry(self.name, blank.model_copy(update=outcome), tuple(attempt.attached.values()), attempt.files)
        if _is_cancelled():  # a thread that ran to its end regardless
            self.run.stage(entry)
            raise asyncio.CancelledError
        await self.run.record(entry)
        return entry.call, cause

    def _encode(self, value: Any) -> str:
        settings = self.run.resources.settings
        text = self.codec.record(value)
        if len(text.encode()) > settings.max_result_bytes:
            raise TaskError(settings.over("max_result_bytes", "A step's result"))
        try:
            self.codec.restore(text)
        except ValidationError as error:
            raise TypeError(f"The result does not fit the return annotation: {explain(error, skip=1)}") from None
        return text


async def invoke(run: Run, fn: Callable[[], Any], timeout: float | None) -> Any:
    """Call a user's function, async or not, and return only once it has."""
    try:
        async with asyncio.timeout(timeout) as timer:
            value = fn() if inspect.iscoroutinefunction(fn) else await _in_thread(run, fn)
            if inspect.isawaitable(value):
                if _is_cancelled() and inspect.iscoroutine(value):
                    value.close()
                else:
                    value = await value
                if _is_cancelled():  # whatever it made of being cancelled is not its result
                    raise Unwinding
    except (TimeoutError, Unwinding):
        if not timer.expired():
            raise
    if timer.expired():
        raise TimeoutError(f"It took longer than its timeout of {timeout:g} s.")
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
        visibility="rejection"
        if isinstance(error, Rejected)
        else "public"
        if isinstance(error, TaskError)
        else "private",
    )
