"""One run of a task: from a claim until it parks, is handed back or ends.

The function and its steps only stage what they want written. `Run.supervise` is the one writer: it
commits what is staged, wakes waits that are over, and decides when the run ends. Then it cancels
whatever is still going, waits for all of it to return, and only after that commits the ending.
"""

import asyncio
import logging
import math
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Final, NoReturn, TypeVar

from durabridge.contract import Part, Question, State, Status, TextPart
from durabridge.engine.errors import Rejected, TaskError, Unwinding
from durabridge.engine.ledger import Entry, Ledger
from durabridge.engine.lifecycle import Block, Checkpoint, Ending, Finish, HandBack, Park
from durabridge.engine.records import PROBLEM, Call, Input
from durabridge.engine.reply import ReplyText
from durabridge.engine.values import printable
from durabridge.settings import Settings
from durabridge.stores import Clock

logger = logging.getLogger("durabridge")
T = TypeVar("T")

BATCH_SECONDS: Final = 0.025
"""How long text and progress wait for company before they get a commit of their own."""

QUIET_TURNS: Final = 32
"""Turns of the event loop with no `ctx` activity that show the function to be waiting. A result needs
about two to pass through each level of `gather` or `TaskGroup`."""

RECANCEL_SECONDS: Final = 5


@dataclass(frozen=True, slots=True)
class Resources:
    """What the runs of one process share."""

    settings: Settings
    now: Clock
    threads: Executor
    state: Any


@dataclass(frozen=True, slots=True)
class Wait:
    """Over when the mail is there or the time has come. A question's time starts when it is shown."""

    until: float | None = None
    mail: str | None = None
    signal: str | None = None
    question: Question | None = None
    patience: float | None = None


