"""What an erasure did, and what stood in its way."""

from dataclasses import dataclass, field
from typing import Literal

from durabridge.contract import State
from durabridge.engine.task.header import Header


@dataclass(frozen=True, slots=True)
class Left:
    """A task or a file that could not be erased yet. `unfinished` is the task that has to end first."""

    id: str
    reason: Literal["blocked", "unfinished", "conversation", "parent", "expected"]
    unfinished: Header | None = None

    @property
    def may_clear_soon(self) -> bool:
        """Whether it may become erasable without a person's help."""
        if self.unfinished is None:
            return False
        if self.reason == "parent":
            return True
        state = self.unfinished.task.status.state
        return state != State.BLOCKED and (self.unfinished.cancel_requested or state in (State.QUEUED, State.RUNNING))

    def __str__(self) -> str:
        match self.reason:
            case "blocked":
                return f"Task {self.id} is blocked, and cannot end until an operator resolves it."
            case "unfinished":
                return f"Task {self.id} has been told to stop, but no worker has finished its undos and cleanup."
            case "conversation":
                assert self.unfinished
                turn = self.unfinished.task.key
                return f"Task {self.id} may still be read by {turn}, an unfinished turn of its conversation."
            case "parent":
                return f"Task {self.id} has ended, but no worker has told its parent yet."
            case "expected":
                return f"File {self.id} is promised to a task that may be about to start. That lapses in ten minutes."


@dataclass(slots=True)
class Erasure:
    """The numbers of things removed. `canceled` counts the tasks that were unfinished.

    The `damaged` tasks could not be read, so they were removed with no undos. `scrubbed` is the store's account of
    any bytes that remain. `left` lists the first of the `left_count` things that remain. If there are none and the
    erasure is not complete, new ones kept arriving.
    """

    tasks: int = 0
    canceled: int = 0
    damaged: int = 0
    uploads: int = 0
    files: int = 0
    is_complete: bool = False
    left_count: int = 0
    left: list[Left] = field(default_factory=list)
    scrubbed: str = ""

    @property
    def shortfall(self) -> str:
        """Say why an erasure is not complete."""
        if self.left_count:
            return f"{self.left_count:,} could not be erased yet."
        return "New tasks or files kept arriving. Take away the owner's access first."
