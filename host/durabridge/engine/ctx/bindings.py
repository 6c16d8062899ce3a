"""What an approval is bound to: a digest of everything that its action will act on, whatever holds it.

That is the function's arguments, its captured variables and its `self`, followed through any object that has state.
Only what the action acts *through* is left out, since that changes without anyone's consent being affected:

- what the process shares, which is whatever `ctx.state`, a module or the task's own closure names, and
- a library's object that can be closed or that holds a live resource, such as a lock or a socket.
"""

import inspect
import io
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Set
from enum import Enum
from functools import cache, cached_property, lru_cache, partial
from types import FunctionType, ModuleType
from typing import Any, Final

from pydantic import BaseModel

from durabridge.engine.ctx.mixups import variables_of
from durabridge.engine.digests import SCALARS, digest, fields_of

SHARED_DEPTH: Final = 4
"""How many attributes deep a shared client may be, as `ctx.state.clients.bank.payments` is."""

_CONTAINERS: Final = (dict, list, tuple, deque, Set)
_NO_HOLDERS: Final = (type, ModuleType, FunctionType, str, bytes, int, float, dict, list, tuple)
_LIBRARIES: Final = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})


class _IsLive(Exception):
    """Met a resource inside a library's object."""


def binding(fn: partial[Any], state: Any, task_function: Callable[..., Any]) -> str:
    walk = _Walk(state, task_function)
    arguments = [walk.form(it, is_argument=True) for it in fn.args]
    keywords = {name: walk.form(it, is_argument=True) for name, it in fn.keywords.items()}
    return digest([walk.form(fn.func), arguments, keywords])


class _Walk:
    def __init__(self, state: Any, task_function: Callable[..., Any]) -> None:
        self._state = state
        self._own_package = getattr(task_function, "__module__", "").partition(".")[0]
        self._task_function = task_function
        self._forms: dict[int, tuple[Any, Any]] = {}
        self._is_in_library = False

    def form(self, value: Any, *, is_argument: bool = False) -> Any:
        """The value as plain data."""
        if value is None or isinstance(value, (str, int, float, bytes, bytearray, Enum, *SCALARS)):
            return value
        if isinstance(value, type) or inspect.ismodule(value):
            return value.__name__
        is_engines = type(value).__module__.startswith("durabridge.") and fields_of(value) is None
        holds_nothing = inspect.isfunction(value) and not variables_of(value)
        if value is self._state or is_engines or holds_nothing:
            return None
        if not (is_argument and _is_data(value)) and id(value) in self._shared:
            return None
        if id(value) not in self._forms:
            self._forms[id(value)] = (value, None)  # which keeps its id its own, and ends a cycle
            self._forms[id(value)] = (value, digest(self._parts(value, is_argument)))
        return self._forms[id(value)][1]

    def _parts(self, value: Any, is_argument: bool) -> Any:
        form = partial(self.form, is_argument=is_argument)
        if isinstance(value, dict):
            return {digest(form(key)): form(item) for key, item in value.items()}
        if isinstance(value, _CONTAINERS):
            forms = [form(item) for item in value]
            return set(map(digest, forms)) if isinstance(value, Set) else forms
        if isinstance(value, partial):
            return [self.form(value.func), form(value.args), form(value.keywords)]
        if inspect.isfunction(value):
            return {name: self.form(it) for name, it in variables_of(value).items()}
        if inspect.isroutine(value):
            return [value.__name__, self.form(getattr(value, "__self__", None))]
        fields = fields_of(value)
        if fields is not None:
            private = value.__pydantic_private__ if isinstance(value, BaseModel) else None
            return [type(value).__name__, form(fields), self.form(private)]
        return [type(value).__name__, self._state_of_object(value)]

    def _state_of_object(self, value: Any) -> Any:
        if self._is_in_library or not self._is_library(type(value).__module__):
            return self._reduced(value)
        self._is_in_library = True
        try:
            return self._reduced(value)
        except _IsLive:
            return None
        finally:
            self._is_in_library = False

    def _reduced(self, value: Any) -> Any:
        """By the protocol that `copy` uses, which gives the whole state of arrays and objects with slots too."""
        if hasattr(type(value), "SerializeToString"):  # protobuf, whose maps otherwise come in any order
            return value.SerializePartialToString(deterministic=True)
        if isinstance(value, memoryview):
            return value.tobytes()
        if isinstance(value, io.BytesIO | io.StringIO):
            return value.getvalue()
        if self._is_in_library and any(hasattr(type(value), name) for name in ("close", "aclose", "__aenter__")):
            raise _IsLive
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:
            if self._is_in_library:
                raise _IsLive from None
            return self.form(getattr(value, "__dict__", None))
        if isinstance(reduced, str):
            return reduced
        return [self.form(reduced[1:3]), *(self.form(list(items or ())) for items in reduced[3:5])]

    @cached_property
    def _shared(self) -> dict[int, Any]:
        """Through attributes, and not through lists and dicts, where a program keeps its orders and not its clients."""
        modules = [sys.modules.get(name) for name in _own_modules(self._own_package, len(sys.modules))]
        state, task_function = self._state, inspect.unwrap(self._task_function)
        given: list[Any] = []
        if isinstance(task_function, partial):
            given, task_function = [*task_function.args, *task_function.keywords.values()], task_function.func
        level = [
            state,
            *(state.values() if isinstance(state, dict) else state if isinstance(state, tuple | list) else ()),
            *(value for module in modules for value in _namespace(module).values()),
            *variables_of(task_function).values(),
            *given,
            getattr(task_function, "__self__", task_function),
        ]
        shared: dict[int, Any] = {}
        for _ in range(SHARED_DEPTH):
            new = {id(it): it for it in level if id(it) not in shared}
            shared |= new
            inner = (it for it in new.values() if not issubclass(type(it), _NO_HOLDERS))
            level = [attribute for value in inner for attribute in _attributes(value)]
        return shared

    def _is_library(self, module: str) -> bool:
        return module.partition(".")[0] != self._own_package and _is_installed(module)


@lru_cache(16)
def _own_modules(package: str, imported: int) -> list[str]:
    """Found again whenever more have been `imported`."""
    return [name for name in list(sys.modules) if name.partition(".")[0] == package or not _is_installed(name)]


@cache
def _is_installed(module: str) -> bool:
    if module.startswith("durabridge"):
        return True
    file = _namespace(sys.modules.get(module)).get("__file__")
    return module != "__main__" and (not isinstance(file, str) or file.startswith(_LIBRARIES) or "-packages" in file)


def _attributes(value: Any) -> Iterable[Any]:
    """With no code of the object's own run, since it may be a proxy that connects when it is touched."""
    value_class: type = type(value)
    return [*_namespace(value).values(), *(_slot(it, value) for it in _slots_of(value_class))]


@lru_cache(4096)
def _slots_of(cls: type) -> list[Any]:
    return [it for base in cls.__mro__ for it in vars(base).values() if inspect.ismemberdescriptor(it)]


def _namespace(value: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}


def _slot(descriptor: Any, value: Any) -> Any:
    try:
        return descriptor.__get__(value)
    except AttributeError:
        return None


def _is_data(value: Any) -> bool:
    """It is compared by value, or has no methods to act through."""
    cls = type(value)
    has_methods = any(callable(getattr(cls, name, None)) for name in dir(cls) if not name.startswith("_"))
    return any("__eq__" in vars(it) for it in cls.__mro__[:-1]) or not (has_methods or callable(value))
