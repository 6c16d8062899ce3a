"""What a run does next: `decide(situation)` gives the move. Nothing here does I/O or changes anything.

A run begins by *replaying* what earlier runs recorded, and is then *running*. If its task is cancelled or runs out of
time, it is *stopping* until the steps in flight have returned. The function is then cancelled, and is *cleaning up*
until its `finally` blocks are done. So is a function that has ended, for the branches that it left behind.

No guess decides a result. The order of the recorded turns is only ever changed when the function provably can go
no further. Where the engine cannot tell, it waits, and in the end it blocks the task.
"""

from dataclasses import dataclass
from typing import Final, Literal, TypeAlias

from durabridge.engine.runs.replay import Next
from durabridge.engine.runs.resting import Rest
from durabridge.engine.runs.waits import Kind

LOCK_PATIENCE: Final = 5
"""Seconds that a replay waits on locks before it lets go of its own and starts again. This doubles each time."""

CLEANUP_PATIENCE: Final = 30
"""Seconds that cleanup may go on without a `ctx` call."""

REPLAY_PATIENCE: Final = 300
"""Seconds that a replay may get no further while some of its calls, or a cancel, are held up."""


# Words in place of enums, whose members are slow to look up on Python 3.11. A step compares some fifty of them.
Phase: TypeAlias = Literal["replaying", "running", "stopping", "cleaning up"]

Move: TypeAlias = Literal[
    "idle",
    "commit",
    "give turn",
    "give early",
    "pass over",
    "end waits",
    "cut off steps",
    "stop function",
    # These end the run.
    "park",
    "hand back",
    "start again",
    "diverge",
    "finish",
]


@dataclass(slots=True)
class Situation:
    """The run fills in only as much as can matter to `decide`, and leaves the rest at its default."""

    phase: Phase
    next_turn: Next = "none"
    is_still: bool = True
    is_out_of_time: bool = False  # the worker must hand the task back, and can wait no longer
    commit_is_due: bool = False
    # These matter only while the function is still, and has no turn ready.
    due: frozenset[Kind] = frozenset()  # the kinds of wait that could end now
    is_busy: bool = False  # a step or an action is in flight
    has_stopping_steps: bool = False  # the function has cancelled one, which has not yet returned
    is_stop_asked: bool = False  # by a cancel or the deadline
    is_leaving: bool = False  # the worker wants to hand the task back
    # And these only if the run also has no work in hand, or is not running.
    rest: Rest = Rest.AT_WORK
    stuck_seconds: float = 0  # since the replay got further or, in cleanup, since the last `ctx` call
    restarts: int = 0  # of this replay, for want of a lock
    pending: frozenset[Kind] = frozenset()  # the kinds of wait that there are
    can_cut_off: bool = False  # a step is in flight, and has not been cancelled
    has_early_turn: bool = False
    has_cleanup: bool = True
    is_held_up: bool = False  # the function waits for a `ctx` call
    is_over: bool = False  # it has returned, and so have its branches


_INNER: Final = frozenset({Kind.INNER})
_ADDED_STEPS: Final = _INNER | {Kind.ADDED_STEP}
_STEPS: Final = _ADDED_STEPS | {Kind.STEP}
_NO_WORK: Final = _INNER | {Kind.OUTCOME}
_ALL: Final = frozenset(Kind)


def decide(now: Situation) -> Move:
    if now.is_out_of_time:
        return "hand back"
    move = _while_still(now) if now.is_still else "idle"
    return "commit" if now.commit_is_due and move == "idle" else move


def kinds_that_may_end(now: Situation) -> frozenset[Kind]:
    # As in plain asyncio, the work that follows a timeout waits for the work that it cancelled.
    may_start_work = not (now.is_leaving or now.has_stopping_steps)
    if now.phase == "stopping":
        return _INNER
    if now.phase != "replaying":
        return _ALL if may_start_work else _NO_WORK
    if now.next_turn == "coming":  # nothing may get ahead of it, unless the thread seems to need that
        return _INNER if now.stuck_seconds >= REPLAY_PATIENCE else frozenset()
    if not may_start_work:
        return _INNER
    return _STEPS if now.rest is Rest.ON_CTX and now.next_turn == "unreached" else _ADDED_STEPS


def _while_still(now: Situation) -> Move:
    if now.next_turn == "ready":
        return "give turn"
    if now.is_over and now.phase != "replaying":
        return "finish"
    if now.can_cut_off and now.phase == "stopping":
        return "cut off steps"
    if now.due and now.due & kinds_that_may_end(now):
        return "end waits"
    if now.next_turn == "unsaved":
        return "commit"
    if now.is_busy:
        return "idle"
    if now.phase == "stopping":
        return "stop function" if now.has_cleanup else "finish"
    if now.is_leaving:
        return "hand back"
    if now.phase == "replaying":
        return _off_the_record(now)
    if now.phase == "cleaning up" and not now.is_held_up:
        return "finish" if now.stuck_seconds >= CLEANUP_PATIENCE else "idle"
    return "park" if now.rest is Rest.ON_CTX else "idle"


def _off_the_record(now: Situation) -> Move:
    """Choose a move when the function has not asked for the next recorded turn. It may be slow, or have diverged."""
    if now.next_turn == "coming" and not now.is_stop_asked:
        return "idle"
    if now.rest is not Rest.ON_CTX or now.next_turn == "coming":
        return _maybe_on_its_way(now)
    if now.next_turn == "unwanted":
        return "pass over"
    if now.has_early_turn:
        return "give early"
    if Kind.INNER in now.pending and not now.is_over:  # a timer may yet bring it back
        return "idle"
    if now.pending & {Kind.STEP, Kind.ADDED_STEP} and not now.is_stop_asked:  # an added step is between two tries
        return "park"
    return "diverge"


def _maybe_on_its_way(now: Situation) -> Move:
    if not (now.is_held_up or now.is_over or now.is_stop_asked):  # nothing waits for it, so it can take its time
        return "idle"
    if now.stuck_seconds >= REPLAY_PATIENCE:
        return "pass over" if now.next_turn == "unwanted" else "diverge"
    # A branch that waits for its turn may hold a lock that the next turn's branch needs, or that another task does.
    is_deadlocked = now.rest is Rest.ON_LOCKS and now.stuck_seconds >= LOCK_PATIENCE * 2**now.restarts
    return "start again" if is_deadlocked else "idle"
