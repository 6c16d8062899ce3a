"""Turns a `Failure` into the error that the task sees.

The error's class derives from `StepFailed` and from the original's class, so that an `except` for either matches.
The instance is made blank and then given the recorded arguments and attributes. The original's constructor never
runs, since nothing says what it would need.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Final

from pydantic import ValidationError
from pydantic_core import PydanticCustomError

from durabridge.engine.errors import StepError, StepFailed, StepRejected
from durabridge.engine.failures.lineage import ancestry, derive
from durabridge.engine.failures.stored import Failure, Kept, StoredError, StoredProblem
from durabridge.engine.values import NoLongerFits
from durabridge.engine.values.classes import Classes, name_of, set_state
from durabridge.engine.values.reader import FormReader

_RAISED_AS: Final = {"private": StepFailed, "public": StepError, "rejection": StepRejected}


@dataclass
class _Facts:
    """The original's text, and why each missing attribute is missing."""

    message: str = ""
    lost: dict[str, str] = field(default_factory=dict)


class Rebuilt:
    """The first base of a rebuilt error. It overrides the methods that would need all of the original's state."""

    _rebuilt = _Facts()

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __str__(self) -> str:
        return self._rebuilt.message

    def __repr__(self) -> str:
        try:
            return super().__repr__()
        except Exception:
            return f"{type(self).__name__}({self._rebuilt.message!r})"

    def __setattr__(self, name: str, value: Any) -> None:
        """Allow this even if the original class is frozen, since Python sets notes and tracebacks this way."""
        object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        lost = self._rebuilt.lost
        if name not in lost:
            with suppress(Exception):
                return super().__getattr__(name)  # type: ignore[misc]
        why = lost.get(name) or lost.get(f"_{name}") or "the original had no data by that name"
        raise AttributeError(f"This {type(self).__name__} was rebuilt from a step's record, without {name!r}: {why}.")


class StandIn:
    """Replaces an object that an error held and that cannot be stored, such as an HTTP response."""

    def __init__(self, type: str, scalars: dict[str, Any]) -> None:
        vars(self).update(scalars)
        self._type = type

    def json(self) -> Any:
        """Parse the text, as an HTTP response's `json` does."""
        return json.loads(self.text)

    def __getattr__(self, name: str) -> Any:
        what = vars(self).get("_type")
        raise AttributeError(
            f"Only the public numbers and text of this {what} were kept in the step's record, and {name!r} is not one"
            " of them. Catch the error inside the step to use it."
        )

    def __repr__(self) -> str:
        return f"<stand-in for a {self._type}>"


def rebuild(step_name: str, failure: Failure) -> StepFailed:
    """Rebuild the error. Raise it without `from`, which would replace its cause."""
    if failure.original is None:
        error = _RAISED_AS[failure.visibility](step_name, failure.error_type, failure.message)
        error.add_note(failure.traceback)
        return error
    error = _as_step_failed(step_name, failure.original)
    error.add_note(f"Step {step_name!r} failed. {failure.traceback.rstrip()}")
    return error


def _as_step_failed(step: str, snapshot: StoredError) -> StepFailed:
    members = [_as_step_failed(step, member) for member in snapshot.members]
    error = _instance((Rebuilt, _RAISED_AS[snapshot.visibility]), snapshot, members)
    error_type = type(error).__name__
    # Attributes of the original's own that have these names are set afterwards, and win.
    vars(error).update(step=step, error_type=error_type, message=snapshot.message)
    error._headline = f"Step {step!r} failed: {error_type}{snapshot.place}"
    error._rebuilt = _Facts(snapshot.message, _fill(error, snapshot))
    error.__cause__ = _as_original(snapshot)
    assert isinstance(error, StepFailed)
    return error


