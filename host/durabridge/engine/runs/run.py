"""A run is one worker's stretch of work on one task. It lasts from a claim until the task parks, is handed back or
ends.

The task's function and its steps never write to the store. They stage what they want written (`draft.py`) and register
what they are waiting for (`waits.py`). `Run.perform` is the one loop that acts on that: it gathers the facts into a
`Situation`, asks `phases.decide` for the next move, and makes it. With nothing to do, it sleeps until something *pokes*
it (`bell.py`) or a deadline comes.

`perform` returns an `Outcome`, which `workers/execution.py` commits. Read `replay.py` first, which explains turns.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Final, NoReturn

from durabridge import telemetry
from durabridge.contract import Part
from durabridge.engine.budgets.meter import Meter
from durabridge.engine.errors import OverLimit, Unwinding
from durabridge.engine.family.relay import without_relayed
from durabridge.engine.limits.permits import Permits
from durabridge.engine.runs.attempts import traced
from durabridge.engine.runs.bell import Bell
from durabridge.engine.runs.draft import Draft
from durabridge.engine.runs.function import Function
from durabridge.engine.runs.jobs import Jobs
from durabridge.engine.runs.ledger import Ledger
from durabridge.engine.runs.leftovers import OpenCall
from durabridge.engine.runs.outcomes import RESTORE, Outcome, failure, imposed_on
from durabridge.engine.runs.phases import Move, Phase, Situation, decide, kinds_that_may_end
from durabridge.engine.runs.recorder import TIMERS_PER_STEP, Recorder
from durabridge.engine.runs.resources import Resources
from durabridge.engine.runs.resting import Rest
from durabridge.engine.runs.waits import Kind, Waits
from durabridge.engine.task.commands import Block, Finish, HandBack, Park
from durabridge.engine.task.records import CallRecord, Input, own_name, role_of, shown_name
from durabridge.logs import logger

RECANCEL_SECONDS: Final = 5
LINGER_SECONDS: Final = 0.1
VOUCHED_SECONDS: Final = 5
"""How long a replay within `ctx.parkable()` must be quiet before it counts as waiting for nothing but `ctx`."""

STOP: Final = own_name("stop", "")
RESTARTS: Final = own_name("restarts", "")


class Run:
    recorder: Recorder  # set by `load`
    function: Function  # set by `begin`

    def __init__(self, ledger: Ledger, resources: Resources) -> None:
        self.ledger = ledger
        self.resources = resources
        self.input = Input(arguments="", fingerprint="")
        self.bell = Bell()
        self.without_slot: Callable[[], AbstractContextManager[object]] = nullcontext
        self.draft = Draft(ledger, self.bell.poke)
        self.waits = Waits(ledger, self.draft, resources.now, self.bell.note_work)
        self.meter = Meter(ledger, self.draft, resources.accounts, resources.now)
        self.jobs = Jobs(self.bell.poke)
        self.wrappers = (traced, *resources.wrappers) if telemetry.is_collected() else resources.wrappers
        self.permits = Permits(ledger, resources.limiters)
        self.got_further = False
        self._can_be_stopped = True
        self._blocked: Outcome | None = None
        self.loop = asyncio.get_running_loop()
        self._restarts = 0
        self._progress: tuple[int, int] | None = None
        self._progress_at = 0.0
        self._newest_version = 0
        self._leave_by = math.inf

    # For the runner and the execution.

    def hint(self, version: int) -> None:
        self._newest_version = version
        self.bell.poke()

    def leave(self) -> None:
        """Start no more steps, give those in flight a little time, and hand the task back."""
        self._leave_by = min(self._leave_by, time.monotonic() + self.resources.settings.shutdown_seconds)
        self.ledger.give_up_at = self._leave_by
        self.bell.poke()

    @property
    def is_leaving(self) -> bool:
        return self._leave_by < math.inf

    def imposed(self) -> Outcome | None:
        return imposed_on(self.ledger.header, self.resources.settings, self.resources.now)

    async def load(self) -> None:
        ledger, resources = self.ledger, self.resources
        self.input = await ledger.load()
        if ledger.header.fence > 1 or ledger.header.retry_of:
            self.draft.continue_from(await ledger.content(ledger.key, ledger.header.task.revision))
        self.recorder = Recorder(ledger, self.draft, resources.settings, resources.now, self.bell.poke)

    def begin(
        self, call: Callable[[], Awaitable[Part | None]], fn: Callable[..., Any], *, can_be_stopped: bool = True
    ) -> None:
        self._can_be_stopped, self._blocked = can_be_stopped, None
        self.function = Function(call, fn, self.recorder, self.waits, self.jobs.function_is_still)
        self.function.has_budget = bool(self.meter.spending.caps)
        restarts = self.recorder.recall(RESTARTS)
        self._restarts = restarts.attempts if restarts else 0
        stop = self.recorder.recall(STOP)
        if stop and can_be_stopped:
            self.recorder.expect(STOP, stop, self.function.stop)

    async def perform(self) -> Outcome:
        """Drive the function until it ends, can only wait, is blocked or must be handed back."""
        self._progress_at = time.monotonic()
        while True:
            if self._newest_version > self.ledger.header.version:
                await self.ledger.refresh()
            if self.jobs.fault:
                raise self.jobs.fault
            if self._blocked:
                return self._blocked
            if self.recorder.timers and self.recorder.has_too_many_timers:
                what = f"The number of timers and threads outside steps, divided by {TIMERS_PER_STEP},"
                return failure(OverLimit(self.resources.settings.over("max_steps", what)))
            self.function.advance()
            situation = self._situation()
            move = decide(situation)
            if move == "idle":
                await self._idle(situation)
            elif move == "commit":
                await self.draft.commit(self.draft.reply.changes())
            elif outcome := self._make(move, situation):
                return outcome

    async def unwind(self) -> None:
        """Cancel the function and its steps, and wait for them to return. Nothing more of them is recorded."""
        if not hasattr(self, "function") or self.function.is_gone:
            return
        tasks = self.function.abandon()
        self.recorder.replay.close()
        self.draft.release_waiters()
        while pending := {task for task in (*tasks, *self.jobs.tasks) if not task.done()}:
            for task in pending:
                job = self.jobs.tasks.get(task)
                if job is None or job.is_cancellable:
                    (job or task).cancel()
            _, slow = await asyncio.wait(pending, timeout=RECANCEL_SECONDS)
            if slow:
                logger.warning("Task %s is stopping, and waits for its code to return.", self.ledger.key)
        for wait in list(self.waits):
            self.waits.discard(wait)

    # For `ctx` calls.

    def block(self, problem: str, *, has_diverged: bool = False) -> None:
        if not self._blocked:
            self._blocked = Outcome(Block(), problem, has_diverged=has_diverged)
            self.bell.note_work()

    async def halt(self, problem: str, *, has_diverged: bool = False) -> NoReturn:
        """Block the task, and hold the caller until the run is over."""
        self.block(problem, has_diverged=has_diverged)
        if not self.function.is_gone:
            never = asyncio.get_running_loop().create_future()
            self.function.open_calls[never] = OpenCall("", "", None, 0, is_cleanup=False)
            await never
        raise Unwinding

    async def diverge(self, reason: str) -> NoReturn:
        """Block the task because its records do not match what the function does now."""
        await self.halt(f"{reason} {RESTORE}", has_diverged=True)

    def note_new_outcome(self) -> None:
        self.got_further = True
        rehearsal = self.resources.rehearsal
        if rehearsal and rehearsal.forces_replay and self.recorder.replay.is_over and not self.jobs.tasks:
            self.leave()

    # The run's own loop.

    def _phase(self, is_stop_asked: bool) -> Phase:
        if not self.recorder.replay.is_over:
            return "replaying"
        if self.function.is_winding_up:
            return "cleaning up"
        return "stopping" if is_stop_asked else "running"

    def _situation(self) -> Situation:
        now = time.monotonic()
        situation = Situation("running", self.recorder.replay.next, self.function.is_still, now >= self._leave_by)
        if situation.is_still and situation.next_turn != "ready":  # otherwise the phase makes no difference
            self._look_at_work(situation, now)
        situation.commit_is_due = now >= self.draft.commit_by  # last, since keeping a timer may change it
        return situation

    def _look_at_work(self, situation: Situation, now: float) -> None:
        jobs = self.jobs
        situation.is_stop_asked = self._can_be_stopped and self.imposed() is not None
        phase = situation.phase = self._phase(situation.is_stop_asked)
        if phase != "replaying":
            self.function.timers.keep_new()
            self._note_restarts(0)
            if jobs.tasks:
                self._progress = None
        situation.is_busy = bool(jobs.tasks) or self.draft.is_awaited
        situation.due = self.waits.kinds_due()
        situation.has_stopping_steps = bool(jobs.stopping)
        situation.is_leaving = self.is_leaving
        has_work = situation.is_busy or situation.due or situation.next_turn == "unsaved"
        if not has_work or phase != "running":
            self._look_at_function(situation, now)

    def _look_at_function(self, situation: Situation, now: float) -> None:
        """Fill in what the function waits for, and since when. A run that is busy running skips this."""
        function, phase = self.function, situation.phase
        is_replaying = phase == "replaying"
        situation.stuck_seconds = self._stuck_seconds(phase, now)
        has_work = situation.next_turn == "unsaved" or (not is_replaying and (situation.is_busy or situation.due))
        situation.rest = Rest.AT_WORK if has_work else self._rest(is_replaying, situation.stuck_seconds)
        situation.restarts = self._restarts
        if is_replaying and situation.rest is Rest.ON_CTX:
            situation.pending = frozenset(it.kind for it in self.waits)
            situation.has_early_turn = self.recorder.replay.early_turn() is not None
        situation.can_cut_off = phase == "stopping" and bool(self.jobs.to_cut_off())
        situation.has_cleanup = phase == "stopping" and function.has_cleanup()
        situation.is_held_up = bool(function.open_calls)
        situation.is_over = function.is_over

    def _stuck_seconds(self, phase: Phase, now: float) -> float:
        calls = 0 if phase == "replaying" else self.function.call_count + len(self.function.open_calls)
        progress = (self.recorder.replay.progress, calls)
        if progress != self._progress:
            self._progress, self._progress_at = progress, now
        return now - self._progress_at

    def _rest(self, is_replaying: bool, stuck_seconds: float) -> Rest:
        function = self.function
        is_vouched_for = function.parkable and function.open_calls
        if is_vouched_for and stuck_seconds >= (VOUCHED_SECONDS if is_replaying else LINGER_SECONDS):
            return Rest.ON_CTX
        if is_replaying:
            return function.rest_in_replay()
        is_waiting = function.open_calls or self.waits.time_to_wake() is not None
        return Rest.ON_CTX if is_waiting and function.may_park() else Rest.AT_WORK

    def _make(self, move: Move, situation: Situation) -> Outcome | None:
        replay = self.recorder.replay
        match move:
            case "give turn":
                self.jobs.before_function_moves()
                replay.give_next()
            case "end waits":
                self.waits.end(situation.due & kinds_that_may_end(situation))
            case "give early":
                self._give_early()
            case "pass over":
                self._pass_over()
            case "cut off steps":
                for job in self.jobs.to_cut_off():
                    job.cancel()
            case "stop function":
                self._stop_function()
            case "park":
                return Outcome(self._park())
            case "hand back":
                return Outcome(HandBack(self._has_cleanup()))
            case "start again":
                self._note_restarts(self._restarts + 1)
                return Outcome(HandBack(has_cleanup=True))
            case "diverge":
                return self._divergence()
            case "finish":
                return self._finish(situation)
        return None

    async def _idle(self, situation: Situation) -> None:
        seconds = min(self.draft.commit_by, self._leave_by) - time.monotonic()
        if situation.is_still:  # otherwise the function pokes the run when it becomes still
            seconds = min(seconds, self._seconds_to_look_again(situation))
        # A parent that cannot park, as behind a semaphore, must not keep its children from a slot.
        if self.ledger.header.children and situation.is_still and not situation.is_busy:
            with self.without_slot():
                await self.bell.wait(seconds)
        else:
            await self.bell.wait(seconds)

    def _seconds_to_look_again(self, situation: Situation) -> float:
        is_patient = situation.phase in ("replaying", "cleaning up") or self.function.parkable
        seconds = LINGER_SECONDS if is_patient else math.inf  # nothing pokes the run when its patience ends
        deadline = self.ledger.header.deadline if self._can_be_stopped and not situation.is_stop_asked else None
        for at in (self.waits.soonest, deadline):
            if at is not None:
                # The store's clock can jump, so do not sleep all the way.
                seconds = min(seconds, at - self.resources.now(), self.resources.settings.poll_seconds or 1)
        return seconds

    def _note_restarts(self, count: int) -> None:
        if count != self._restarts:
            self._restarts = count
            self.recorder.note(RESTARTS, CallRecord(kind="restarts", attempts=count))

    def _give_early(self) -> None:
        replay = self.recorder.replay
        turn = replay.early_turn()
        assert turn is not None
        logger.warning("Task %s came to %r earlier than when it was recorded.", self.ledger.key, shown_name(turn.name))
        replay.give_early(turn)

    def _pass_over(self) -> None:
        name = self.recorder.replay.pass_over()
        logger.warning("Task %s no longer comes to %r, and goes on without it.", self.ledger.key, shown_name(name))

    def _stop_function(self) -> None:
        """Record the task's ending and then cancel the function. No later run can change that ending."""
        imposed = self.imposed()
        assert imposed is not None
        assert isinstance(imposed.ending, Finish)
        self.draft.close_with(imposed.ending.status)
        self.recorder.conclude(STOP, CallRecord(kind="stop"), lambda _: self.function.stop())

    def _park(self) -> Park:
        self.bell.has_new_work = False
        self.function.timers.keep_all()
        waits = list(self.waits)
        shown = tuple(it.question for it in waits if it.question and it.is_shown)
        is_complete, header = self.recorder.replay.is_over, self.ledger.header
        until = self.waits.time_to_wake(list(Kind) if is_complete else [Kind.STEP, Kind.ADDED_STEP])
        return Park(
            mail=header.mail,
            until=until,
            is_polling=all(it.is_look for it in waits if it.until == until) and until is not None,
            questions=shown if is_complete else without_relayed(header, header.task.status.questions),
            signals=tuple(it.signal for it in waits if it.signal),
            has_cleanup=self._has_cleanup(),
        )

    def _has_cleanup(self) -> bool:
        return self.recorder.replay.next != "none" or self.function.has_cleanup()

    def _divergence(self) -> Outcome:
        replay, ended = self.recorder.replay, self.function.outcome
        name = min(replay.unreached & self.recorder.names, default=None) or replay.first_unreached()
        if role_of(name) == "timer":
            missed = "set a timeout that an earlier run set"
        elif name in self.recorder.names:
            missed = f"cancel {shown_name(name)!r}, as an earlier run did"
        else:
            missed = f"reach {shown_name(name)!r}, which is recorded"
        problem = (
            f"The replay did not {missed}. Either the code has changed, or its path or a "
            f"call's arguments depend on the time, on chance or on I/O outside a step. {RESTORE}"
        )
        if ended and ended.problem:
            problem += f"\nIt raised {ended.problem}"
        return Outcome(Block(), problem, has_diverged=True)

    def _finish(self, situation: Situation) -> Outcome:
        if self.function.will_not_stop or (situation.phase == "cleaning up" and not situation.is_over):
            logger.warning("Task %s did not stop when it was cancelled, so its cleanup is cut short.", self.ledger.key)
        imposed = self.imposed() if self._can_be_stopped else None
        own = self.function.outcome
        if imposed and own and self.function.has_failed_in_cleanup:
            return replace(imposed, problem=f"Its cleanup failed: {own.problem or 'it raised a TaskError.'}")
        outcome = imposed or own
        assert outcome is not None
        return outcome
