"""Turns an error into a `Failure`.

This runs while a step is already failing, and the error may hold objects of any kind, so every read of it is guarded.
Everything that is stored counts against one size limit. The name of an attribute that does not fit is still stored, so
that the rebuilt error can say why it is missing.
"""

import re
import traceback
from contextlib import suppress
from enum import Enum
from typing import Any, Final

from pydantic import ValidationError

from durabridge.engine.errors import StepFailed, place_of
from durabridge.engine.failures.rebuilding import Rebuilt, StandIn
from durabridge.engine.failures.stored import Failure, Kept, StoredError, StoredProblem, visibility_of
from durabridge.engine.values import printable
from durabridge.engine.values.classes import Classes, members_of, name_of, state_of
from durabridge.engine.values.forms import compact
from durabridge.engine.values.problems import CannotKeep
from durabridge.engine.values.writer import FormWriter

MAX_TEXT: Final = 16_000
MAX_TRACEBACK: Final = 32_000
MAX_VALUE: Final = 32_000
ALLOWANCE: Final = 128_000
"""Characters for all the arguments, attributes, causes and members of one error."""
MAX_NESTING: Final = 8
_OVERHEAD: Final = 40

_TOO_LARGE: Final = Kept(why="it was too large")
_OURS: Final = ("_rebuilt", "_headline", "step")
_BODIES: Final = ("text", "content", "data", "body", "json", "apparent_encoding", "next")
_CREDENTIAL: Final = re.compile("api_?key|secret|password|credential|authorization|token$", re.IGNORECASE)


def failure_of(error: BaseException) -> Failure:
    """Capture an error. This never raises."""
    original = None
    with suppress(Exception):
        original = _Capture().snapshot(error, ())
    return Failure(
        error_type=printable(type(error).__name__),
        message=_message(error),
        traceback=_traceback(error),
        visibility=visibility_of(type(error)),
        place=printable(place_of(error)),
        original=original,
    )


