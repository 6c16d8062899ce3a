"""How replay works, and the queue of turns that makes it true.

Python cannot save a running coroutine. So after a crash or a long wait, a task's function is called again from
the top, and must be brought back to where it was without repeating its work. That is a replay.

Between two waits, ordinary code does the same thing every time. What differs from run to run is what it is told
from outside, and when: which step finished first, or whether a timeout fired before an answer came. So all such
news reaches the function through this one queue. The outcome of a `ctx` call, a timer that fires, a thread that
ends and the order to stop each take a numbered *turn*, and three rules hold:

1. A turn is on disk before the function is given it.
2. Turns are given one at a time, in the order of their numbers.
3. The next is given only when the function is *still*: all of its branches have gone as far as they can.

A replay follows the same rules, with the turns that are on disk already. The function therefore goes through the
very same states, including its locks and queues, and takes the same branches. It only does not have to wait. New
work begins when the recorded turns have run out.

If the function does not ask for the next recorded turn, it has taken another path: its code was changed, or it
depends on the time, on chance or on I/O outside a step. `phases.py` decides what happens then. Steps that were
added to the code may run, and take fractional turns between the recorded ones. Once the function can go no further,
calls that come in another order get their records early, and a sleep that it no longer makes is passed over. But a
`ctx` call that was recorded must be made again, and so must a timeout around one. If it is not, the task is blocked.
"""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Final, Literal, TypeAlias

from durabridge.engine.task.records import CallRecord, role_of

INSERT_STEP: Final = 1 / 1024
"""How much of the gap before the next recorded turn an added one takes. It leaves room for many thousands more."""

Next: TypeAlias = Literal[
    "none",
    "ready",
    "unsaved",
    "coming",  # it is the end of a thread that is running again
    "unreached",  # the function has not made this call
    "unwanted",  # the same, for a turn that it can do without
]
"""The state of the next turn."""


@dataclass(order=True, slots=True)
class Turn:
    number: float
    name: str
    give: Callable[[], None] | None = field(default=None, compare=False)
    is_saved: bool = field(default=True, compare=False)
    is_coming: bool = field(default=False, compare=False)
    is_optional: bool = field(default=False, compare=False)
    is_answer: bool = field(default=False, compare=False)


class Replay:
    """The queue of turns, recorded and new. `on_end` is called when no recorded turn is left to give."""

    def __init__(self, calls: Mapping[str, CallRecord], on_end: Callable[[], None]) -> None:
        self.position = 0.0  # the latest turn that the function has been given
        self.unreached = {name for name, call in calls.items() if _is_required(name, call)}
        self._branches = {name: calls[name].branch for name in self.unreached if calls[name].branch}
        self._unreached_in = Counter(self._branches.values())
        self.unreached |= {call.within[0] for call in calls.values() if call.within and call.order}
        self.progress = 0  # counts the records that the function has come to, and the recorded turns given
        self._recorded = {
            name: Turn(call.turn, name, is_optional=name not in self.unreached, is_answer=_is_answer(name, call))
            for name, call in sorted(calls.items(), key=lambda item: item[1].turn)
            if call.turn and not call.within and role_of(name) not in ("undo", "notify")
        }
        self._queue = list(self._recorded.values())
        self._last_inserted = 0.0
        highest = max((max(it.turn, it.order, it.place[-1]) for it in calls.values()), default=0)
        self._numbers = itertools.count(int(highest) + 1)
        self._on_end = on_end
        if not self._recorded:
            on_end()

    @property
    def is_over(self) -> bool:
        return not (self._recorded or self.unreached)

    @property
    def next(self) -> Next:
        if not self._queue:
            return "unreached" if self.unreached else "none"
        turn = self._queue[0]
        if turn.give is None and turn.is_coming:
            return "coming"
        if turn.give is None:
            return "unwanted" if turn.is_optional else "unreached"
        return "ready" if turn.is_saved else "unsaved"

    def next_number(self) -> int:
        """Return a turn number that is greater than any recorded so far, in this run or an earlier one."""
        return next(self._numbers)

    def reach(self, name: str) -> None:
        self.unreached.discard(name)
        if name in self._branches:
            self._unreached_in[self._branches.pop(name)] -= 1
        self.progress += 1

    def has_more_of(self, branch: str) -> bool:
        """Whether the branch has records still to reach. If so, an unrecorded step in it is new in the code."""
        return bool(self.unreached) and self._unreached_in[branch] > 0

    def expect(self, name: str, number: float, give: Callable[[], None]) -> None:
        """Note that the function is waiting for a recorded turn, which `give` will deliver."""
        if name in self._recorded:
            self._recorded[name].give = give
        else:  # it was passed over, and is wanted after all
            heapq.heappush(self._queue, Turn(number, name, give))

    def expect_later(self, name: str) -> None:
        if name in self._recorded:
            self._recorded[name].is_coming = True

    def add(self, name: str, give: Callable[[], None]) -> Turn:
        """Queue a new turn. The caller must set its `is_saved` once it is on disk."""
        turn = Turn(self.next_number() if self.is_over else self._number_in_between(), name, give, is_saved=False)
        heapq.heappush(self._queue, turn)
        return turn

    def give_next(self) -> None:
        self._give(heapq.heappop(self._queue))

    def pass_over(self) -> str:
        name = heapq.heappop(self._queue).name
        self._strike(name)
        return name

    def early_turn(self) -> Turn | None:
        """The first turn that the function is waiting for, behind one that it has not come to.

        An answer is never given early. It was given on the strength of all that came before it.
        """
        return min((it for it in self._queue if it.give and it.is_saved and not it.is_answer), default=None)

    def give_early(self, turn: Turn) -> None:
        self._queue.remove(turn)
        heapq.heapify(self._queue)
        self._give(turn)

    def first_unreached(self) -> str:
        in_order = sorted(it for it in self._queue if it.name in self.unreached)
        return in_order[0].name if in_order else min(self.unreached or [self._queue[0].name])

    def close(self) -> None:
        """Drop all turns at the end of the run. `on_end` is not called, so a half-rebuilt reply is never published."""
        self._queue.clear()
        self._recorded.clear()
        self.unreached.clear()

    def _give(self, turn: Turn) -> None:
        assert turn.give is not None
        self.position = max(self.position, turn.number)
        self.progress += turn.name in self._recorded
        turn.give()
        self._strike(turn.name)

    def _strike(self, name: str) -> None:
        if self._recorded.pop(name, None) and not self._recorded:
            self._on_end()

    def _number_in_between(self) -> float:
        following = next((it.number for it in self._recorded.values()), int(self.position) + 1)
        before = [it for it in (self.position, self._last_inserted) if it < following]
        start = max(before, default=following - INSERT_STEP)
        self._last_inserted = start + (following - start) * INSERT_STEP
        return self._last_inserted


def _is_required(name: str, call: CallRecord) -> bool:
    """Whether a replay must reach this record. One that does not has diverged."""
    if call.kind == "timeout":
        return not call.is_added
    if role_of(name) not in (None, "approval") or call.kind == "attach" or call.within:
        return False
    if call.order:
        return True
    # What was added during a replay may go again, when the code is restored.
    # Format 1 names no branches, and leaves the record of a cancelled call open.
    return not call.is_added and bool(call.turn or call.branch)


def _is_answer(name: str, call: CallRecord) -> bool:
    return call.kind == "ask" or role_of(name) == "approval"
