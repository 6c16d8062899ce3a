"""The attempts that a run has in flight, each in an asyncio task of its own."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context as Variables
from typing import Any, Final

from durabridge.engine.runs.loop import current_watcher
from durabridge.engine.values.digests import Arguments

MAX_GUARDED: Final = 256


class Job:
    """The asyncio task of one attempt. User code may cancel it or swallow a cancel, so `is_cancelled` tracks ours."""

    __slots__ = ("is_cancellable", "is_cancelled", "task", "then")

    def __init__(self, task: asyncio.Task[None], then: Callable[[], None], *, is_cancellable: bool) -> None:
        self.task = task
        self.then = then
        self.is_cancellable = is_cancellable
        self.is_cancelled = False

    def cancel(self) -> bool:
        self.is_cancelled = True
        return self.task.cancel()


class Jobs:
    """`poke` wakes the run when a job ends, or the function becomes still."""

    def __init__(self, poke: Callable[[], None]) -> None:
        self.tasks: dict[asyncio.Task[None], Job] = {}
        self.stopping: set[Job] = set()  # cancelled by the function, and about to return
        self.fault: BaseException | None = None
        self._loop = asyncio.get_running_loop()
        self._poke = poke
        self._guarded: dict[Arguments, bool] = {}  # and whether its step has changed them

    def start(
        self, work: Coroutine[Any, Any, None], variables: Variables, *, cancellable: bool, then: Callable[[], None]
    ) -> Job:
        """Start a job with a copy of its caller's context variables. It does not count as the function's own code."""
        variables = variables.copy()
        variables.run(current_watcher.set, None)
        task = self._loop.create_task(work, context=variables)
        job = self.tasks[task] = Job(task, then, is_cancellable=cancellable)
        task.add_done_callback(self._has_ended)
        return job

    def cancel(self, job: Job) -> None:
        if job.cancel():
            self.stopping.add(job)

    def do_not_wait_for(self, job: Job) -> None:
        self.stopping.discard(job)
        self._poke()

    def to_cut_off(self) -> list[Job]:
        return [job for job in self.tasks.values() if job.is_cancellable and not job.is_cancelled]

    # A step must not change its arguments, but the function may while the step runs. So they are looked at on both
    # sides of each turn, to tell who did it. That would cost too much for more than MAX_GUARDED steps, so the others'
    # arguments are looked at only when they return, and nobody may have changed them.

    def guard(self, arguments: Arguments, *, function_has_moved: bool) -> None:
        if function_has_moved:
            arguments.have_changed()
        if arguments.can_change and len(self._guarded) < MAX_GUARDED:
            self._guarded[arguments] = False

    def before_function_moves(self) -> None:
        for arguments in self._guarded:
            self._guarded[arguments] |= arguments.have_changed()

    def function_is_still(self) -> None:
        for arguments in self._guarded:
            arguments.have_changed()
        self._poke()

    def release(self, arguments: Arguments) -> str | None:
        """Stop guarding the arguments of a step that has returned. Return a complaint if they were changed."""
        if arguments in self._guarded:
            has_changed = self._guarded.pop(arguments) or arguments.have_changed()
            return "changed its arguments, and a replay would not" if has_changed else None
        if arguments.can_change and arguments.have_changed():
            return (
                f"or the task changed its arguments while it ran beside {MAX_GUARDED} other steps, "
                "and a replay might not"
            )
        return None

    def _has_ended(self, task: asyncio.Task[None]) -> None:
        job = self.tasks.pop(task)
        self.stopping.discard(job)
        self.fault = self.fault or (None if task.cancelled() else task.exception())
        del job.task  # whose variables lead back to the job, so that only the garbage collector could free them
        self._poke()
        job.then()
