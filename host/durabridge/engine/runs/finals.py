"""Tells whether the running coroutine is in a `finally` block, or in the exit of an `async with`.

Python keeps no sign of the first when no exception is on its way, so this looks the line up in the source.
"""

import ast
import inspect
import linecache
from functools import lru_cache
from typing import Final

_ASYNC: Final = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def is_in_finally() -> bool:
    frame = inspect.currentframe()
    while frame:
        code = frame.f_code
        is_users = code.co_flags & _ASYNC and not frame.f_globals.get("__name__", "").startswith("durabridge.")
        if is_users and code.co_name == "__aexit__":
            return True
        if is_users:
            # A block that begins above the function only holds its definition.
            blocks = _final_blocks(code.co_filename)
            if any(code.co_firstlineno < first <= frame.f_lineno <= last for first, last in blocks):
                return True
        frame = frame.f_back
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
