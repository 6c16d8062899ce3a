"""Durable tasks for A2A and MCP.

The public names are in `exports.py`, which loads the engine and the server. Python runs this file before any module of
the package, so it waits until a name is asked for: `durabridge.contract` then costs nothing but itself.
"""

from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from durabridge.exports import *  # noqa: F403
else:  # hidden from type checkers, which would otherwise accept any misspelled name

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return _import_module("durabridge.exports").__all__
        if name.isidentifier() and not name.startswith("_"):
            if _find_spec(f"durabridge.{name}"):  # as in `from durabridge import contract`
                return _import_module(f"durabridge.{name}")
            exports = _import_module("durabridge.exports")
            globals().update({it: getattr(exports, it) for it in exports.__all__})
        if name not in globals():
            raise AttributeError(f"module 'durabridge' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})
