"""A run that hands its task back after every recorded call, and notices when the replay goes another way."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Final, NoReturn, TypeVar

from durabridge.contract import Part, TaskKey
from durabridge.engine.lifecycle import Block, Finish, HandBack
from durabridge.engine.runs.ledger import Ledger
from durabridge.engine.runs.run import RESTORE, Outcome, Resources, Run
from durabridge.testing.stubs import Stubs

T = TypeVar("T")

_NOT_REPLAYED: Final = ("approval:", "notify:", "undo:")
"""The engine's own records, which a replay has no need to reach."""


class NotReplaySafe(AssertionError):
    """The function did something else when it ran again from the top, as it does after a crash or a wait."""


@dataclass(slots=True)
class Stage:
    """What the runs of one test share."""

    stubs: Stubs
    forces_replay: bool
    endings: dict[TaskKey, Outcome] = field(default_factory=dict)  # of the run before the last replay
    faults: list[str] = field(default_factory=list)


class Rehearsal(Run):
    def __init__(self, stage: Stage, ledger: Ledger, resources: Resources) -> None:
        super().__init__(ledger, resources)
        self._stage = stage
        self._got_further = False

    def function_for(self, name: str, fn: Callable[..., Any]) -> Callable[..., Any]:
        return self._stage.stubs.function_for(name, fn)

    async def block(self, problem: str) -> NoReturn:
        if problem.endswith(RESTORE):  # and in a test the code has not changed
            self._stage.faults.append(problem.removesuffix(RESTORE).strip())
        await super().block(problem)

    async def work(self, job: Coroutine[Any, Any, T], *, cancellable: bool = True) -> T:
        done = await super().work(job, cancellable=cancellable)
        if self._stage.forces_replay:
            self._got_further = True
            self.leave()
        return done

    async def perform(
        self, function: Callable[[], Awaitable[Part | None]], interruption: Callable[[], Outcome | None]
    ) -> Outcome:
        recorded = [name for name, call in self.ledger.calls.items() if call.turn]
        outcome = await super().perform(function, interruption)
        if self.ledger.header.closing or interruption() or isinstance(outcome.ending, Block):
            return outcome  # it was stopped, and so need not have replayed everything
        if missed := [name for name in recorded if name not in self.names and not name.startswith(_NOT_REPLAYED)]:
            self._stage.faults.append(f"The replay did not reach {missed[0]!r}, which an earlier run recorded.")
        elif (first := self._stage.endings.pop(self.ledger.key, None)) and _gist(first) != _gist(outcome):
            self._stage.faults.append(f"It ended with {_gist(first)}, and its replay with {_gist(outcome)}.")
        if self._got_further and isinstance(outcome.ending, Finish):
            self._stage.endings[self.ledger.key] = outcome
            return Outcome(HandBack())
        return outcome


def _gist(outcome: Outcome) -> str:
    if not isinstance(outcome.ending, Finish):
        return "more to do"
    status = outcome.ending.status
    return repr(outcome.result) if outcome.result else f"{status.state} {status.text}".strip()
