"""What is wrong with a value: where it is and what is wanted there. The value may be a secret, and is never quoted."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, Final, NamedTuple, TypeAlias

from durabridge.contract import FieldProblem, InvalidInput

Path: TypeAlias = tuple[str | int, ...]

DATE_FORMS: Final = {
    "date": "a valid date, as YYYY-MM-DD",
    "date-time": "a valid date and time, as YYYY-MM-DDTHH:MM:SS with Z or an offset such as +02:00",
    "time": "a valid time, as HH:MM or HH:MM:SS on a 24-hour clock",
    "duration": "a valid duration, such as PT1H30M, P2D or 01:30:00",
}

MAX_IN_TEXT: Final = 10
MAX_AS_DATA: Final = 100

_MAX_STEPS: Final = 20
_MAX_NAME: Final = 64
_MAX_QUOTE: Final = 300


class Misfit(NamedTuple):
    """One value that does not match its schema.

    A task's own check may accept more than its schema says, so most misfits are left for it to judge. `is_guess` marks
    those that pydantic would accept only by guessing, such as `true` for a number. They are always refused.
    """

    path: Path
    why: str
    is_guess: bool = False

    def __str__(self) -> str:
        return located(self.path, self.why)


def located(path: Path, what: str) -> str:
    where = ".".join(str(step)[:_MAX_NAME] for step in path[:_MAX_STEPS])
    return printable(f"{where}: {what}" if where else what)


def field_problem(path: Path, why: str) -> FieldProblem:
    steps = [it if isinstance(it, int) else printable(shortened(it)) for it in path[:_MAX_STEPS]]
    return FieldProblem(tuple(steps), printable(why))


def refusal(opening: str, misfits: Sequence[Misfit], ending: str = "") -> InvalidInput:
    listed = "; ".join(map(str, misfits[:MAX_IN_TEXT]))
    problems = [field_problem(it.path, it.why) for it in misfits[:MAX_AS_DATA]]
    return InvalidInput(f"{opening}: {listed}{ending}", problems=problems)


def printable(text: str) -> str:
    """Escape lone surrogates, which UTF-8 cannot carry. File names and the errors that quote them may hold some."""
    return text.encode(errors="backslashreplace").decode()


def one_of(choices: Iterable[Any]) -> str:
    listed = ", ".join(json.dumps(choice, ensure_ascii=False) for choice in choices)
    return f"one of {shortened(listed)}"


def shortened(text: str) -> str:
    return text if len(text) <= _MAX_QUOTE else text[:_MAX_QUOTE] + "..."
