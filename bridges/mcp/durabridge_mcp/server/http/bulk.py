"""Keeps the bulk of a large request away from the SDK.

The SDK parses, copies and validates a request on the event loop, which for a million small values takes seconds.
Only a tool's arguments have a reason to be that many. So a large request is parsed in a thread, its arguments
bypass the SDK in the ASGI scope, and the rest of it must be small.
"""

import json
from json.scanner import py_make_scanner  # type: ignore[attr-defined]
from typing import Any, Final

from mcp_types import CallToolRequestParams
from starlette.types import Scope

from durabridge.gateway.checking import in_background

MAX_VALUES: Final = 5000
_ARGUMENTS: Final = "durabridge.mcp.arguments"


class NotJSON(Exception):
    pass


class TooManyValues(Exception):
    pass


class _SharingDecoder(json.JSONDecoder):
    """Uses the scanner that is written in Python, because the one in C holds the GIL until it is done."""

    def __init__(self) -> None:
        super().__init__()
        self.scan_once = py_make_scanner(self)


async def read(body: bytes, scope: Scope) -> tuple[Any, bytes]:
    """Returns the parsed request, and the body to give to the SDK."""
    try:
        if len(body) <= 2 * MAX_VALUES:  # a value and its comma take two bytes at least
            return json.loads(body), body
        return await in_background(lambda: _read_large(body, scope))
    except (ValueError, RecursionError):
        raise NotJSON from None


def with_arguments(params: CallToolRequestParams, scope: Scope | None) -> CallToolRequestParams:
    if scope is None or _ARGUMENTS not in scope:
        return params
    return params.model_copy(update={"arguments": scope[_ARGUMENTS]})


def _read_large(body: bytes, scope: Scope) -> tuple[Any, bytes]:
    document = json.loads(body, cls=_SharingDecoder)
    match document:
        case {"method": "tools/call", "params": {"arguments": dict()} as params}:
            scope[_ARGUMENTS] = params.pop("arguments")
    _count(document)
    return document, json.dumps(document).encode()


def _count(document: Any) -> None:
    room, unread = MAX_VALUES, [document]
    while unread:
        value = unread.pop()
        if isinstance(value, dict | list):
            room -= len(value)
            if room < 0:
                raise TooManyValues(f"Apart from a tool's arguments, a request may hold {MAX_VALUES:,} JSON values.")
            unread += value.values() if isinstance(value, dict) else value
