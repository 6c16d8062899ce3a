"""What a turn stores, and the errand that it leaves."""

from typing import Final

from durabridge.contract import State, Task, TaskKey
from durabridge.engine.task.records import OWN, Record
from durabridge.stores import Effect, Queue

QUEUE: Final = Queue("turn", "news")
LOOK_AGAIN: Final = f"{OWN}turn"
"""The signal to a turn that waits."""
BEGINNING: Final = "beginning"


class Beginning(Record, frozen=True):
    """What came before a turn when it began, in the form that `Input` has for a task's admission.

    A retry gets a copy, with the time at which the first task was admitted.
    """

    earlier: tuple[tuple[TaskKey, int], ...] = ()
    ended_before: tuple[float, TaskKey] | None = None
    admitted_at: float = 0


def news_of(key: TaskKey) -> Effect:
    return Effect(f"{key}.turn", *QUEUE, header=b"{}")


def standing(turn: Task) -> str:
    """Describe a turn to those behind it: that it has ended, or what it waits for."""
    status = turn.status
    if status.state.is_terminal:
        return "has ended"
    if status.state == State.BLOCKED:
        return "is waiting for an operator"
    if any(question.approval for question in status.questions):
        return "is waiting for an approval"
    return "is waiting for an answer" if status.questions else "has not ended yet"