class Run:
    def __init__(self, ledger: Ledger, resources: Resources) -> None:
        self.ledger = ledger
        self.resources = resources
        self.reply = ReplyText("")
        self.input = Input(arguments="", fingerprint="")
        self.artifacts: set[str] = set()
        self.unwinding = False
        self._names: set[str] = set()
        self._jobs: set[asyncio.Task[Any]] = set()
        self._waits: dict[asyncio.Future[None], Wait] = {}
        self._activity = 0
        self._poked = asyncio.Event()
        self._newest_version = 0
        self._leave_by = math.inf

        self._entries: list[Entry] = []
        self._committed: list[asyncio.Future[None]] = []
        self._progress: str | None = None
        self._withdrawn: set[str] = set()
        self._commit_by = math.inf

        self._ending: Ending | None = None
        self._result: Part | None = None
        self._problem: str | None = None

    # For the runner.

    def hint(self, version: int) -> None:
        self._newest_version = version
        self._poked.set()

    def leave(self) -> None:
        """Start no more steps, give those in flight a little time, and hand the task back."""
        self._leave_by = min(self._leave_by, time.monotonic() + self.resources.settings.shutdown_seconds)
        self.ledger.give_up_at = self._leave_by
        self._poked.set()

    async def supervise(self, function: Callable[[], Awaitable[Part | None]]) -> None:
        await self._load()
        if not (ending := self._reason_to_stop()):
            main = asyncio.create_task(self._call(function))
            try:
                await asyncio.sleep(0)
                ending = await self._drive()
            finally:
                await self._unwind(main)
        await self._commit(ending)
        if self._problem:
            task = self.ledger.header.task
            logger.error("Task %s (%s) is %s: %s", task.key, task.manifest.name, task.status.state, self._problem)

    # For `ctx` calls.

    async def enter(self) -> None:
        """The start of every call."""
        self._activity += 1
        # Replays and loops of writes never wait for anything, so now and then let other tasks run.
        if self.unwinding or self._activity % 256 == 0:
            await asyncio.sleep(0)
        if self.unwinding:
            raise Unwinding

    async def recall(self, name: str, call: Call) -> Call | None:
        """Take a name for this call, and return its record if an earlier run made one."""
        await self.enter()
        settings = self.resources.settings
        if not isinstance(name, str) or not name or name != printable(name):
            raise ValueError(f"The name of a ctx.{call.kind} call must be text, not {name!r}.")
        if name in self._names:
            raise ValueError(
                f"The name {name!r} is used twice in this task. In a loop, add the index: f'{name}-{{i}}'."
            )
        if len(self._names) >= settings.max_steps:
            raise TaskError(settings.over("max_steps", "The number of steps"))
        self._names.add(name)
        if name not in self.ledger.calls:
            return None
        recorded = Call.model_validate_json(self.ledger.calls[name])
        if recorded.kind != call.kind:
            await self.block(f"{name!r} was recorded by ctx.{recorded.kind}, and is now ctx.{call.kind}.")
        if recorded.digest != call.digest:
            await self.block(f"ctx.{call.kind}({name!r}) was recorded with other arguments than it has now.")
        return recorded

    def name_artifact(self, name: str) -> None:
        if name in self.artifacts:
            raise ValueError(f"The artifact {name!r} is attached twice. In a loop, add the index to its name.")
        self.artifacts.add(name)

    async def block(self, reason: str) -> NoReturn:
        self._end(Block(), problem=f"{reason} Restore the code that it started with, then resume it.")
        await self._forever()

    async def work(self, job: Coroutine[Any, Any, T]) -> T:
        """Do something that the run must not be parked in the middle of."""
        if self._leave_by < math.inf or self._ending or self.unwinding:
            job.close()
            await self._forever()
        task = asyncio.create_task(job)
        self._jobs.add(task)
        task.add_done_callback(self._job_done)
        return await task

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

    def stage(self, entry: Entry) -> None:
        self._entries.append(entry)
        self.commit_soon()

    async def record(self, entry: Entry) -> None:
        """Stage an entry and wait until it is on disk."""
        committed = asyncio.get_running_loop().create_future()
        self._entries.append(entry)
        self._committed.append(committed)
        self.commit_soon(0)
        await committed

    def report(self, progress: str) -> None:
        self._progress = progress
        self.commit_soon()

    def withdraw(self, question_id: str) -> None:
        if not self.unwinding:
            self._withdrawn.add(question_id)
            self.commit_soon()

    def commit_soon(self, seconds: float = BATCH_SECONDS) -> None:
        if (commit_by := time.monotonic() + seconds) < self._commit_by:
            self._commit_by = commit_by
            self._poked.set()

    # The run's own loop.

    async def _load(self) -> None:
        self.input = await self.ledger.load()
        if self.ledger.header.fence > 1:
            content = await self.ledger.content(self.ledger.key, self.ledger.header.task.revision)
            self.reply = ReplyText(content.reply.text if isinstance(content.reply, TextPart) else "")
            self.artifacts = {artifact.name for artifact in content.artifacts}

    async def _call(self, function: Callable[[], Awaitable[Part | None]]) -> None:
        try:
            result = await function()
        except BaseException as error:  # even SystemExit, which would otherwise stop the whole worker
            if not self.unwinding:
                self._end(*_failure(error))
        else:
            self._result = result
            self._end(Finish(Status(State.COMPLETED)))

    async def _drive(self) -> Ending:
        while True:
            self._poked.clear()
            if self._newest_version > self.ledger.header.version:
                await self.ledger.refresh()
            if ending := self._reason_to_stop():
                return ending
            for over, wait in self._waits.items():
                if not over.done() and self._is_over(wait):
                    over.set_result(None)
            leaving = self._leave_by < math.inf
            if (self._waits or leaving) and not self._jobs and await self._stays_quiet():
                return HandBack() if leaving else self._park()
            if time.monotonic() >= self._commit_by:
                await self._commit()
            else:
                await self._idle()

    def _reason_to_stop(self) -> Ending | None:
        header = self.ledger.header
        if header.cancel_requested:
            self._end(Finish(Status(State.CANCELED)))
        elif header.deadline is not None and self.resources.now() >= header.deadline:
            limit = header.deadline - header.task.created_at
            self._end(Finish(Status(State.FAILED, f"The task did not finish within its limit of {limit:g} s.")))
        elif header.crashes >= self.resources.settings.max_crashes:
            problem = f"Its worker died {header.crashes} times in a row with no step finished (max_crashes)."
            self._end(Finish(Status(State.FAILED, internal=True)), problem)
        elif time.monotonic() >= self._leave_by:
            self._end(HandBack())
        return self._ending

    async def _stays_quiet(self) -> bool:
        before = self._activity
        for _ in range(QUIET_TURNS):
            await asyncio.sleep(0)
            if self._activity != before:
                self._poked.set()
                return False
        return True

    async def _idle(self) -> None:
        seconds = min(self._commit_by, self._leave_by) - time.monotonic()
        timers = [self.ledger.header.deadline, *(wait.until for wait in self._waits.values())]
        if (timer := _earliest(timers)) is not None:
            # The store's clock can jump, so do not sleep all the way.
            seconds = min(seconds, timer - self.resources.now(), 10 * self.resources.settings.poll_seconds)
        with suppress(TimeoutError):
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                await self._poked.wait()

    def _park(self) -> Park:
        now = self.resources.now()
        waits = self._waits.values()
        questions = tuple(
            replace(
                wait.question,
                expires_at=wait.until or (None if wait.patience is None else now + wait.patience),
            )
            for wait in waits
            if wait.question
        )
        return Park(
            mail=self.ledger.header.mail,
            until=_earliest([*(wait.until for wait in waits), *(question.expires_at for question in questions)]),
            questions=questions,
            signals=tuple(wait.signal for wait in waits if wait.signal),
        )

    async def _unwind(self, main: asyncio.Task[None]) -> None:
        self.unwinding = True
        for future in (*self._waits, *self._committed):
            future.cancel()
        while pending := {task for task in (main, *self._jobs) if not task.done()}:
            for task in pending:
                task.cancel()
            _, slow = await asyncio.wait(pending, timeout=RECANCEL_SECONDS)
            if slow:
                logger.warning("Task %s is stopping, and waits for its code to return.", self.ledger.key)

    async def _commit(self, ending: Ending | None = None) -> None:
        if isinstance(ending, Finish) and ending.status.state == State.COMPLETED:
            output = self.reply.finish(self._result)
        else:
            output = self.reply.changes(caught_up=isinstance(ending, Park))
        checkpoint = Checkpoint(
            self.ledger.lease,
            records={("about", PROBLEM): self._problem.encode()} if ending and self._problem else {},
            output=output,
            progress=self._progress,
            withdrawn_questions=frozenset(self._withdrawn),
            ending=ending,
        )
        entries, waiting = self._entries, len(self._committed)
        self._entries, self._progress, self._withdrawn, self._commit_by = [], None, set(), math.inf
        if ending or entries or checkpoint != Checkpoint(self.ledger.lease):
            await self.ledger.commit(checkpoint, entries)
        for committed in self._committed[:waiting]:
            if not committed.done():
                committed.set_result(None)
        del self._committed[:waiting]

    def _end(self, ending: Ending, problem: str | None = None) -> None:
        if self._ending is None and not self.unwinding:
            self._ending, self._problem = ending, problem and printable(problem)
            self._stir()

    async def _forever(self) -> NoReturn:
        """Hold a call back until the run unwinds."""
        if not self.unwinding:
            await self.wait(Wait())
        raise Unwinding

    def _is_over(self, wait: Wait) -> bool:
        return wait.mail in self.ledger.mail or (wait.until is not None and self.resources.now() >= wait.until)

    def _job_done(self, task: asyncio.Task[Any]) -> None:
        self._jobs.discard(task)
        self._stir()

    def _stir(self) -> None:
        self._activity += 1
        self._poked.set()


def _earliest(times: list[float | None]) -> float | None:
    return min((at for at in times if at is not None), default=None)


def _failure(error: BaseException) -> tuple[Finish, str | None]:
    cause = error
    while isinstance(cause, BaseExceptionGroup):  # a TaskGroup wraps what its branches raise
        cause = cause.exceptions[0]
    if isinstance(cause, TaskError):
        state = State.REJECTED if isinstance(cause, Rejected) else State.FAILED
        return Finish(Status(state, printable(str(cause)))), None
    return Finish(Status(State.FAILED, internal=True)), "".join(traceback.format_exception(error)).rstrip()
