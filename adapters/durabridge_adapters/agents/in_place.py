"""Changes that the user's code makes in place, as in `state["cart"].items.append(it)`.

A replay does not run finished code, so it has to make such changes itself. Only data is looked into: lists, sets,
dicts, dataclasses and Pydantic models. All else, and the classes that are named `whole`, is passed on as it is.
"""

import dataclasses
from collections import deque
from collections.abc import Iterable
from copy import copy
from typing import Any, Final, TypeAlias

from pydantic import BaseModel

Change: TypeAlias = tuple[tuple[Any, ...], list[Any], dict[Any, Any]]
"""The path to a container, the keys that it has lost, and what it has gained."""

_COLLECTIONS: Final = (list, deque, set)
_SCALARS: Final = {str, int, float, bool, type(None)}  # passed over at once, since a state may hold long vectors


class Snapshot:
    def __init__(self, value: Any, whole: tuple[type, ...] = ()) -> None:
        self._containers: dict[int, tuple[tuple[Any, ...], Any, dict[Any, Any]]] = {}
        waiting: list[tuple[tuple[Any, ...], Any]] = [((), value)]
        for path, it in waiting:
            if _is_container(it, whole) and id(it) not in self._containers:
                members = _members(it)
                self._containers[id(it)] = path, it, members
                if not isinstance(it, set):
                    waiting += [((*path, key), each) for key, each in members.items() if type(each) not in _SCALARS]

    def changes(self) -> list[Change]:
        changes: list[Change] = []
        for path, container, before in self._containers.values():
            now = _members(container)
            lost = [key for key in before if key not in now]
            gained = {key: it for key, it in now.items() if key not in before or before[key] is not it}
            if isinstance(container, _COLLECTIONS) and (lost or gained.keys() & before.keys()):  # more than appended to
                lost, gained = list(before), now
            if lost or gained:
                changes.append((path, lost, gained))
        return changes


def apply(value: Any, changes: Iterable[Change]) -> None:
    found = [(_at(value, path), lost, gained) for path, lost, gained in changes]  # before any of them has moved
    for container, lost, gained in found:
        _change(container, lost, gained)


def refill(container: Any, source: Any) -> None:
    _change(container, list(_members(container)), _members(source))


def copied(value: Any, whole: tuple[type, ...] = ()) -> Any:
    copies: dict[int, Any] = {}

    def copy_of(it: Any) -> Any:
        if type(it) in _SCALARS or not _is_container(it, whole):
            return it
        if id(it) not in copies:
            copies[id(it)] = copy(it)
            members = _members(it)
            _change(copies[id(it)], list(members), {key: copy_of(each) for key, each in members.items()})
        return copies[id(it)]

    return copy_of(value)


def _is_container(value: Any, whole: tuple[type, ...]) -> bool:
    is_data = isinstance(value, (*_COLLECTIONS, dict, BaseModel)) or dataclasses.is_dataclass(value)
    return is_data and not isinstance(value, (type, *whole))


def _members(container: Any) -> dict[Any, Any]:
    if isinstance(container, _COLLECTIONS):
        return dict(enumerate(container))
    if isinstance(container, dict):
        return dict(container)
    if hasattr(container, "__dict__"):
        return dict(vars(container))
    return {it.name: getattr(container, it.name, None) for it in dataclasses.fields(container)}


def _at(value: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        value = value[key] if isinstance(value, (list, deque, dict)) else getattr(value, key)
    return value


def _change(container: Any, lost: list[Any], gained: dict[Any, Any]) -> None:
    if isinstance(container, _COLLECTIONS):
        if lost:
            container.clear()
        (container.update if isinstance(container, set) else container.extend)(gained.values())
    elif isinstance(container, dict) or hasattr(container, "__dict__"):
        fields = container if isinstance(container, dict) else vars(container)
        if isinstance(container, BaseModel):
            container.model_fields_set.update(gained.keys() - lost)
        for key in lost:
            fields.pop(key, None)
        for key, it in gained.items():
            fields[key] = it
    else:
        for key, it in gained.items():
            object.__setattr__(container, key, it)
