"""Tells the objects that a process shares, such as clients and pools, from those that a run has made.

What a run has made is part of what it works on, and a replay must make it again. What is shared changes all the
time, for reasons that have nothing to do with the task. An object counts as shared if `ctx.state`, one of the user's
modules or the task's own closure leads to it through attributes. The way does not go through lists and dicts, where
a program keeps its orders and not its clients.
"""

import inspect
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from types import FunctionType, ModuleType
from typing import Any, Final

from durabridge.engine.runs.origins import is_library, namespace_of, package_of, variables_of

DEPTH: Final = 4
"""How many attributes deep a shared client may be, as `ctx.state.clients.bank.payments` is."""

_NO_HOLDERS: Final = (type, ModuleType, FunctionType, str, bytes, int, float, dict, list, tuple)


class Shared:
    def __init__(self, state: Any, task_function: Callable[..., Any]) -> None:
        self.state = state
        self._task_function = task_function
        self._package = package_of(task_function)
        self._objects: dict[int, Any] = {}
        self._classes_looked_for: set[type] = set()

    def __contains__(self, value: Any) -> bool:
        """A client may be made on first use, so the search is repeated for each class that the run asks about."""
        if isinstance(value, tuple | frozenset):  # Python shares equal constants when it likes
            return False
        if id(value) not in self._objects and type(value) not in self._classes_looked_for:
            self._classes_looked_for.add(type(value))
            self._objects |= self._search()
        return id(value) in self._objects

    def is_librarys(self, value: Any) -> bool:
        return is_library(type(value).__module__, self._package)

    def _search(self) -> dict[int, Any]:
        state = self.state
        modules = [sys.modules.get(name) for name in _own_modules(self._package, len(sys.modules))]
        members = state if isinstance(state, tuple | list) else ()
        level = [
            state,
            *(state.values() if isinstance(state, dict) else members),
            *(value for module in modules for value in namespace_of(module).values()),
            *_held_by(self._task_function, DEPTH),
        ]
        found: dict[int, Any] = {}
        for _ in range(DEPTH):
            new = {id(it): it for it in level if id(it) not in found}
            found |= new
            holders = (it for it in new.values() if not issubclass(type(it), _NO_HOLDERS))
            level = [attribute for holder in holders for attribute in _attributes(holder)]
        return found


def _held_by(fn: Any, depth: int) -> list[Any]:
    """A callable, with what it has bound or captured, and so on through the functions among that."""
    if not (depth and callable(fn)):
        return [fn]
    if isinstance(fn, partial):
        held = [fn.func, *fn.args, *fn.keywords.values()]
    else:
        held = [fn.__self__] if inspect.ismethod(fn) else list(variables_of(fn).values())
    return [fn, *(it for value in held for it in _held_by(value, depth - 1))]


@lru_cache(16)
def _own_modules(package: str, imported: int) -> list[str]:
    """Found again whenever more have been `imported`."""
    return [name for name in list(sys.modules) if not is_library(name, package)]


def _attributes(value: Any) -> Iterable[Any]:
    value_class: type = type(value)
    return [*namespace_of(value).values(), *(_slot(it, value) for it in _slots_of(value_class))]


@lru_cache(4096)
def _slots_of(cls: type) -> list[Any]:
    return [it for base in cls.__mro__ for it in vars(base).values() if inspect.ismemberdescriptor(it)]


def _slot(descriptor: Any, value: Any) -> Any:
    try:
        return descriptor.__get__(value)
    except AttributeError:
        return None
