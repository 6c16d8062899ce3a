"""What can go wrong with a value, and how to say so without quoting it."""

from collections.abc import Iterable
from typing import Any, Final, TypeAlias

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

Path: TypeAlias = tuple[str | int, ...]

MAX_DEPTH: Final = 150
"""Low enough that whatever was written can be read back within Python's recursion limit."""

TOO_DEEP: Final = f"It contains itself, or is nested more than {MAX_DEPTH} levels deep."
BYTES: Final = "bytes would come back as text. Annotate the return type, or pass returns=."
SECRET: Final = "A pydantic secret would be recorded as asterisks. Keep secrets in ctx.state."


class CannotKeep(TypeError):
    """A value that would not come back as it went in."""

    def __init__(self, why: str, path: Path = ()) -> None:
        super().__init__(_located(path, why))


class NoLongerFits(Exception):
    """A recorded value that today's code cannot take. The message says what and where, and quotes no value."""

    def __init__(self, why: str, path: Path = ()) -> None:
        super().__init__(_located(path, why))


def unknown_type(value: Any) -> str:
    return f"Unable to serialize a {type(value).__qualname__}. Use plain data, a dataclass or a model."


def step_to(key: Any) -> str | int:
    """A dict's key as a part of a path."""
    return key if type(key) in (str, int) else f"[{type(key).__name__}]"


def explain(error: ValidationError, *, skip: int = 0) -> str:
    """Where and what, without the offending value, which may be private."""
    return "; ".join(_located(problem["loc"][skip:], problem["msg"]) for problem in error.errors()[:10])


def invalid(problems: Iterable[tuple[Path, str, Any]]) -> ValidationError:
    """Pydantic's own error, from the place, the kind and the text of each problem."""
    details = [
        InitErrorDetails(type=PydanticCustomError(kind, text), loc=path, input=None) for path, kind, text in problems
    ]
    return ValidationError.from_exception_data("value", details, hide_input=True)


def printable(text: str) -> str:
    """Text that UTF-8 can carry. File names and the errors that quote them may hold lone surrogates."""
    return text.encode(errors="backslashreplace").decode()


def _located(path: Path, what: str) -> str:
    where = ".".join(map(str, path[:20]))
    return printable(f"{where}: {what}" if where else what)
