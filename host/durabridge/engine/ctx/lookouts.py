"""Watches a nested step while it has calls open, and lets its task park when all of them only wait.

The step is then cut off with no outcome. The waits of its calls stay with the run, so that their questions stay open
and their timers set, and the first to end has the step run again. Nothing of this is stored: a later run starts the
step as it would after a crash, and finds the same questions.

The lookout cannot know what else the step's function is doing. A wrong guess costs a rerun, and never a result.
"""

import asyncio
import time
from collections.abc import Iterator
from contextvars import Context as Variables
from typing import TYPE_CHECKING, Final

from durabridge.engine.ctx.calls import DurableCall
from durabridge.engine.ctx.steps import Step
from durabridge.engine.runs.waits import Wait

if TYPE_CHECKING:
    from durabridge.engine.ctx.nesting import Nest, NestedStep

LOOK_SECONDS: Final = 0.1

ACTION_PATIENCE: Final = 60
"""Seconds that a new action waits for the step to come to those on record, while no call of the step moves."""

_PASSES_TO_WAKE: Final = 20
"""Passes of the event loop in which a wait that has ended reaches its branch, also through a few `gather`s."""


class Lookout:
    """Watches one outermost nested step, through all of its tries in a run."""

    def __init__(self, step: "NestedStep") -> None:
        self.is_parked = False
        self.must_stay = False
        self._step = step
        self._run = step.run
        self._parked: dict[DurableCall, Wait] = {}
        self._text_shown: Nest | None = None
        self._quiet_since: tuple[float, float] | None = None  # on the store's clock, and on ours
        self._alarm: asyncio.TimerHandle | None = None

    def note_activity(self) -> None:
        self._quiet_since = None
        if self._alarm is None:
            self._alarm = self._run.loop.call_later(LOOK_SECONDS, self._look, context=Variables())

    def keeps(self, call: DurableCall) -> bool:
        """Whether the call is only parked, so that its wait must stay although its caller has gone."""
        return call in self._parked

    def give_up(self) -> None:
        parked = self._unpark()
        for call in parked:
            call.give_up()
        if self._text_shown:
            self._run.draft.reply.retract(self._text_shown.passage)

    def _look(self) -> None:
        self._alarm = None
        outermost = self._step.current
        nests = list(_below(outermost)) if outermost else []
        if not any(nest.open_calls for nest in nests):
            return
        self._alarm = self._run.loop.call_later(LOOK_SECONDS, self._look, context=Variables())
        waits = None if self._run.function.is_gone else self._waits_of(nests)
        now = self._run.resources.now(), time.monotonic()
        if self._run.function.is_gone:  # a function that shields a call from the cancel would wait for ever
            self._abandon(nests)
        elif waits is None:
            self._quiet_since = None
        elif self._quiet_since is None:
            self._quiet_since = now
        else:
            self._decide(nests, waits, max(now[0] - self._quiet_since[0], now[1] - self._quiet_since[1]))

    def _waits_of(self, nests: "list[Nest]") -> dict[DurableCall, Wait] | None:
        """Return each call's wait, or None if any call is still at work."""
        waits, held = {}, {action for nest in nests for action in nest.held_back}
        outer = {nest.step for nest in nests if nest.open_calls}
        for call in (call for nest in nests for call in nest.made.values()):
            if call in outer or call in held:
                continue
            if call.wait and call.wait in self._run.waits:
                waits[call] = call.wait
            elif call.is_awaited or (isinstance(call, Step) and call.job):
                return None
        return waits

    def _decide(self, nests: "list[Nest]", waits: dict[DurableCall, Wait], quiet_seconds: float) -> None:
        stopping = [nest for nest in nests if nest.is_stopping]
        astray = next((nest for nest in nests if _is_astray(nest)), None)
        if stopping:
            self._abandon(stopping)
        elif astray and not waits:
            if quiet_seconds >= ACTION_PATIENCE:
                astray.block()
            else:
                self._block_if_at_rest(astray, self._quiet_since, _PASSES_TO_WAKE)
        elif waits and not (self.must_stay or self.is_parked) and self._is_time_to_park(nests, quiet_seconds):
            self._park(nests, waits)

    def _block_if_at_rest(self, nest: "Nest", since: tuple[float, float] | None, passes: int) -> None:
        """A branch whose wait has just ended seems at rest until it runs, so one look is not enough."""
        has_moved = self._quiet_since is not since or not _is_astray(nest)
        if has_moved or self._run.function.is_gone or nest.is_at_work():
            return
        if passes:
            self._run.loop.call_soon(self._block_if_at_rest, nest, since, passes - 1, context=Variables())
        else:
            nest.block()

    def _is_time_to_park(self, nests: "list[Nest]", quiet_seconds: float) -> bool:
        run, resources = self._run, self._run.resources
        if run.is_leaving:
            return True
        # A timeout would start afresh in each run, and never fire. One that is set again and again is only a heartbeat.
        patience = resources.settings.warm_seconds
        assert self._quiet_since is not None
        if any(at < self._quiet_since[1] + patience for nest in nests for at in nest.timeouts()):
            return False
        has_thread = any(not thread.done() for nest in nests for thread in nest.threads)
        has_permit = any(rule.at_once for nest in nests for rule in nest.step.rules)
        is_in_the_way = has_permit or resources.is_crowded() or (has_thread and resources.threads.is_crowded)
        return is_in_the_way or not resources.settings.max_warm_tasks or quiet_seconds >= patience

    def _park(self, nests: "list[Nest]", waits: dict[DurableCall, Wait]) -> None:
        assert self._step.job is not None
        self.is_parked, self._parked, self._text_shown = True, waits, nests[0]
        for wait in waits.values():
            wait.then = self._wake
        self._step.job.cancel()
        self._abandon(nests)

    def _wake(self) -> None:
        if not self.is_parked:
            return
        if self._step.job:  # it has yet to return
            self._step.job.task.add_done_callback(lambda _: self._wake(), context=Variables())
            return
        for call in self._unpark():
            call.stop_waiting()
            if isinstance(call, Step) and call.budget_gate:
                call.budget_gate.step_aside()
        if self._step.is_awaited and not self._run.function.is_gone:
            self._step.carry_on()

    def take_back_text(self) -> None:
        """Retract the parked try's text as the next try begins, which will write it again."""
        if self._text_shown:
            self._run.draft.reply.retract(self._text_shown.passage, is_coming_back=True)
            self._text_shown = None

    def _unpark(self) -> list[DurableCall]:
        parked, self._parked, self.is_parked = self._parked, {}, False
        return list(parked)

    def _abandon(self, nests: "list[Nest]") -> None:
        for nest in nests:
            nest.abandon()


def _is_astray(nest: "Nest") -> bool:
    """Whether a new action is waiting for the step to come to a recorded one."""
    return any(it.is_awaited for it in nest.held_back)


def _below(nest: "Nest") -> "Iterator[Nest]":
    """Yield this nest, and then the open ones inside it."""
    yield nest
    for call in nest.open_calls:
        inner = getattr(call, "current", None)
        if inner and not inner.is_closed:
            yield from _below(inner)