def _as_original(snapshot: StoredError) -> BaseException:
    """Rebuild an error in its original class if that gives a faithful copy, and otherwise in a subclass."""
    members = [_as_original(member) for member in snapshot.members]
    error = _exact_copy(snapshot, members)
    if error is None:
        error = _instance((Rebuilt,), snapshot, members)
        error._rebuilt = _Facts(snapshot.message, _fill(error, snapshot))
    if snapshot.cause:
        object.__setattr__(error, "__cause__", _as_original(snapshot.cause))
    assert isinstance(error, BaseException)
    return error


def _exact_copy(snapshot: StoredError, members: list[Any]) -> Any:
    nearest = [cls for cls in ancestry(snapshot) if name_of(cls) == snapshot.classes[0]]
    if len(nearest) == 1:
        with suppress(Exception):
            error = _blank(nearest[0], snapshot, members)
            lost = _fill(error, snapshot)
            if not lost and str(error) == snapshot.message:
                return error
    return None


def _instance(ours: tuple[type, ...], snapshot: StoredError, members: list[Any]) -> Any:
    ancestors = ancestry(snapshot)
    for nearest in range(len(ancestors)):
        with suppress(Exception):  # a class in C may need more than was recorded
            return _blank(derive(ours, ancestors[nearest:], snapshot.classes[0]), snapshot, members)
    return _blank(derive(ours, [], snapshot.classes[0]), snapshot, members)


def _blank(cls: Any, snapshot: StoredError, members: list[Any]) -> Any:
    if issubclass(cls, BaseExceptionGroup):
        return BaseExceptionGroup.__new__(cls, snapshot.title, members)
    if issubclass(cls, ValidationError):
        details = [_details(problem) for problem in snapshot.problems]
        return cls.from_exception_data(snapshot.title, details, hide_input=snapshot.hides_input)
    for base in cls.__mro__:
        new = vars(base).get("__new__")
        if isinstance(new, type(len)):  # in C, so none of the user's code
            with suppress(TypeError):
                return new(cls)
    raise TypeError(f"{cls.__name__} cannot be made blank.")


def _details(problem: StoredProblem) -> Any:
    """Rebuild one problem as pydantic's own kind if that gives the same text, and otherwise as a custom one."""
    details: Any = {"type": problem.type, "loc": problem.loc, "input": _value_or_stand_in(problem.input)}
    context = problem.context and {name: _value_or_stand_in(kept) for name, kept in problem.context.items()}
    with suppress(KeyError, TypeError, ValueError):
        known = details | ({"ctx": context} if context else {})
        if ValidationError.from_exception_data("", [known]).errors()[0]["msg"] == problem.msg:
            return known
    return details | {"type": PydanticCustomError(problem.type, problem.msg, context)}


def _fill(error: BaseException, snapshot: StoredError) -> dict[str, str]:
    """Set the error's arguments and attributes. Return the reason for each attribute that could not be set."""
    if not snapshot.members:
        BaseException.args.__set__(error, tuple(map(_value_or_stand_in, snapshot.args)))  # type: ignore[attr-defined]
    lost = {}
    for name, kept in snapshot.attributes.items():
        try:
            set_state(error, {name: _value(kept, type(error))})
        except (NoLongerFits, AttributeError, TypeError) as problem:
            lost[name] = str(problem)
    return lost


def _value(kept: Kept, owner: type = object) -> Any:
    reader = FormReader(Classes(owner))
    if kept.exact is not None:
        return reader.read(json.loads(kept.exact))
    if kept.error is not None:
        return _as_original(kept.error)
    if kept.scalars is None:
        raise NoLongerFits(kept.why)
    scalars = {}
    for name, text in kept.scalars.items():
        with suppress(NoLongerFits):
            scalars[name] = reader.read(json.loads(text))
    return StandIn(kept.type, scalars)


def _value_or_stand_in(kept: Kept) -> Any:
    """Restore a value, or return a placeholder if it no longer fits."""
    try:
        return _value(kept)
    except NoLongerFits:
        return StandIn("value that was not kept", {})
