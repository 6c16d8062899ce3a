"""How much work it is to convert something, judged without doing much of it. The unit is one JSON value."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, Final

from durabridge.contract import (
    ApprovalRequest,
    Artifact,
    Chunk,
    Content,
    DataPart,
    FilePart,
    Message,
    Question,
    Status,
    TextPart,
)

HEAVY: Final = 1_000
"""The slowest binding converts this much in 10 to 20 ms."""

HEAVY_REQUEST_BYTES: Final = 8 * 1024
"""A request can hold a value in every other byte."""

_RECORD: Final = 10
_BYTES_IN_A_VALUE: Final = 1024

# The records that hold more, each with where it holds it.
_INSIDE: Final[dict[type, Callable[[Any], Iterable[Any]]]] = {
    TextPart: attrgetter("text", "extra"),
    DataPart: attrgetter("data", "extra"),
    FilePart: attrgetter("filename", "extra"),
    Message: attrgetter("parts", "extra"),
    Artifact: attrgetter("parts", "extra"),
    Content: attrgetter("messages", "artifacts"),
    Status: attrgetter("text", "message", "questions"),
    Question: attrgetter("prompt", "schema", "message", "approval"),
    ApprovalRequest: attrgetter("tool", "details"),
    Chunk: attrgetter("artifact", "last"),
}


def weight(things: Iterable[Any], limit: int = HEAVY) -> int:
    """The counting stops once it is past `limit`."""
    total = 0
    unopened = [things]
    for group in unopened:
        for thing in group:
            total += 1
            kind = type(thing)
            if kind is str:
                total += len(thing) // _BYTES_IN_A_VALUE
            elif kind is tuple or kind is list:
                unopened.append(thing)
            elif kind is dict:
                unopened.append(thing.values())
            elif kind in _INSIDE:
                total += _RECORD + (thing.size // _BYTES_IN_A_VALUE if kind is FilePart else 0)
                unopened.append(_INSIDE[kind](thing))
            if total > limit:
                return total
    return total
