"""Why a run stops: how its function ended, or what was imposed on it from outside."""

import traceback
from dataclasses import dataclass, replace
from typing import Final

from durabridge.contract import Part, State, Status
from durabridge.engine.errors import Fault, Rejected, TaskError, headline
from durabridge.engine.task.commands import Ending, Finish
from durabridge.engine.task.header import Header
from durabridge.engine.values import printable
from durabridge.settings import Settings
from durabridge.stores import Clock

RESTORE: Final = "Put the code right, or restore the code that it started with, then resume it."


@dataclass(frozen=True, slots=True)
class Outcome:
    """`problem` is for the operator. A run that `has_diverged` could not bring its function back to where it was."""

    ending: Ending
    problem: str | None = None
    result: Part | None = None
    has_diverged: bool = False
    error: BaseException | None = None  # that the function raised

    @property
    def is_success(self) -> bool:
        return isinstance(self.ending, Finish) and self.ending.status.state == State.COMPLETED


def completion(result: Part | None) -> Outcome:
    return Outcome(Finish(Status(State.COMPLETED)), result=result)


def failure(error: BaseException) -> Outcome:
    cause = error
    while isinstance(cause, BaseExceptionGroup):  # a TaskGroup wraps what its branches raise
        cause = cause.exceptions[0]
    if isinstance(cause, Fault) and cause.__cause__:
        return replace(failure(cause.__cause__), ending=Finish(Status(State.FAILED, printable(str(cause)))))
    if isinstance(cause, TaskError):
        state = State.REJECTED if isinstance(cause, Rejected) else State.FAILED
        return Outcome(Finish(Status(state, printable(str(cause)))), error=error)
    problem = f"{headline(cause)}\n{''.join(traceback.format_exception(error)).rstrip()}"
    return Outcome(Finish(Status(State.FAILED, internal=True)), problem, error=error)


def imposed_on(header: Header, settings: Settings, now: Clock) -> Outcome | None:
    """Return the ending that overrides the function's own, if any: a cancel, the deadline or too many crashes."""
    if header.closing:
        return Outcome(Finish(header.closing))
    if header.cancel_requested:
        return Outcome(Finish(Status(State.CANCELED)))
    if header.deadline is not None and now() >= header.deadline:
        limit = header.deadline - header.task.created_at
        return Outcome(Finish(Status(State.FAILED, f"The task did not finish within its limit of {limit:g} s.")))
    if header.crashes >= settings.max_crashes:
        problem = f"Its worker died {header.crashes} times in a row with no step finished (max_crashes)."
        return Outcome(Finish(Status(State.FAILED, internal=True)), problem)
    return None
