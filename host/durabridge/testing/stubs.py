"""What stands in for a step's function in a test."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

StubKey: TypeAlias = str | Callable[..., Any]


class Stubs:
    def __init__(self, stubs: Mapping[StubKey, Any]) -> None:
        self.unused = dict(stubs)
        self._stubs = dict(stubs)
        self._stubbed: set[str] = set()

    def function_for(self, name: str, fn: Callable[..., Any]) -> Callable[..., Any]:
        for key, stub in self._stubs.items():
            if _matches(key, name, fn):
                self.unused.pop(key, None)
                self._stubbed.add(name)
                return (
                    _as_function(stub, fn.args, fn.keywords) if isinstance(fn, partial) else _as_function(stub, (), {})
                )
        role, _, action = name.partition(":")
        # A payment that was only pretended must not be refunded for real.
        return _as_function(None, (), {}) if role in ("undo", "reconcile", "notify") and action in self._stubbed else fn


def _matches(key: StubKey, name: str, fn: Callable[..., Any]) -> bool:
    if not isinstance(key, str):
        return key == (fn.func if isinstance(fn, partial) else fn)
    return bool(re.fullmatch(re.escape(key).replace(r"\*", ".*") + r"(\[\d+\])?", name))


def _as_function(stub: Any, bound: tuple[Any, ...], keywords: Mapping[str, Any]) -> Callable[..., Any]:
    """A partial keeps its arguments, so that a replay still compares them."""

    def stand_in(*args: Any, **keywords: Any) -> Any:
        if isinstance(stub, BaseException) or (isinstance(stub, type) and issubclass(stub, BaseException)):
            raise stub
        return stub(*args, **keywords) if callable(stub) else stub

    return partial(stand_in, *bound, **keywords)
