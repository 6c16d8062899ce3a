"""What a retry stores beside its calls."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Final, Literal, TypeAlias

from pydantic import Field

from durabridge.contract import TaskKey
from durabridge.engine.approvals.history import PastApproval
from durabridge.engine.task.records import CallRecord, Record

SPARES: Final = "spares"
ESTATE: Final = "estate "
"""The prefix of the record of an earlier child's estate, which is read only if that child is started again."""

_AUTOMATIC: Final = re.compile(r"-[0-9a-f]{12}(-\d+)?$")

ChangedChildren: TypeAlias = Literal["block", "keep", "start"]


@dataclass(frozen=True, slots=True)
class Choices:
    """The operator's options for a retry."""

    keep_done: bool = False
    keep_failures: bool = False
    changed_children: ChangedChildren = "block"


class SpareAction(Record, frozen=True):
    """A done action that a retry can reuse. It is `on_the_way` unless it only followed the task's failure."""

    call: CallRecord
    on_the_way: bool


class SpareChild(Record, frozen=True):
    """A child that a retry can reuse. `key` is its latest task, and `first` the one that the parent's function knows.

    It `has_acted` if it, or a task below it, has an action that is done and not undone.
    """

    key: TaskKey
    first: TaskKey
    has_completed: bool
    has_acted: bool = False
    on_the_way: bool = True
    branch: str = ""


class Spares(Record, frozen=True):
    """What a retry can reuse, by call name. `dispatched` names all earlier actions, whatever became of them."""

    actions: dict[str, SpareAction] = Field(default_factory=dict)
    children: dict[str, SpareChild] = Field(default_factory=dict)
    dispatched: frozenset[str] = frozenset()
    changed_children: ChangedChildren = "block"

    def action_for(self, name: str, branch: str, reached: Collection[str]) -> str | None:
        """Return the name of the done action that this call would repeat, if any.

        An `@action` is named after its arguments. If those have changed, it is matched by its function and its branch.
        """
        if name in self.actions:
            return name
        if name in self.dispatched or not (self.actions and _AUTOMATIC.search(name)):
            return None
        alike = (
            other
            for other, spare in self.actions.items()
            if spare.on_the_way and spare.call.branch == branch and other not in reached and stem(other) == stem(name)
        )
        return next(alike, None)


NO_SPARES: Final = Spares()


class Estate(Record, frozen=True):
    """Everything that the task `of` leaves to its retry. `children` has the estates of those that did not complete.

    `reactions` names the actions and children that ran in response to a failure which the retry drops. They may have
    reversed work that the retry keeps. Both it and `kept_failures` include those of the children that run again.
    """

    of: TaskKey
    first: TaskKey
    conversation: str
    calls: dict[str, CallRecord]
    mail: dict[str, str]
    spares: Spares
    children: dict[TaskKey, "Estate"]
    void_artifacts: frozenset[str]
    undone: tuple[str, ...]
    cut_at: str | None
    reactions: tuple[str, ...] = ()
    kept_failures: int = 0
    approvals: tuple[PastApproval, ...] = ()  # those behind the work that the retry keeps

    def under(self, choice: ChangedChildren) -> "Estate":
        """Return a copy in which this choice applies to the estate and to all below it."""
        spares = self.spares.model_copy(update={"changed_children": choice})
        children = {key: it.under(choice) for key, it in self.children.items()}
        return self.model_copy(update={"spares": spares, "children": children})


def stem(name: str) -> str:
    """Return the part of an automatic name that does not depend on the arguments."""
    return _AUTOMATIC.sub("", name)


def retry_key(key: TaskKey) -> TaskKey:
    """Derive a retry's key from the task's own, so that a task can be retried only once."""
    return key[:2] + hashlib.sha256(f"retry {key}".encode()).hexdigest()[:32]
