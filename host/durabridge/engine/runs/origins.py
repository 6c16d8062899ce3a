"""Tells a user's code from a library's."""

import inspect
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from typing import Any, Final

_LIBRARIES: Final = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})


def is_library(module: str, own_package: str) -> bool:
    """`own_package` is that of the task's function, which is the user's even if it is installed."""
    return module.partition(".")[0] != own_package and _is_installed(module)


def package_of(fn: Any) -> str:
    module: str = getattr(getattr(fn, "func", fn), "__module__", "")
    return module.partition(".")[0]


def variables_of(function: Any) -> dict[str, Any]:
    """Return a function's captured variables and its defaults, which is how a lambda in a loop captures a value."""
    if not inspect.isfunction(function):
        return {}
    if not (function.__closure__ or function.__defaults__ or function.__kwdefaults__):
        return {}
    code, defaults = function.__code__, function.__defaults__ or ()
    variables = dict(zip(reversed(code.co_varnames[: code.co_argcount]), reversed(defaults), strict=False))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not assigned yet
            variables[name] = cell.cell_contents
    return variables | (function.__kwdefaults__ or {})


def namespace_of(value: Any) -> dict[str, Any]:
    """Return an object's attributes without running its code, since it may be a proxy that connects when touched."""
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}


@cache
def _is_installed(module: str) -> bool:
    if module.startswith("durabridge"):
        return True
    if module == "__main__" or module not in sys.modules:
        return False
    file = namespace_of(sys.modules[module]).get("__file__")
    return not isinstance(file, str) or file.startswith(_LIBRARIES) or "-packages" in file
