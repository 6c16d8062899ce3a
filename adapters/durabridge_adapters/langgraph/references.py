"""What a graph's code refers to: through closures, global names, attributes, and collections of tools."""

import dis
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Final

from langchain.agents.middleware import AgentMiddleware
from langchain_core.runnables import Runnable

_FRAMEWORK: Final = ("langchain", "langgraph", "langsmith")
_MOST_ITEMS: Final = 2000  # a larger collection is data


def is_a(value: Any, kinds: Any) -> bool:
    """Like `isinstance`, but it does not make a lazy proxy load its object."""
    return issubclass(type(value), kinds)


def parts_of(value: Any) -> Iterable[Any]:
    """The values that this one refers to. There are none if a copy of it would behave differently."""
    kind = type(value)
    if kind is FunctionType:
        return _parts_of_function(value)
    if kind is MethodType:
        return value.__func__, value.__self__
    if kind is partial:
        return value.func, *value.args, *value.keywords.values()
    if kind is ModuleType:
        return list(vars(value).values()) if is_users(value.__name__) else ()
    if kind is tuple:
        return value if len(value) < _MOST_ITEMS else ()
    if kind in (list, dict):
        return _parts_of_collection(value)
    is_open = is_a(value, (Runnable, AgentMiddleware)) or is_users(kind.__module__)
    if is_open and not is_a(value, type) and _has_only_a_dict(kind):
        return *vars(value).values(), *_methods_of(kind)
    return ()


def globals_of(function: FunctionType) -> dict[str, Any]:
    scope = function.__globals__
    if not is_users(scope.get("__name__")):
        return {}
    return {name: scope[name] for name in _global_names(function.__code__) or () if name in scope}


def closure_of(function: Any) -> dict[str, Any]:
    values = {}
    if type(function) is FunctionType:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                values[name] = cell.cell_contents
    return values


def is_frameworks(module: Any) -> bool:
    return isinstance(module, str) and module.startswith(_FRAMEWORK)


@cache
def is_users(module: str | None) -> bool:
    """An installed package counts if it uses LangChain, since the user's own code may be installed."""
    package = (module or "").partition(".")[0]
    if package in sys.stdlib_module_names or package.startswith((*_FRAMEWORK, "durabridge")):
        return False
    names = getattr(sys.modules.get(module or ""), "__dict__", {})
    if "-packages" not in (names.get("__file__") or ""):
        return True
    origins = (it.__module__ if is_a(it, (type, FunctionType)) else type(it).__module__ for it in list(names.values()))
    return any(map(is_frameworks, origins))


def _parts_of_function(function: FunctionType) -> Iterable[Any]:
    if function.__globals__.get("__name__", "").startswith("durabridge"):  # a `@step` records itself
        return ()
    defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
    return *closure_of(function).values(), *globals_of(function).values(), *defaults


def _parts_of_collection(collection: list[Any] | dict[Any, Any]) -> Iterable[Any]:
    """Looks only into a collection of callables. One with data may be written to, and a copy would lose that."""
    if len(collection) > _MOST_ITEMS:
        return ()
    if isinstance(collection, Mapping):
        items = list(collection.values())
    else:
        items = [it for it in collection if type(it) is not dict]  # a provider's own tools are dicts
    return items if all(callable(it) or is_a(it, (Runnable, AgentMiddleware)) for it in items) else ()


def _methods_of(kind: type) -> Iterable[FunctionType]:
    for base in kind.__mro__:
        if issubclass(base, AgentMiddleware) or is_users(base.__module__):  # LangChain's decorators make classes
            yield from (it for it in vars(base).values() if type(it) is FunctionType)


def _has_only_a_dict(kind: type) -> bool:
    """Whether all of an instance's state is in its `__dict__`, so that a view can share it."""
    slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
    is_plain = all(base is object or base.__flags__ & (1 << 9) for base in kind.__mro__)  # none is built in
    return is_plain and kind.__dictoffset__ != 0 and all(name.startswith("__") for name in slots)


@lru_cache(maxsize=4096)
def _global_names(code: CodeType) -> frozenset[str] | None:
    """None if the code assigns to a global name, which a copy of it could not do."""
    names: set[str] = set()
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            return None
        if instruction.opname == "LOAD_GLOBAL":
            names.add(instruction.argval)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            inner_names = _global_names(inner)
            if inner_names is None:
                return None
            names |= inner_names
    return frozenset(names)
