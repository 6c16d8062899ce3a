"""The asyncio tasks that a task's function is made of. Each is a *branch*, with an id that is the same in every run."""

import asyncio
import hashlib
import zlib
from collections import Counter
from contextvars import Context as Variables
from dataclasses import dataclass, field
from typing import Any

from durabridge.engine.runs.loop import MakeTask
from durabridge.engine.runs.pump import Pump
from durabridge.engine.runs.resting import frames_of
from durabridge.engine.runs.sites import asyncio_caller, calls_ahead
from durabridge.engine.runs.timers import Timer
from durabridge.engine.values.digests import digest


@dataclass(eq=False, slots=True)
class Branch:
    """One asyncio task. Its `id` is a hash of its parent's, and of how many like it the parent had started."""

    id: str
    task: asyncio.Task[Any] | None = None
    depth: int = 0
    born_at: float = 0  # the last turn before it was started
    is_cleanup: bool = False  # it was started by cleanup code
    timers: list[Timer] = field(default_factory=list)  # enclosing timeouts with no ctx call inside them yet
    has_used_ctx: bool = False
    refusals: int = 0
    is_in_handler: bool = False
    is_in_finally: bool = False  # it was started in such a block; only kept for a task with a budget
    _counts: Counter[str] = field(default_factory=Counter)

    def name_next(self, what: str) -> str:
        """Make an id. Each `what` has its own count, so something that only one run starts shifts no other id."""
        self._counts[what] += 1
        return hashlib.sha256(f"{self.id} {what} {self._counts[what]}".encode()).hexdigest()[:12]

    def pending_timers(self) -> list[Timer]:
        return [timer for timer in self.timers if timer.is_pending]


class BranchTask(asyncio.Task[Any]):
    """asyncio keeps tasks in sets: those that a `TaskGroup` cancels, and those that `wait` returns.

    With a hash that does not come from its address, such a set has the same order in every run.
    """

    def __init__(self, branch: str, coro: Any, **options: Any) -> None:
        self._hash = zlib.crc32(branch.encode())
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        return self._hash


class Branches:
    """`variables` are the engine's own, and `package` is that of the task's function."""

    def __init__(self, pump: Pump, variables: Variables, package: str) -> None:
        self.by_task: dict[asyncio.Task[Any], Branch] = {}
        self.outside = Branch("outside")  # for callbacks, which run in no task
        self._loop = asyncio.get_running_loop()
        self._pump = pump
        self._variables = variables
        self._package = package

    def current(self) -> Branch:
        task = asyncio.current_task(self._loop)
        return self.by_task.get(task, self.outside) if task else self.outside

    def start(
        self, coro: Any, options: dict[str, Any], usual: MakeTask, *, turn: float, is_cleanup: bool
    ) -> asyncio.Task[Any]:
        parent, loop = self.current(), self._loop
        maker = asyncio_caller("wait_for", "as_completed")
        made_by = maker.f_code.co_name if maker else ""
        place = _place_among(maker.f_locals["fs"], coro) if maker and made_by == "as_completed" else ""
        if made_by == "wait_for":  # which from Python 3.12 on makes no task
            branch = parent
        else:
            id = parent.name_next(f"{getattr(coro, '__name__', '')} {place}")
            branch = Branch(id, None, parent.depth + 1, turn, is_cleanup, parent.pending_timers())
        # With a factory, tasks are somebody else's to make.
        task = usual(coro, **options) if loop.get_task_factory() else BranchTask(branch.id, coro, loop=loop, **options)
        if place and parent is not self.outside:
            self._pump.order_latest_by(place)
        if branch is not parent:
            branch.task = task
        self.by_task[task] = branch
        task.add_done_callback(self.by_task.pop, context=self._variables)
        return task

    def living(self) -> list[asyncio.Task[Any]]:
        return [task for task in self.by_task if not task.done()]

    def own(self) -> list[asyncio.Task[Any]]:
        """List the branches that use `ctx`, or could. The others may be a shared client's, and are left running."""
        return [task for task in self.living() if self.by_task[task].has_used_ctx or self.calls_ahead(task)]

    def calls_ahead(self, task: asyncio.Task[Any]) -> set[str]:
        return calls_ahead(frames_of(task), self._package)


def _place_among(given: Any, coro: Any) -> str:
    """Give a coroutine a sort key that is the same in every run. `as_completed` orders them by memory address."""
    if isinstance(given, list | tuple):
        return f"{given.index(coro):09}"
    frame = getattr(coro, "cr_frame", None)
    return digest(dict(frame.f_locals)) if frame else ""
