"""What a run notes as its task fails or is stopped: where its work ended and its cleanup began."""

from collections.abc import Iterable, Iterator
from typing import Final

from durabridge.engine.errors import StepFailed, TaskError
from durabridge.engine.task.records import Record

CAUSE: Final = "cause"


class Cause(Record, frozen=True):
    """The `calls` whose errors ended the task, and the last turn before the function began to wind up."""

    calls: tuple[str, ...] = ()
    last_turn: float | None = None


def cause_of(error: BaseException | None, handled: Iterable[tuple[BaseException, float]], last_turn: float) -> Cause:
    """Work out what ended the task.

    `handled` pairs each error with the turn at which it first ended a branch, or was being handled during a call.
    """
    errors = {id(it): it for it in _behind(error, set())}
    calls = tuple(it.step for it in errors.values() if isinstance(it, StepFailed))
    return Cause(calls=calls, last_turn=min([last_turn, *(turn for it, turn in handled if id(it) in errors)]))


def _behind(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    """Yield an error and those that it wraps. An unrelated error that was raised in a handler wraps nothing."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    yield error
    if isinstance(error, StepFailed):
        return
    passed_on = error.__cause__ or (error.__context__ if isinstance(error, TaskError | TimeoutError) else None)
    for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else [passed_on]:
        yield from _behind(inner, seen)
