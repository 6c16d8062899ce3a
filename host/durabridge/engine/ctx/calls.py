"""What every named `ctx` call has in common: a record, an outcome that takes a turn, and a caller who may give up.

The function's side of a call is the same on the first run and on a replay: it waits once, until it is given the
call's turn. All else, such as trying a step or showing a question, is the engine's side. That begins in `carry_on`,
and only if there is no outcome on record.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

from durabridge.contract import EventBody
from durabridge.engine.ctx.bindings import contents
from durabridge.engine.ctx.mixups import MixUps
from durabridge.engine.ctx.sharing import Shared
from durabridge.engine.limits.waiting import PermitQueues
from durabridge.engine.runs.attempts import current_attempt
from durabridge.engine.runs.ledger import StagedCall
from durabridge.engine.runs.leftovers import OpenCall
from durabridge.engine.runs.reply import Passage, Place
from durabridge.engine.runs.run import Run
from durabridge.engine.runs.waits import Wait
from durabridge.engine.task.records import CallRecord, shown_name
from durabridge.engine.values.digests import Digester

if TYPE_CHECKING:
    from durabridge.engine.ctx.actions import Action
    from durabridge.engine.ctx.children import Child
    from durabridge.engine.ctx.nesting import Nest


class Calls:
    """What the calls of one run share."""

    def __init__(self, run: Run, task_function: Callable[..., Any]) -> None:
        self.run = run
        self.shared = Shared(run.resources.state, task_function)
        self.digester = Digester(run.resources.state)
        self.deep_digester = Digester(run.resources.state, partial(contents, shared=self.shared))  # for decorated calls
        self.mix_ups = MixUps(run.ledger.calls.values(), self.shared)
        self.actions: list[Action] = []  # those that the function has come to
        self.actions_reached: set[str] = set()
        self.children_reached: set[str] = set()  # their calls' names, and their keys
        self.children: list[Child[Any]] = []  # from `ctx.start`
        self.permit_queues = PermitQueues(run)
        self.automatic_names = Counter[str]()

    @cached_property
    def below(self) -> dict[str, set[str]]:
        """The names of the calls inside each nested step, at any depth."""
        below: dict[str, set[str]] = {}
        for name, call in self.run.ledger.calls.items():
            for outer in call.within:
                below.setdefault(outer, set()).add(name)
        return below


class DurableCall:
    """A call that `takes_turn` is the function's own. The others are the engine's, or are inside a nested step."""

    record: CallRecord
    may_be_cleanup: ClassVar[bool] = True

    def __init__(self, run: Run, name: str, *, takes_turn: bool = True) -> None:
        self.run = run
        self.name = name
        attempt = current_attempt.get()
        self.nest: Nest | None = attempt.nest if attempt else None
        self.takes_turn = takes_turn and self.nest is None
        self.is_awaited = False
        self.is_cleanup = False
        self._future: asyncio.Future[None] | None = None
        self.wait: Wait | None = None

    @property
    def has_outcome(self) -> bool:
        return bool(self.record.turn)

    def carry_on(self) -> None:
        """Do whatever comes next on the way to an outcome."""
        raise NotImplementedError

    async def recall(self, blank: CallRecord) -> CallRecord | None:
        """Reserve the call's name, and return an earlier run's record of it. Block the task if that differs."""
        run, name = self.run, shown_name(self.name)
        if self.nest:
            blank = self.nest.take_in(self, blank)
        else:
            run.recorder.take_name(self.name, is_cleanup=run.function.is_winding_up or not self.takes_turn)
        recorded = run.recorder.recall(self.name)
        if blank.kind in ("action", "run", "start") and run.function.is_in_handler():
            blank = blank.model_copy(update={"is_in_handler": True})
        self.record = recorded or blank
        if recorded and recorded.kind != blank.kind:
            await run.diverge(f"{name!r} was recorded by ctx.{recorded.kind}, and is now ctx.{blank.kind}.")
        if recorded and recorded.digest != blank.digest:
            await run.diverge(
                f"ctx.{blank.kind}({name!r}) was recorded with other arguments than it has now: the code has changed, "
                "or they come from the time, from chance or from an object that a step changes."
            )
        return recorded

    async def outcome(self) -> CallRecord:
        """Wait until the call has an outcome and its turn has come, and return the record."""
        run, function = self.run, self.run.function
        if self.has_outcome and not self.takes_turn:
            if self.nest:
                self.write_again(self.record.text)
            return self.record
        future = self._future = run.loop.create_future()
        self.is_awaited = True
        self.is_cleanup = self.may_be_cleanup and function.is_cleaning_up()
        if self.nest:
            return await self.nest.outcome_of(self, future)
        function.open_calls[future] = self._as_open_call()
        if self.has_outcome:
            run.recorder.expect(self.name, self.record, self._give_recorded)
        elif self.record.is_cancelled:  # the replay is not over until the function has cancelled it again
            run.recorder.replay.unreached.add(self.name)
        else:
            self.carry_on()
        try:
            await future
        finally:
            function.open_calls.pop(future, None)
            self.is_awaited = False
            if not (self.has_outcome or function.is_gone):
                self.give_up()
        return self.record

    def give_up(self) -> None:
        """Handle a caller that has stopped waiting before there is an outcome."""
        self.stop_waiting()
        if self.record.is_cancelled:
            self.run.recorder.replay.reach(self.name)
        elif self.takes_turn and not self.record.order:
            position = self.run.recorder.replay.position
            self.record = self.record.model_copy(update={"is_cancelled": True, "cancelled_at": position})
            self.run.recorder.note(self.name, self.record)

    def wait_for(self, wait: Wait) -> None:
        self.wait = self.run.waits.add(wait)

    def stop_waiting(self) -> None:
        if self.wait:
            self.run.waits.discard(self.wait)

    def conclude(
        self, record: CallRecord, output: tuple[EventBody, ...] = (), unless: Callable[[], bool] = bool
    ) -> None:
        run = self.run
        if self.takes_turn:
            self.record = run.recorder.conclude(self.name, record, self._give_new, output, unless)
        else:
            self.record = record.model_copy(update={"turn": run.recorder.replay.next_number()})
            run.draft.stage(StagedCall(self.name, self.record, output, unless, self._after_commit), seconds=0)

    def write_again(self, text: str) -> Place:
        """Add to the reply the text that this call wrote in an earlier try or an earlier task."""
        reply, replay = self.run.draft.reply, self.run.recorder.replay
        passage = Passage(closed=True, outer=self.nest.passage if self.nest else None)
        if not passage.outermost.pieces:
            passage.outermost.place = (replay.position, reply.own_writes, replay.next_number())
        reply.write(text, passage)
        return passage.place

    def _after_commit(self, is_saved: bool) -> None:
        if is_saved:
            self._resume_caller()
            return
        self._give_new(None)
        if self.name in self.run.ledger.calls:  # its nest has left it there for the next try
            self.run.ledger.calls[self.name] = self.record

    def _as_open_call(self) -> OpenCall:
        kind, position = self.record.kind, self.run.recorder.replay.position
        return OpenCall(shown_name(self.name), kind, asyncio.current_task(self.run.loop), position, self.is_cleanup)

    def _give_recorded(self) -> None:
        self.run.draft.reply.write(self.record.text, Passage(closed=True, place=self.record.place))
        self._resume_caller()

    def _give_new(self, saved: CallRecord | None) -> None:
        if saved:
            self.run.note_new_outcome()
            self._resume_caller()
            return
        self.record = self.record.model_copy(update={"turn": 0, "expired": False})
        if self.is_awaited:
            self.carry_on()

    def _resume_caller(self) -> None:
        if self._future and not self._future.done():
            self._future.set_result(None)
