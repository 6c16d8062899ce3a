"""One run of a task: from a claim until it parks, is handed back or ends.

The function and its steps only stage what they want written. `Run.perform` is the one writer: it commits
what is staged, wakes waits that are over, and decides when to stop. Then it cancels whatever is still going,
and waits for all of it to return. `workers/execution.py` commits the ending.
"""

import asyncio
import math
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Final, NoReturn, TypeVar

from durabridge.contract import Part, Question, State, Status
from durabridge.engine.errors import OverLimit, Rejected, TaskError, Unwinding, headline
from durabridge.engine.lifecycle import Block, Ending, Finish, HandBack, Park
from durabridge.engine.records import Call, Input
from durabridge.engine.runs.branches import only_waits_for
from durabridge.engine.runs.draft import Draft
from durabridge.engine.runs.ledger import Ledger
from durabridge.engine.runs.replay import Replay
from durabridge.engine.values import printable
from durabridge.logs import logger
from durabridge.settings import Settings
from durabridge.stores import Clock

T = TypeVar("T")

QUIET_TURNS: Final = 32
"""Turns of the event loop with no `ctx` activity that show the function to be waiting. A result needs
about two to pass through each level of `gather` or `TaskGroup`."""

RECANCEL_SECONDS: Final = 5
LINGER_SECONDS: Final = 0.1
CATCH_UP_SECONDS: Final = 30
RESTORE: Final = "Restore the code that it started with, then resume it."


@dataclass(frozen=True, slots=True)
class Resources:
    """What the runs of one process share."""

    settings: Settings
    now: Clock
    threads: Executor
    state: Any


@dataclass(frozen=True, slots=True)
class Wait:
    """Over when the mail is there, the time has come or the condition holds.

    A question's `patience` starts when it is shown.
    """

    until: float | None = None
    mail: str | None = None
    signal: str | None = None
    question: Question | None = None
    patience: float | None = None
    condition: Callable[[], bool] = bool


@dataclass(frozen=True, slots=True)
class Outcome:
    """Why a run stopped. `problem` is for the operator."""

    ending: Ending
    problem: str | None = None
    result: Part | None = None


