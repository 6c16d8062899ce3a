"""Tells whether the running coroutine is in a `finally` block, or in the exit of an `async with`.

Python keeps no sign of the first when no exception is on its way, so this looks the line up in the source.
"""

import asyncio
import inspect
import linecache
import tokenize
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FrameType
from typing import Final

_ASYNC: Final = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_LAYOUT: Final = (tokenize.INDENT, tokenize.DEDENT, tokenize.NL, tokenize.COMMENT)


def is_in_finally() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()) if frame.f_code.co_flags & _ASYNC)
    return _has_finally(frames, "__aexit__")


def is_in_sync_finally() -> bool:
    """Like `is_in_finally`, but for plain functions and `with`, as in a sync step."""
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    if asyncio._get_running_loop():  # what is below the asyncio task only runs the loop
        while frames and not frames[-1].f_code.co_flags & inspect.CO_COROUTINE:
            frames.pop()
    return _has_finally(frames, "__exit__")


def _has_finally(frames: Iterable[FrameType], exit_method: str) -> bool:
    for frame in frames:
        code = frame.f_code
        if frame.f_globals.get("__name__", "").startswith("durabridge."):
            continue
        line = frame.f_lineno or 0
        if code.co_name == exit_method or any(line in block for block in _final_blocks(code.co_filename, code)):
            return True
    return False


@lru_cache(4096)
def _final_blocks(filename: str, code: CodeType) -> tuple[range, ...]:
    """Find the line ranges of a function's `finally` blocks.

    This tokenizes only the function, and does not use `ast`. A framework's module takes long to parse, and in Python
    3.11.7 a parse fails if a garbage collection during it formats a traceback.
    """
    last = max((line or 0 for _, _, line in code.co_lines()), default=0)
    lines = linecache.getlines(filename)[code.co_firstlineno - 1 : last]
    if not any("finally" in line for line in lines):
        return ()
    starts = list(_first_tokens(lines))
    blocks = []
    for index, token in enumerate(starts):
        if token.string == "finally":
            after = (it.start[0] for it in starts[index + 1 :] if it.start[1] <= token.start[1])
            above = code.co_firstlineno - 1
            blocks.append(range(above + token.start[0], above + next(after, len(lines) + 1)))
    return tuple(blocks)


def _first_tokens(lines: list[str]) -> Iterator[tokenize.TokenInfo]:
    """Yield the first token of each statement."""
    is_first = True
    with suppress(tokenize.TokenError, SyntaxError):  # the last statement may lack its closing bracket
        for token in tokenize.generate_tokens(iter(lines).__next__):
            if token.type not in _LAYOUT:
                if is_first:
                    yield token
                is_first = token.type == tokenize.NEWLINE
