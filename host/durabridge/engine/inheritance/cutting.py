"""Where an ended task's records are cut for a retry, and which of them stay. Nothing here does I/O."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Final

from durabridge.engine.family.records import ending_of
from durabridge.engine.inheritance.causes import Cause
from durabridge.engine.task.mail import answer_name, verdict_name
from durabridge.engine.task.records import CallRecord, own_name, role_of, shown_name

_APPROVAL: Final = own_name("approval", "")
_ITEM: Final = re.compile(r"\[\d+\]$")


class Cut:
    """Decides which of a task's calls its retry keeps.

    `ending` is the turn at which the task began to fail or stop. `at` is the first turn that the retry drops, and is
    never later than `ending`.

    A failure that the function caught may have led to a partial result, or to the task's end. So the cut is at the
    first such failure, unless `keep_failures` is set.

    The calls inside a nested step take no turns. They are kept if the step is, and otherwise have a cut of their own. A
    *setback* is a call that failed, timed out or was refused.
    """

    def __init__(
        self, calls: Mapping[str, CallRecord], mail: Mapping[str, bytes], cause: Cause, keep_failures: bool = False
    ) -> None:
        self._calls = calls
        self._mail = mail
        self._turns = {
            name: call
            for name, call in sorted(calls.items(), key=lambda it: it[1].turn)
            if call.turn and not call.within and role_of(name) in (None, "approval", "timer", "thread")
        }
        self.undone = [name for name, call in self._turns.items() if call.order and self._is_undone(name)]
        self.ending = self._ending(cause)
        self._failures = self._failed_calls()
        self._trouble = self.ending if keep_failures else min([self.ending, *self._failures])
        self.at = min([self._trouble, *(calls[name].turn for name in self.undone)])
        inside: dict[str, dict[str, CallRecord]] = {}
        for name, call in calls.items():
            if call.within and call.turn:
                inside.setdefault(call.within[0], {})[name] = call
        self._inner_trouble = {step: self._trouble_among(inner) for step, inner in inside.items()}

    @property
    def kept_failures(self) -> int:
        return sum(turn < self.at for turn in self._failures)

    @property
    def first_to_go(self) -> str | None:
        gone = (name for name, call in self._turns.items() if call.turn >= self.at)
        return next((shown_name(name) for name in gone if role_of(name) in (None, "approval")), None)

    def goes(self, call: CallRecord) -> bool:
        """Whether the retry drops this call, which must have an outcome."""
        if not call.within:
            return call.turn >= self.at
        step = self._calls.get(call.within[0])
        if step and 0 < step.turn < self.at:
            return False
        return call.turn >= min(self.at, self._inner_trouble[call.within[0]])

    def follows_failure(self, call: CallRecord) -> bool:
        """Whether the call was made because of the failure, and not by a branch that knew nothing of it."""
        return self._follows(call, self.ending)

    def is_reaction(self, call: CallRecord) -> bool:
        """Whether an action or a child may be an answer to the stop, or to a failure that the retry will not see."""
        return self._follows(call, self._trouble) or self._follows(call, self.ending)

    def kept(self) -> dict[str, CallRecord]:
        before = {name: call for name, call in self._turns.items() if call.turn < self.at}
        kept = {name: call for name, call in before.items() if not self._approves_what_goes(name)}
        last_turn = max((call.turn for call in kept.values()), default=0)
        for name, call in self._calls.items():
            if call.within:
                if call.turn and not (self.goes(call) or self._approves_what_goes(name)):
                    kept[name] = call
            elif call.is_cancelled and not call.turn and call.cancelled_at < last_turn:
                kept[name] = call
            elif role_of(name) == "timer" and name not in kept:  # it restarts, but only after the replay
                kept[name] = CallRecord(kind="timer")
        return kept

    def _follows(self, call: CallRecord, turn: float) -> bool:
        if call.within and call.turn and call.is_in_handler and self.goes(call):
            return call.turn >= self._inner_trouble[call.within[0]] or call.order > turn
        if (call.order or call.turn) <= turn:
            return False
        if call.is_in_handler or call.branch == "main":
            return True
        return any(it.turn == turn and it.branch == call.branch for it in self._turns.values())

    def _trouble_among(self, inner: Mapping[str, CallRecord]) -> float:
        """Find the cut inside a nested step: the first setback or handler's action after its last normal action."""
        done = [call for call in inner.values() if call.order and call.value is not None]
        last_work = max((call.turn for call in done if not call.is_in_handler), default=0)
        setbacks = [call for name, call in inner.items() if self._is_setback(name, call)]
        return min((call.turn for call in (*setbacks, *done) if call.turn > last_work), default=math.inf)

    def _failed_calls(self) -> list[float]:
        """Return the turn of each failure of a step, an action or a child. A cancelled child has not failed."""
        cancelled = {call.child for call in self._turns.values() if call.kind == "cancel"}
        turns: dict[str, float] = {}
        for name, call in self._turns.items():
            outcome = ending_of(call, self._mail) if call.kind in ("run", "wait") else call
            if outcome and outcome.failure and not role_of(name) and call.child not in cancelled:
                turns.setdefault(call.child or name, call.turn)
        for name, call in self._calls.items():
            step = self._turns.get(call.within[0]) if call.within else None
            if step and call.failure and call.turn and not role_of(name):  # the step may have caught the failure
                turns.setdefault(call.within[0], step.turn)
        return list(turns.values())

    def _ending(self, cause: Cause) -> float:
        stop = self._calls.get(own_name("stop", ""))
        bound = min(
            stop.turn if stop and stop.turn else math.inf,
            math.inf if cause.last_turn is None else math.nextafter(cause.last_turn, math.inf),
        )
        turns = {name: call for name, call in self._turns.items() if call.turn < bound}
        failures = [name for raised in cause.calls for name in self._failures_behind(raised, turns)]
        return min([bound, *(turns[name].turn for name in failures or self._last_setbacks(turns))])

    def _failures_behind(self, raised: str, turns: Mapping[str, CallRecord]) -> Iterator[str]:
        """Yield the setbacks among the call that raised, the waits for it, and the other items of its `map`."""
        items = _ITEM.sub("[", raised) if _ITEM.search(raised) else None
        for name, call in turns.items():
            is_related = name.startswith(f"{raised}/wait-") or (items and name.startswith(items))
            if (name == raised or is_related) and self._is_setback(name, call):
                yield name

    def _last_setbacks(self, turns: Mapping[str, CallRecord]) -> Iterator[str]:
        """Yield the setbacks that no record shows the function got past, for an ending that names no call."""
        later_branches: set[str] = set()
        for name, call in reversed(list(turns.items())):
            went_on = call.branch in later_branches if call.branch else bool(later_branches)
            if not went_on and self._is_setback(name, call):
                yield name
            if call.order or call.branch == "main":
                return
            later_branches.add(call.branch)

    def _is_setback(self, name: str, call: CallRecord) -> bool:
        if call.kind in ("run", "wait"):
            ending = ending_of(call, self._mail)
            return ending is not None and ending.failure is not None
        return bool(call.failure) or call.expired or call.kind == "timeout" or self._is_refused(name, call)

    def _is_refused(self, name: str, call: CallRecord) -> bool:
        letter = self._mail.get(answer_for(name)) if call.kind == "ask" or role_of(name) == "approval" else None
        if letter is None:
            return False
        answer = json.loads(letter)
        return bool(answer["declined"]) or (call.kind != "ask" and answer["value"]["approved"] is not True)

    def _is_undone(self, name: str) -> bool:
        undo = own_name("undo", name)
        # Format 1 stores an operator's verdict under the name that operators see, which an action may have too.
        by_hand = [it for it in (undo, shown_name(undo)) if not (it in self._calls and self._calls[it].order)]
        is_undone = undo in self._calls and self._calls[undo].value is not None
        return is_undone or any(verdict_name(it) in self._mail for it in by_hand)

    def _approves_what_goes(self, name: str) -> bool:
        """Whether this is the approval of a dropped action, which must be asked for again.

        The function never sees an approval's turn, so dropping it does not disturb the replay of the others.
        """
        if role_of(name) != "approval" or self._is_setback(name, self._calls[name]):
            return False
        action = self._calls.get(name.removeprefix(_APPROVAL))
        return not action.turn or self.goes(action) if action else bool(self._calls[name].binding)


def answer_for(name: str) -> str:
    """Return the name of the mail that answers this question or approval."""
    return answer_name(name.removeprefix(_APPROVAL))