class _Capture:
    def __init__(self) -> None:
        self._left = ALLOWANCE

    def snapshot(self, error: BaseException, outer: tuple[int, ...]) -> StoredError:
        """`outer` has the ids of the errors that hold this one."""
        outer = (*outer, id(error))
        classes = tuple(printable(name_of(cls)) for cls in type(error).__mro__ if _is_recorded(cls))
        message = _message(error, MAX_TEXT if len(outer) == 1 else max(200, min(MAX_TEXT, self._left // 8)))
        place = printable(place_of(error))
        self._left -= len(message) + len(place) + sum(map(len, classes)) + _OVERHEAD
        parts: dict[str, Any] = {}
        if isinstance(error, BaseExceptionGroup):
            parts |= {"title": _clipped(error.message, 1000), "members": self._members(error, outer)}
        elif isinstance(error, ValidationError):
            parts |= {"title": _clipped(error.title, 1000), "problems": self._problems(error, outer)}
            parts["hides_input"] = "input_value=" not in message
        else:
            parts["args"] = tuple(self._keep(item, outer) for item in error.args[:100])
        attributes = list(_attributes(error).items())[:100]
        parts["attributes"] = {_clipped(name, 100): self._keep(item, outer) for name, item in attributes}
        if error.__cause__ is not None and self._has_room_for(error.__cause__, outer):
            parts["cause"] = self.snapshot(error.__cause__, outer)
        return StoredError(
            classes=classes, message=message, visibility=visibility_of(type(error)), place=place, **parts
        )

    def _has_room_for(self, error: BaseException, outer: tuple[int, ...]) -> bool:
        return self._left > 0 and len(outer) < MAX_NESTING and id(error) not in outer

    def _members(self, group: BaseExceptionGroup[Any], outer: tuple[int, ...]) -> tuple[StoredError, ...]:
        """Capture a group's members, starting with one of each class so that every `except*` still finds a match."""
        firsts = {type(member): index for index, member in reversed(list(enumerate(group.exceptions)))}
        kept: dict[int, StoredError] = {}
        if len(outer) < MAX_NESTING:
            for index in [*sorted(firsts.values()), *range(len(group.exceptions))]:
                if index not in kept and (self._left > 0 or not kept):
                    kept[index] = self.snapshot(group.exceptions[index], outer)
        return tuple(kept[index] for index in sorted(kept))

    def _problems(self, error: ValidationError, outer: tuple[int, ...]) -> tuple[StoredProblem, ...]:
        problems = []
        for entry in error.errors(include_url=False):
            if self._left <= 0:
                break
            loc = tuple(_clipped(part, 200) if isinstance(part, str) else part for part in entry["loc"])
            msg = _clipped(entry["msg"], 2000)
            self._left -= len(msg) + len(str(loc)) + _OVERHEAD
            context = {name: self._keep(item, outer) for name, item in entry.get("ctx", {}).items()}
            given = self._keep(entry["input"], outer)
            problems.append(StoredProblem(type=entry["type"], loc=loc, msg=msg, input=given, context=context or None))
        return tuple(problems)

    def _keep(self, value: Any, outer: tuple[int, ...]) -> Kept:
        self._left -= _OVERHEAD
        try:
            if isinstance(value, BaseException):
                return Kept(error=self.snapshot(value, outer)) if self._has_room_for(value, outer) else _TOO_LARGE
            try:
                text = self._exact(value)
            except CannotKeep as error:
                return self._stand_in(value, str(error))
            return _TOO_LARGE if text is None else Kept(exact=text)
        except Exception as error:
            return Kept(why=f"reading it raised {type(error).__name__}")

    def _exact(self, value: Any) -> str | None:
        """Write the value's exact form, or return None if there is no room for it."""
        room = max(_OVERHEAD, min(MAX_VALUE, self._left // 2))  # half, so that small values after it still fit
        if isinstance(value, str | bytes | list | tuple | dict | set) and len(value) > room:
            return None
        text = compact(FormWriter(Classes(type(value))).write(value))
        if len(text) > room:
            return None
        self._left -= len(text)
        return text

    def _stand_in(self, value: Any, why: str) -> Kept:
        if isinstance(value, list | tuple | dict | set | frozenset) or self._left <= 0:
            return Kept(why=f"it could not be stored ({_clipped(why, 200)})")
        scalars = {}
        for name in _public_names(value)[:100]:
            with suppress(Exception):
                item = getattr(value, name)
                is_scalar = item is None or isinstance(item, str | bytes | int | float | Enum)
                text = self._exact(item) if is_scalar else None
                if text is not None:
                    self._left -= len(name)
                    scalars[name] = text
        type_name = value._type if isinstance(value, StandIn) else printable(type(value).__name__)
        return Kept(type=type_name, scalars=scalars)


def _is_recorded(cls: type) -> bool:
    """Leave out the engine's own classes, so that a rebuilt error is recorded as its original was."""
    is_ours = issubclass(cls, Rebuilt) or (issubclass(cls, StepFailed) and cls.__module__ == StepFailed.__module__)
    return issubclass(cls, BaseException) and not is_ours


def _attributes(error: BaseException) -> dict[str, Any]:
    attributes = state_of(error)
    if isinstance(error, StepFailed | Rebuilt):
        attributes = {name: item for name, item in attributes.items() if name not in _OURS}
    if isinstance(error, BaseExceptionGroup):
        return attributes
    for cls in type(error).__mro__:
        if cls.__module__ == "builtins" and cls is not BaseException:  # errno, filename and their like
            attributes |= {name: item for name, item in members_of(error, cls).items() if item is not None}
    if isinstance(error, AttributeError):
        attributes.pop("obj", None)  # whatever object lacked the attribute, which is no part of the error
    return attributes


def _public_names(value: Any) -> list[str]:
    """List the attributes that are safe to read. A response's body counts only if reading it needs no I/O."""
    state = state_of(value)
    has_body = isinstance(state.get("_content"), bytes)
    names = [name for name in dir(value) if not name.startswith("_") and not _CREDENTIAL.search(name)]
    return [name for name in names if name in state or name not in _BODIES or (has_body and name in _BODIES[:2])]


def _message(error: BaseException, limit: int = MAX_TEXT) -> str:
    try:
        return _clipped(str(error), limit)
    except Exception:
        return "<exception str() failed>"


def _traceback(error: BaseException) -> str:
    try:
        return _clipped("".join(traceback.format_exception(error)), MAX_TRACEBACK)
    except Exception:
        return printable(type(error).__name__ + place_of(error))


def _clipped(text: str, limit: int) -> str:
    """Shorten text by cutting out its middle, since a traceback says most at its end."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [{len(text) - limit} characters left out] {text[-limit // 2 :]}"
    return printable(text)
