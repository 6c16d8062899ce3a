"""Plain text for operators. No markup is interpreted, and control characters in stored text are escaped."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import typer
from pydantic_core import to_jsonable_python
from rich.cells import cell_len

from durabridge.logs import inert
from durabridge.logs import stamp as stamp


def say(lines: Iterable[str], *, err: bool = False) -> None:
    typer.echo("\n".join(map(inert, lines)), err=err)


def say_json(value: Any, *, indent: int | None = 2) -> None:
    """Prints JSON in ASCII, so that every control character is escaped."""
    typer.echo(json.dumps(to_jsonable_python(value, inf_nan_mode="null"), indent=indent))


def brief(text: str, longest: int = 100) -> str:
    """The text on one line, cut to `longest` characters."""
    line = inert(" ".join(text[: 4 * longest].split()))
    return line if len(line) <= longest else f"{line[: longest - 1]}…"


def quoted(text: str, indent: str = "  ") -> list[str]:
    """Marks each line as quoted, so that stored text cannot pass for our own output."""
    return [f"{indent}| {line}" for line in text.rstrip().split("\n")]


def table(rows: Sequence[Sequence[str] | str], indent: str = "") -> Iterator[str]:
    """Aligns the rows. None is wrapped or cut, so ids can be copied and lines searched. A string spans all columns."""
    cells = [row for row in rows if not isinstance(row, str)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in rows:
        if not isinstance(row, str):
            row = "  ".join(it + " " * (width - cell_len(it)) for it, width in zip(row, widths, strict=True))
        yield (indent + row).rstrip()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(0, seconds):.0f} s"


def when(time: float, now: float) -> str:
    distance = f"in {span(time - now)}" if time > now else f"{span(now - time)} ago"
    return f"{stamp(time)} ({distance})"
