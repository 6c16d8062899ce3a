"""The syntax tree of a user's function."""

import ast
import gc
import inspect
import textwrap
import threading
from types import CodeType
from typing import Final

_PARSING: Final = threading.RLock()


def tree_of(code: CodeType) -> ast.AST | None:
    """With the line numbers of its file. None if the source cannot be read."""
    try:
        lines, first_line = inspect.getsourcelines(code)
        tree = _parse(textwrap.dedent("".join(lines)))
    except (OSError, SyntaxError):
        return None
    return ast.increment_lineno(tree, max(first_line - 1, 0))


def _parse(source: str) -> ast.AST:
    """In Python 3.11.7 a parse raises SystemError if another begins during it, even that of a traceback's line.

    Only a garbage collection lets other code or another thread run in between, so there is none meanwhile.
    """
    with _PARSING:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return ast.parse(source)
        finally:
            if was_collecting:
                gc.enable()