class Run:
    def __init__(self, ledger: Ledger, resources: Resources) -> None:
        self.ledger = ledger
        self.resources = resources
        self.input = Input(arguments="", fingerprint="")
        self.outcome: Outcome | None = None
        self.unwinding = False
        self.function_is_over = False
        self.must_go_on = False  # new steps start even during a shutdown, since a step in flight needs them
        self.parkable = 0  # blocks in which the function vouches that it waits for nothing but `ctx`
        self._poked = asyncio.Event()
        self.draft = Draft(ledger, self._poked.set)
        self.replay: Replay  # set by `load`
        self.names: set[str] = set()
        self._jobs: dict[asyncio.Task[Any], bool] = {}  # and whether each may be cancelled
        self._waits: dict[asyncio.Future[None], Wait] = {}
        self._activity = 0
        self._newest_version = 0
        self._leave_by = math.inf

    # For the runner.

    def hint(self, version: int) -> None:
        self._newest_version = version
        self._poked.set()

    def leave(self) -> None:
        """Start no more steps, give those in flight a little time, and hand the task back."""
        self._leave_by = min(self._leave_by, time.monotonic() + self.resources.settings.shutdown_seconds)
        self.ledger.give_up_at = self._leave_by
        self._poked.set()

    async def load(self) -> None:
        self.input = await self.ledger.load()
        if self.ledger.header.fence > 1:
            self.draft.continue_from(await self.ledger.content(self.ledger.key, self.ledger.header.task.revision))
        self.replay = Replay(self.ledger.calls, self._stir, self.draft.reply.end_replay)

    async def perform(
        self, function: Callable[[], Awaitable[Part | None]], interruption: Callable[[], Outcome | None]
    ) -> Outcome:
        """Run a function until it ends or only waits, or until there is an interruption."""
        self.outcome, self.unwinding = interruption(), False
        main = asyncio.create_task(self._call(function))
        main.add_done_callback(lambda _: self._stir())
        try:
            await asyncio.sleep(0)
            return await self._drive(main, interruption)
        finally:
            await self._unwind(main)

    # For `ctx` calls.

    async def enter(self) -> None:
        """The start of every call."""
        self._activity += 1
        # Replays and loops of writes never wait for anything, so now and then let other tasks run.
        if self.function_is_over or self._activity % 256 == 0:
            await asyncio.sleep(0)
        if self.function_is_over:
            raise Unwinding

    def take_name(self, name: str, kind: str) -> None:
        settings = self.resources.settings
        if not isinstance(name, str) or not name or name != printable(name):
            raise ValueError(f"The name of a ctx.{kind} call must be text, not {name!r}.")
        if name in self.names:
            raise ValueError(
                f"The name {name!r} is used twice in this task. In a loop, add the index: f'{name}-{{i}}'."
            )
        if len(self.names) >= settings.max_steps and not self.function_is_over:
            raise OverLimit(settings.over("max_steps", "The number of steps"))
        self.names.add(name)

    async def recall(self, name: str, call: Call) -> Call | None:
        """Take a name for this call, and return its record if an earlier run made one."""
        self.take_name(name, call.kind)
        if (recorded := self.ledger.calls.get(name)) is None:
            return None
        if recorded.kind != call.kind:
            await self.block(f"{name!r} was recorded by ctx.{recorded.kind}, and is now ctx.{call.kind}. {RESTORE}")
        if recorded.digest != call.digest:
            await self.block(
                f"ctx.{call.kind}({name!r}) was recorded with other arguments than it has now: the code has changed, "
                f"or they come from the time, from chance or from an object that a step changes. {RESTORE}"
            )
        if name in self.replay.unreached:
            self.replay.unreached.remove(name)
            self._stir()
        return recorded

    def function_for(self, name: str, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Where a test puts its stub."""
        return fn

    async def block(self, problem: str) -> NoReturn:
        self._end(Outcome(Block(), problem))
        await self._forever()

    async def work(self, job: Coroutine[Any, Any, T], *, cancellable: bool = True) -> T:
        """Start something new, which the run must not be parked in the middle of."""
        try:
            await self.replay.end()
            if (self._leave_by < math.inf and not self.must_go_on) or self.outcome or self.unwinding:
                await self._forever()
        except BaseException:
            job.close()
            raise
        return await self.attend(job if cancellable else self._unless_unwinding(job), cancellable=cancellable)

    async def attend(self, job: Coroutine[Any, Any, T], *, cancellable: bool = True) -> T:
        """Like `work`, for what a replay needs even when the run may start nothing new."""
        task = asyncio.create_task(job)
        self._jobs[task] = cancellable
        self._activity += 1
        task.add_done_callback(self._job_done)
        return await (task if cancellable else asyncio.shield(task))

    async def wait(self, wait: Wait) -> None:
        if self._is_over(wait):
            return
        over = asyncio.get_running_loop().create_future()
        self._waits[over] = wait
        self._stir()
        try:
            await over
        finally:
            del self._waits[over]
            self._stir()

    # The run's own loop.

    async def _call(self, function: Callable[[], Awaitable[Part | None]]) -> None:
        try:
            self._end(Outcome(Finish(Status(State.COMPLETED)), result=await function()))
        except BaseException as error:  # even SystemExit, which would otherwise stop the whole worker
            if not self.unwinding:
                self._end(_failure(error))

    async def _drive(self, main: asyncio.Task[None], interruption: Callable[[], Outcome | None]) -> Outcome:
        catch_up_by = time.monotonic() + CATCH_UP_SECONDS
        still = (-1, 0.0)  # the count of activity, and since when it has been that
        while True:
            self._poked.clear()
            if self._newest_version > self.ledger.header.version:
                await self.ledger.refresh()
            leaving = self._leave_by < math.inf
            self._end(interruption() or (Outcome(HandBack()) if time.monotonic() >= self._leave_by else None))
            for over, wait in self._waits.items():
                if not over.done() and self._is_over(wait):
                    over.set_result(None)
            # A replay goes on to its last recorded action, because only the code knows how to undo them.
            if self.outcome and not (self.replay.unreached and isinstance(self.outcome.ending, Finish)):
                return self.outcome
            may_rest = self._waits or leaving or main.done() or self.replay.held
            lingering = False
            if may_rest and not self._jobs and await self._stays_quiet():
                at_rest = only_waits_for(main, self._waits.keys() | self.replay.held)
                if self.parkable and not self.replay.unreached:
                    # A framework's own waits cannot be read, so give it a moment to make its next call.
                    still = still if still[0] == self._activity else (self._activity, time.monotonic())
                    at_rest = at_rest or time.monotonic() - still[1] >= LINGER_SECONDS
                # A branch that waits for something else may be on its way to a recorded action.
                caught_up = at_rest or not self.replay.unreached or time.monotonic() > catch_up_by
                if self.replay.held and caught_up:
                    self.replay.move_on()
                elif leaving:
                    return Outcome(HandBack())
                elif at_rest or (self.outcome and caught_up):
                    return self.outcome or Outcome(self._park())
                else:
                    lingering = True
                    self._show_questions()
            if time.monotonic() >= self.draft.commit_by:
                await self.draft.commit(self.draft.reply.changes())
            else:
                await self._idle(LINGER_SECONDS if lingering else math.inf)

    async def _stays_quiet(self) -> bool:
        before = self._activity
        for _ in range(QUIET_TURNS):
            await asyncio.sleep(0)
            if self._activity != before:
                self._poked.set()
                return False
        return True

    async def _idle(self, seconds: float) -> None:
        seconds = min(seconds, min(self.draft.commit_by, self._leave_by) - time.monotonic())
        timers = [None if self.outcome else self.ledger.header.deadline, *(it.until for it in self._waits.values())]
        if (timer := _earliest(timers)) is not None:
            # The store's clock can jump, so do not sleep all the way.
            seconds = min(seconds, timer - self.resources.now(), self.resources.settings.poll_seconds or 1)
        with suppress(TimeoutError):
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                await self._poked.wait()

    def _show_questions(self) -> None:
        """A question's time starts when it is first shown."""
        shown = {question.id: question for question in self.ledger.header.task.status.questions}
        for over, wait in self._waits.items():
            if wait.question and wait.question.id not in shown and not self.outcome:
                until = None if wait.patience is None else self.resources.now() + wait.patience
                question = replace(wait.question, expires_at=until)
                self._waits[over] = replace(wait, until=until, question=question, patience=None)
                self.draft.open(question)

    def _park(self) -> Park:
        self._show_questions()
        waits = self._waits.values()
        return Park(
            mail=self.ledger.header.mail,
            until=_earliest([wait.until for wait in waits]),
            questions=tuple(wait.question for wait in waits if wait.question),
            signals=tuple(wait.signal for wait in waits if wait.signal),
        )

    async def _unwind(self, main: asyncio.Task[None]) -> None:
        self.unwinding = self.function_is_over = True
        self.replay.abandon()
        self.draft.release_waiters()
        for over in self._waits:
            over.cancel()
        while pending := {task for task in (main, *self._jobs) if not task.done()}:
            for task in pending:
                if self._jobs.get(task, True):
                    task.cancel()
            _, slow = await asyncio.wait(pending, timeout=RECANCEL_SECONDS)
            if slow:
                logger.warning("Task %s is stopping, and waits for its code to return.", self.ledger.key)

    def _end(self, outcome: Outcome | None) -> None:
        if outcome and not self.outcome and not self.unwinding:
            self.outcome = outcome
            self._stir()

    async def _unless_unwinding(self, job: Coroutine[Any, Any, T]) -> T:
        """The run can end before a job's first turn. One that no cancel can stop must then not begin."""
        if self.unwinding:
            job.close()
            raise Unwinding
        return await job

    async def _forever(self) -> NoReturn:
        """Hold a call back until the run unwinds."""
        if not self.unwinding:
            await self.wait(Wait())
        raise Unwinding

    def _is_over(self, wait: Wait) -> bool:
        is_due = wait.until is not None and self.resources.now() >= wait.until
        return is_due or wait.mail in self.ledger.mail or wait.condition()

    def _job_done(self, task: asyncio.Task[Any]) -> None:
        del self._jobs[task]
        self._stir()

    def _stir(self) -> None:
        self._activity += 1
        self._poked.set()


def _earliest(times: list[float | None]) -> float | None:
    return min((at for at in times if at is not None), default=None)


def _failure(error: BaseException) -> Outcome:
    cause = error
    while isinstance(cause, BaseExceptionGroup):  # a TaskGroup wraps what its branches raise
        cause = cause.exceptions[0]
    if isinstance(cause, TaskError):
        state = State.REJECTED if isinstance(cause, Rejected) else State.FAILED
        return Outcome(Finish(Status(state, printable(str(cause)))))
    problem = f"{headline(cause)}\n{''.join(traceback.format_exception(error)).rstrip()}"
    return Outcome(Finish(Status(State.FAILED, internal=True)), problem)
