"""The errors about a value, and pydantic's errors reworded so that they never quote it.

`gateway/checking/misfits.py` formats a problem's place and text. This module gets those from a `ValidationError`.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Final, TypeAlias, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError
from pydantic_core.core_schema import ErrorType

from durabridge.contract import FieldProblem
from durabridge.engine.values.forms import leaves
from durabridge.gateway.checking.misfits import DATE_FORMS, MAX_AS_DATA, MAX_IN_TEXT, field_problem, located

Path: TypeAlias = tuple[str | int, ...]

MAX_DEPTH: Final = 150
"""Low enough that whatever was written can be read back within Python's recursion limit."""

TOO_DEEP: Final = f"It contains itself, or is nested more than {MAX_DEPTH} levels deep."
BYTES: Final = "bytes would come back as text. Annotate the return type, or pass returns=."
SECRET: Final = "A pydantic secret would come back as asterisks. Annotate the return type, or pass returns=."

SHORTEST_SECRET: Final = 4
"""A shorter secret is masked only in its own place, since most texts would contain it by chance."""

_MAX_LISTED: Final = 10_000
_MAX_RAISED: Final = 1_000
_MAX_MASKED: Final = 1_000
_MAX_MESSAGE: Final = 800
_LONG_WORD: Final = 8

_FORMATS: Final = {
    **dict.fromkeys(("date_type", "date_parsing", "date_from_datetime_parsing", "date_from_datetime_inexact"), "date"),
    **dict.fromkeys(("datetime_type", "datetime_parsing", "datetime_from_date_parsing"), "date-time"),
    **dict.fromkeys(("time_type", "time_parsing"), "time"),
    **dict.fromkeys(("time_delta_type", "time_delta_parsing"), "duration"),
}
_NEVER_QUOTING: Final = set(get_args(ErrorType)) - {"value_error", "assertion_error", "bytes_invalid_encoding"}


class CannotKeep(TypeError):
    """A value that would not come back as it went in."""

    def __init__(self, why: str, path: Path = ()) -> None:
        super().__init__(located(path, why))


class NoLongerFits(Exception):
    """A recorded value that today's code cannot take. The message says what and where, and quotes no value."""

    def __init__(self, why: str, path: Path = ()) -> None:
        super().__init__(located(path, why))


def unknown_type(value: Any) -> str:
    return f"Unable to serialize a {type(value).__qualname__}. Use plain data, a dataclass or a model."


def step_to(key: Any) -> str | int:
    """A dict's key as a part of a path."""
    return key if type(key) in (str, int) else f"[{type(key).__name__}]"


def explain(error: ValidationError, *, skip: int = 0) -> str:
    """Say where and what each problem is, without the value, which may be private. `skip` drops leading steps."""
    if error.error_count() > _MAX_LISTED:  # pydantic can only list all of them, which would take long
        return f"It has {error.error_count():,} values that are not valid. Send a part of it to see why"
    problems = error.errors(include_url=False)[:MAX_IN_TEXT]
    return "; ".join(located(problem["loc"][skip:], _wanted(problem)) for problem in problems)


def field_problems(error: ValidationError, data: Any, *, skip: int = 0) -> tuple[FieldProblem, ...]:
    """Like `explain`, but as data. The error must come from validating `data`."""
    if error.error_count() > _MAX_LISTED:
        return (FieldProblem((), explain(error)),)
    problems = error.errors(include_url=False)[:MAX_AS_DATA]
    found = (field_problem(_path_in(data, it, skip), _wanted(it).removeprefix("Value error, ")) for it in problems)
    return tuple(dict.fromkeys(found))


def _path_in(data: Any, problem: ErrorDetails, skip: int) -> Path:
    """Find a problem's path in the data. Pydantic's location also names members of unions, which are left out."""
    steps, path = problem["loc"][skip:], []
    for count, step in enumerate(steps, 1):
        is_item = isinstance(data, list) and isinstance(step, int) and step < len(data)
        if is_item or (isinstance(data, dict) and step in data):
            path.append(step)
            data = data[step]
        elif count == len(steps) and problem["type"] == "missing":
            path.append(step)
    return tuple(path)


def abridged(error: ValidationError) -> ValidationError:
    """Shorten a boxed value's validation error if it has many problems, which would take long to print."""
    if error.error_count() <= _MAX_RAISED:
        return error
    return invalid([((0,), "value_error", explain(error, skip=1))])


def _wanted(problem: ErrorDetails) -> str:
    kind, context = problem["type"], problem.get("ctx", {})
    if kind in _FORMATS:
        return f"Input should be {DATE_FORMS[_FORMATS[kind]]}"
    if kind == "union_tag_invalid":
        return f"{context['discriminator']} should be one of {context['expected_tags']}"
    if kind == "uuid_parsing":
        return "Input should be a valid UUID"
    if kind in _NEVER_QUOTING:
        return problem["msg"]
    return _masked(problem["msg"], problem["input"])


def _masked(message: str, given: Any) -> str:
    """Mask the input wherever a validator's own message quotes it.

    If the input is an object or a list, its short words are left alone, since they are more often the message's own.
    """
    is_whole = not isinstance(given, dict | list)
    for text in sorted(islice(_texts_in(given), _MAX_MASKED), key=len, reverse=True):
        is_word = text.isalpha() and len(text) < _LONG_WORD
        if len(text) >= SHORTEST_SECRET and (is_whole or not is_word):
            for spelling in (text, repr(text)[1:-1], text.strip() or text, text[: _MAX_MESSAGE // 4]):
                message = message.replace(spelling, "***")
    return message[:_MAX_MESSAGE]


def _texts_in(given: Any) -> Iterator[str]:
    for leaf in leaves(given):
        if isinstance(leaf, str) or type(leaf) in (int, float):
            with suppress(ValueError):  # an integer with too many digits to write cannot be in a message
                yield str(leaf)


def invalid(problems: Iterable[tuple[Path, str, Any]]) -> ValidationError:
    """Make a `ValidationError` from the path, the kind and the text of each problem."""
    details = [
        InitErrorDetails(type=PydanticCustomError(kind, text), loc=path, input=None) for path, kind, text in problems
    ]
    return ValidationError.from_exception_data("value", details, hide_input=True)
