"""What an approval is bound to: a digest of everything that its action will act on, whatever holds it.

That is the function's arguments, its captured variables and its `self`, followed through any object that has state.
Only what the action acts *through* is left out, since that changes without anyone's consent being affected:

- what the process shares, such as a client from `ctx.state` or a module (see `sharing.py`), and
- a library's object that can be closed or that holds a live resource, such as a lock or a socket.
"""

import dataclasses
import inspect
import io
from collections import deque
from collections.abc import Set
from enum import Enum
from functools import partial
from typing import Any, Final

from pydantic import BaseModel

from durabridge.engine.ctx.sharing import Shared
from durabridge.engine.runs.origins import namespace_of, variables_of
from durabridge.engine.values.digests import SCALARS, digest, fields_of

_CONTAINERS: Final = (dict, list, tuple, deque, Set)


class _IsLive(Exception):
    """Met a resource inside a library's object."""


def binding(fn: partial[Any], shared: Shared) -> str:
    walk = _Walk(shared)
    arguments = [walk.form(it, is_argument=True) for it in fn.args]
    keywords = {name: walk.form(it, is_argument=True) for name, it in fn.keywords.items()}
    return digest([walk.form(fn.func), arguments, keywords])


def captured_by(function: Any, shared: Shared) -> dict[str, Any]:
    return _unshared(variables_of(function), shared)


def _unshared(variables: dict[str, Any], shared: Shared) -> dict[str, Any]:
    return {name: it for name, it in variables.items() if _is_scalar(it) or it not in shared}


def contents(value: Any, shared: Shared) -> Any:
    """Return the state of an object that is not plain data, for a decorated call's digest. A client has none."""
    if inspect.isroutine(value):
        return None
    is_library = shared.is_librarys(value)
    if isinstance(value, type) or inspect.ismodule(value) or (is_library and not _is_data(value)):
        return None
    if is_library or not hasattr(value, "__dict__"):
        return _Walk(shared).form(value)
    if value in shared:
        return None
    return [type(value).__name__, _unshared(namespace_of(value), shared)]


class _Walk:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._forms: dict[int, tuple[Any, Any]] = {}
        self._is_in_library = False

    def form(self, value: Any, *, is_argument: bool = False) -> Any:
        """The value as plain data."""
        if _is_scalar(value):
            return value
        if isinstance(value, type) or inspect.ismodule(value):
            return value.__name__
        is_engines = type(value).__module__.startswith("durabridge.") and fields_of(value) is None
        holds_nothing = inspect.isfunction(value) and not variables_of(value)
        if value is self._shared.state or is_engines or holds_nothing:
            return None
        if not (is_argument and _is_data(value)) and value in self._shared:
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
            return [type(value).__name__, form(fields), self.form(self._beside_fields(value))]
        return [type(value).__name__, self._state_of_object(value)]

    def _beside_fields(self, value: Any) -> Any:
        if isinstance(value, BaseModel):
            return value.__pydantic_private__
        uncompared = {it.name: getattr(value, it.name, None) for it in dataclasses.fields(value) if not it.compare}
        return uncompared if uncompared and value not in self._shared else None

    def _state_of_object(self, value: Any) -> Any:
        if self._is_in_library or not self._shared.is_librarys(value):
            return self._reduced(value)
        self._is_in_library = True
        try:
            return self._reduced(value)
        except _IsLive:
            return None
        finally:
            self._is_in_library = False

    def _reduced(self, value: Any) -> Any:
        """Get an object's state as `copy` does, which also covers arrays and objects with slots."""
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
            return self.form(namespace_of(value))
        if isinstance(reduced, str):
            return reduced
        return [self.form(reduced[1:3]), *(self.form(list(items or ())) for items in reduced[3:5])]


def _is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, (str, int, float, bytes, bytearray, Enum, *SCALARS))


def _is_data(value: Any) -> bool:
    """Whether the value is compared by value, or has no methods through which it could act."""
    cls = type(value)
    has_methods = any(callable(getattr(cls, name, None)) for name in dir(cls) if not name.startswith("_"))
    return any("__eq__" in vars(it) for it in cls.__mro__[:-1]) or not (has_methods or callable(value))
