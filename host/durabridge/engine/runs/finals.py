"""Tells whether the running coroutine is in a `finally` block, or in the exit of an `async with`.

Python keeps no sign of the first when no exception is on its way, so this looks the line up in the source.
"""

import ast
import asyncio
import inspect
import linecache
import traceback
from collections.abc import Iterable
from functools import lru_cache
from types import FrameType
from typing import Final

_ASYNC: Final = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def is_in_finally() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()) if frame.f_code.co_flags & _ASYNC)
    return _has_finally(frames, "__aexit__")


def is_in_sync_finally() -> bool:
    """The same for plain functions and `with`, as in a sync step."""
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
        # A block that begins above the function only holds its definition.
        blocks = _final_blocks(code.co_filename)
        if code.co_name == exit_method or any(code.co_firstlineno < a <= frame.f_lineno <= b for a, b in blocks):
            return True
    return False


@lru_cache(1024)
def _final_blocks(filename: str) -> tuple[tuple[int, int], ...]:
    """The first and the last line of each."""
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):
        return ()
    bodies = [node.finalbody for node in ast.walk(tree) if isinstance(node, ast.Try | ast.TryStar)]
    return tuple((body[0].lineno, body[-1].end_lineno or 0) for body in bodies if body)
