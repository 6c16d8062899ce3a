"""Hands a task back after every recorded call, and notices when its replay goes another way."""

from collections.abc import Awaitable, Callable
from typing import Any

from durabridge.contract import TaskKey
from durabridge.engine.ctx.nesting import Nest
from durabridge.engine.runs.attempts import Attempt
from durabridge.engine.runs.outcomes import RESTORE, Outcome
from durabridge.engine.task.commands import Block, Finish, HandBack
from durabridge.testing.stubs import Stubs


class NotReplaySafe(AssertionError):
    """The function did something else when it ran again from the top, as it does after a crash or a wait."""


class Director:
    """The engine's `Rehearsal` in a test: it supplies the stubs, and checks that a replay ends as the run before it
    did.
    """

    def __init__(self, stubs: Stubs, forces_replay: bool) -> None:
        self.stubs = stubs
        self.meet = stubs.meet
        self.stub_for_child = stubs.for_task
        self.forces_replay = forces_replay
        self.faults: list[str] = []
        self.nests: set[Nest] = set()  # the tries at nested steps that are in flight
        self._endings: dict[TaskKey, Outcome] = {}  # of the run before the last replay

    async def note_nest(self, attempt: Attempt, proceed: Callable[[], Awaitable[Any]]) -> Any:
        """A wrapper around every attempt, which keeps `nests` up to date."""
        own = {attempt.nest} if attempt.nest else set()
        self.nests |= own
        try:
            return await proceed()
        finally:
            self.nests -= own

    def review(self, key: TaskKey, outcome: Outcome, *, got_further: bool) -> Outcome:
        if outcome.has_diverged:  # and in a test the code has not changed
            self.faults.append((outcome.problem or "").replace(f" {RESTORE}", ""))
        if isinstance(outcome.ending, Block):
            return outcome
        first = self._endings.pop(key, None)
        if first and _gist(first) != _gist(outcome):
            self.faults.append(f"It ended with {_gist(first)}, and its replay with {_gist(outcome)}.")
        if self.forces_replay and got_further and isinstance(outcome.ending, Finish):
            self._endings[key] = outcome
            return Outcome(HandBack(has_cleanup=True))
        return outcome


def _gist(outcome: Outcome) -> str:
    if not isinstance(outcome.ending, Finish):
        return "more to do"
    status = outcome.ending.status
    return repr(outcome.result) if outcome.result else f"{status.state} {status.text}".strip()
