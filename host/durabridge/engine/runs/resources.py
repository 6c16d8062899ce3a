"""What the runs of one process share, and the seams through which other layers take part in a run."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from durabridge.contract import FilePart, Manifest, TaskKey
from durabridge.engine.budgets.account_store import AccountStore
from durabridge.engine.budgets.model import Cap
from durabridge.engine.catalogue.titles import Title
from durabridge.engine.limits.limiter import Limiters
from durabridge.engine.runs.attempts import Wrapper
from durabridge.engine.runs.outcomes import Outcome
from durabridge.engine.runs.pace import Pace
from durabridge.engine.runs.shutdown import Shutdown
from durabridge.engine.runs.threads import StepThreads
from durabridge.engine.task.records import Input
from durabridge.engine.values import Codec
from durabridge.settings import Settings
from durabridge.stores import Clock, Records


class Rehearsal(Protocol):
    """How the test kit takes part in a run."""

    forces_replay: bool
    """Hand the task back after every new outcome, unless that would hold up steps that run side by side."""

    def meet(self, name: str, fn: Callable[..., Any]) -> None:
        """The function has named something to call, whether or not it will be."""

    def stub_for_child(self, name: str, fn: Callable[..., Any]) -> Callable[..., Awaitable[Any]] | None:
        """What to call with a child task's arguments, in place of its function."""

    def review(self, key: TaskKey, outcome: Outcome, *, got_further: bool) -> Outcome: ...


class Startable(Protocol):
    """What a run needs of the definition of a task that it starts as a child."""

    manifest: Manifest
    timeout: float | None
    cap: Cap | None
    exact_result: Codec
    title: Title | None

    def input_from(self, arguments: Mapping[str, Any], files: Mapping[str, FilePart]) -> tuple[Input, Records]: ...


@dataclass(frozen=True, slots=True)
class Resources:
    settings: Settings
    now: Clock
    threads: StepThreads
    state: Any
    shutdown: Shutdown
    wrappers: Sequence[Wrapper]
    find_task: Callable[[object], Startable]
    accounts: AccountStore
    limiters: Limiters
    is_crowded: Callable[[], bool]  # other tasks may be waiting for the worker's slots
    rehearsal: Rehearsal | None = None
    pace: Pace = field(default_factory=Pace)
