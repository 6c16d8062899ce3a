"""Finding a class by the name that was recorded for it.

A record is only data. Its names are compared with those of classes that the process has already imported: nothing
is imported by a stored name, and no module's `__getattr__` is asked.

The annotation is the best guide, since it still leads to the right class when that is local to a function, has
moved to another module, or was in `__main__` when it was recorded.
"""

import dataclasses
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property
from types import MemberDescriptorType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel

from durabridge.engine.values.annotations import hints_of
from durabridge.engine.values.forms import SECRETS


def name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


class Classes:
    """The classes that a value under some annotation may have."""

    def __init__(self, *annotations: Any) -> None:
        self._annotations = annotations

    @cached_property
    def _named(self) -> list[type]:
        return _reachable(self._annotations)

    @property
    def has_secrets(self) -> bool:
        return any(issubclass(cls, SECRETS) for cls in self._named)

    def find(self, name: str, base: type) -> type | None:
        return next((cls for cls in self._candidates(name, base) if issubclass(cls, base)), None)

    def _candidates(self, name: str, base: type) -> Iterator[type]:
        """Yield the classes that the name could mean. The likeliest come first, and are also the cheapest to find."""
        module, _, qualname = name.partition(":")
        yield from _called(name, self._named)
        if module != "__main__":  # which may be another program by now
            yield from imported(name)
        roots = [cls for cls in self._named if cls.__module__ != "builtins" and cls is not BaseModel]
        related = self._named + _reachable(child for root in roots for child in descendants(root))
        yield from _called(name, related)
        moved = [cls for cls in related if cls.__qualname__ == qualname]
        if len({cls.__module__ for cls in moved}) == 1:
            yield from moved
        yield from imported(name)
        yield from living(name, base)
        if "[" in qualname:  # `Page[Item]` exists only once some code has spelled it
            yield from self._candidates(name.partition("[")[0], base)


def imported(name: str) -> list[type]:
    """The class at this name in a module that is already imported, if there is one."""
    module, _, qualname = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return [found] if isinstance(found, type) else []


def living(name: str, base: type) -> list[type]:
    """Return every subclass with this name, newest first. A function makes its local classes anew on each call."""
    return _called(name, descendants(base))


def descendants(base: type) -> list[type]:
    found: dict[int, type] = {}
    waiting = [base]
    while waiting:
        children: list[type] = type.__subclasses__(waiting.pop())
        for child in reversed(children):
            if id(child) not in found:
                found[id(child)] = child
                waiting.append(child)
    return list(found.values())


def state_of(value: Any) -> dict[str, Any]:
    """What an instance holds in its `__dict__` and its slots."""
    state = dict(getattr(value, "__dict__", {}))
    for cls in type(value).__mro__:
        if "__slots__" in vars(cls):
            state |= members_of(value, cls)
    state.pop("__orig_class__", None)  # typing's note on an instance of a generic class
    return state


def members_of(value: Any, cls: type) -> dict[str, Any]:
    """The slots, or a built-in class's fields, that `cls` itself declares and that are set."""
    members = {}
    for name, member in vars(cls).items():
        if isinstance(member, MemberDescriptorType) and name not in ("__dict__", "__weakref__"):
            with suppress(AttributeError):
                members[name] = member.__get__(value)
    return members


def set_state(value: Any, state: dict[str, Any]) -> None:
    """Set attributes without `__setattr__` or property setters, so that frozen classes work and no user code runs."""
    for name, item in state.items():
        member = getattr(type(value), name, None)
        if isinstance(member, MemberDescriptorType):
            member.__set__(value, item)
        else:
            vars(value)[name] = item


def field_names(cls: type) -> list[str] | None:
    """Return the field names of a dataclass or an attrs class, or None for any other class."""
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    if hasattr(cls, "__attrs_attrs__"):
        return [field.name for field in cls.__attrs_attrs__]
    return None


def _called(name: str, classes: Iterable[type]) -> list[type]:
    qualname = name.partition(":")[2]
    return [cls for cls in classes if cls.__qualname__ == qualname and name_of(cls) == name]


def _reachable(annotations: Iterable[Any]) -> list[type]:
    """The classes that the annotations name, those that their fields name, and so on."""
    queue = list(annotations)
    seen: dict[int, Any] = {}
    for annotation in queue:
        if id(annotation) not in seen:
            seen[id(annotation)] = annotation
            queue.extend(_parts(annotation))
    return [it for it in seen.values() if isinstance(it, type)]


def _parts(annotation: Any) -> Iterable[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return map(type, arguments)
    if origin is Annotated:
        return arguments[:1]
    if origin is not None:
        return (origin, *arguments)
    if not isinstance(annotation, type):  # an alias, a NewType or a TypeVar
        return [getattr(annotation, link, None) for link in ("__value__", "__supertype__", "__bound__")]
    if issubclass(annotation, BaseModel):
        return [field.annotation for field in getattr(annotation, "__pydantic_fields__", {}).values()]
    if issubclass(annotation, Enum):
        return ()
    return hints_of(annotation).values()
