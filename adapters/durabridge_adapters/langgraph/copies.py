"""Copies code and objects, replacing a few of the things that they refer to. Those are called targets.

A `Copier` first explores all that its root refers to, and finds the values that lead to a target. It copies only those,
and never copies state. A function's copy shares its other variables with the original. An object's copy is a view,
which shares the original's `__dict__`, so that `self.count += 1` reaches both. A view replaces each attribute as it is
read.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial, update_wrapper
from types import CellType, FunctionType, MethodType, ModuleType, new_class
from typing import Any, Final

from durabridge_adapters.langgraph.references import closure_of, globals_of, is_a, parts_of

_COPIER: Final = "__copier__"
_SHARED: Final = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")


class Copier(ABC):
    def __init__(self, root: Any) -> None:
        self._seen: dict[int, Any] = {}  # which also keeps each id in use
        self._parts: dict[int, list[Any]] = {}
        self._copies: dict[int, Any] = {}
        self._explore(root)
        self.targets = [it for it in self._seen.values() if self.is_target(it)]
        self._leading = self._all_that_lead_to(self.targets)

    @abstractmethod
    def is_target(self, value: Any) -> bool: ...

    @abstractmethod
    def replacement(self, target: Any) -> Any: ...

    def parts(self, value: Any) -> Iterable[Any]:
        return parts_of(value)

    def copy(self, value: Any) -> Any:
        if id(value) not in self._leading:
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = self.replacement(value) if self.is_target(value) else self.rebuilt(value)
        return self._copies[id(value)]

    def nearby(self, value: Any) -> list[Any]:
        """All that it refers to, up to the nearest targets."""
        found, passed = [value], {id(value)}
        for it in found:
            parts = () if self.is_target(it) else self._parts.get(id(it), ())
            found += [part for part in parts if id(part) not in passed]
            passed.update(map(id, parts))
        return found

    def rebuilt(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            return self._function(value)
        if kind is MethodType:
            return MethodType(self.copy(value.__func__), self.copy(value.__self__))
        if kind is partial:
            again = partial(self.copy(value.func), *map(self.copy, value.args), **self._values(value.keywords))
            vars(again).update(vars(value))
            return again
        if kind is ModuleType:
            return _Module(value, self)
        if kind is dict:
            return self._values(value)
        return kind(map(self.copy, value)) if kind in (list, tuple) else self.view(value)

    def view(self, value: Any, *mixins: type) -> Any:
        kind: Any = type(value)
        try:
            view: Any = object.__new__(_view_class(kind, mixins))
        except TypeError:  # its class allows no subclass
            return value
        for name in _SHARED:
            with suppress(AttributeError):
                object.__setattr__(view, name, object.__getattribute__(value, name))
        object.__setattr__(view, _COPIER, self)
        return view

    def _function(self, function: FunctionType) -> FunctionType:
        code, values = function.__code__, closure_of(function)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        own_cells = {name: CellType() for name, it in values.items() if id(it) in self._leading}
        scope = function.__globals__
        if any(id(it) in self._leading for it in globals_of(function).values()):
            scope = _Globals(scope, self)
        again = FunctionType(code, scope, closure=tuple((cells | own_cells).values()))
        self._copies[id(function)] = update_wrapper(again, function)  # first, since it may refer to itself
        for name, cell in own_cells.items():
            cell.cell_contents = self.copy(values[name])
        again.__defaults__ = tuple(map(self.copy, function.__defaults__ or ()))
        again.__kwdefaults__ = self._values(function.__kwdefaults__ or {})
        return again

    def _values(self, mapping: dict[Any, Any]) -> dict[Any, Any]:
        return {key: self.copy(it) for key, it in mapping.items()}

    def _explore(self, root: Any) -> None:
        waiting = [root]
        while waiting:
            value = waiting.pop()
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                self._parts[id(value)] = [] if is_a(value, View) else list(self.parts(value))
                waiting += self._parts[id(value)]

    def _all_that_lead_to(self, targets: list[Any]) -> set[int]:
        holders = defaultdict(list)
        for holder, parts in self._parts.items():
            for part in parts:
                holders[id(part)].append(holder)
        leading, waiting = set(), list(map(id, targets))
        while waiting:
            it = waiting.pop()
            if it not in leading:
                leading.add(it)
                waiting += holders[it]
        return leading


class View:
    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        try:
            copier: Copier = object.__getattribute__(self, _COPIER)
        except AttributeError:  # the framework has made another instance of the view's class
            return value
        if type(value) is MethodType and value.__self__ is self:
            return MethodType(copier.copy(value.__func__), self)
        return copier.copy(value)


def copier_of(view: Any) -> Any:
    return getattr(view, _COPIER, None)


@cache
def _view_class(kind: type, mixins: tuple[type, ...]) -> type:
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        copier = copier_of(self)
        return (copier.copy(kind.__call__) if copier else kind.__call__)(self, *args, **kwargs)

    names = {"__module__": kind.__module__, "__doc__": kind.__doc__, "__slots__": (_COPIER,)}
    if type(kind.__call__) is FunctionType:  # Python looks it up on the class, past `__getattribute__`
        names["__call__"] = call  # type: ignore[assignment]
    return new_class(kind.__name__, (*mixins, View, kind), exec_body=lambda body: body.update(names))


class _Globals(dict[str, Any]):
    """Reads the module's names as they are now. Imports and class bodies read its contents directly."""

    def __init__(self, names: dict[str, Any], copier: Copier) -> None:
        super().__init__(names)
        self._names = names
        self._copier = copier

    def __getitem__(self, name: str) -> Any:
        return self._copier.copy(self._names[name])


class _Module:
    _module: ModuleType
    _copier: Copier

    def __init__(self, module: ModuleType, copier: Copier) -> None:
        vars(self).update(_module=module, _copier=copier)

    def __getattr__(self, name: str) -> Any:
        return self._copier.copy(getattr(self._module, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._module, name, value)
