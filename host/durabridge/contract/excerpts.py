"""The start of a text or of data, for a list of tasks. Making one takes no longer for a large value."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final

from durabridge.contract.content import FilePart, Part, TextPart

LONGEST: Final = 120

# White space, control characters, lone surrogates, and the marks that change the direction of text.
_BREAKS: Final = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]+")
_LOOKED_AT: Final = 10 * LONGEST


def one_line(text: str) -> str:
    """Shorten text to one line of at most `LONGEST` characters."""
    line = start_of(text).rstrip()
    return line if len(line) <= LONGEST else f"{line[: LONGEST - 1]}…"


def start_of(text: str) -> str:
    """Keep only as much of the text as `one_line` needs, even if more is appended to it later."""
    return _BREAKS.sub(" ", text[:_LOOKED_AT]).lstrip()[: LONGEST + 2]


def as_text(value: Any, scrub: Callable[[str], str] = str) -> str:
    """The start of a text as it is, or of other data as JSON. Each text goes through `scrub` before it is cut."""
    if isinstance(value, str):
        return scrub(value)[:_LOOKED_AT]
    text = ""
    for piece in _json_pieces(value, scrub):
        text += piece
        if len(text) > LONGEST:
            break
    return text


def text_in(parts: Sequence[Part]) -> str:
    return " ".join(_text_of(part) for part in parts[:8])


def _text_of(part: Part) -> str:
    if isinstance(part, FilePart):
        return as_text(part.filename)
    return as_text(part.text if isinstance(part, TextPart) else part.data)


def _json_pieces(value: Any, scrub: Callable[[str], str]) -> Iterator[str]:
    if isinstance(value, dict):
        yield "{"
        for index, (name, item) in enumerate(value.items()):
            yield ", " if index else ""
            yield from _json_pieces(name, scrub)
            yield ": "
            yield from _json_pieces(item, scrub)
        yield "}"
    elif isinstance(value, list | tuple):
        yield "["
        for index, item in enumerate(value):
            yield ", " if index else ""
            yield from _json_pieces(item, scrub)
        yield "]"
    elif isinstance(value, int) and value.bit_length() > _LOOKED_AT:  # Python may refuse to write so many digits
        yield "…"
    else:
        yield json.dumps(as_text(value, scrub) if isinstance(value, str) else value, ensure_ascii=False, default=str)
