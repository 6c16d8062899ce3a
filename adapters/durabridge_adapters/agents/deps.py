"""An agent's dependencies, and the changes that its tools make to them.

Tools often keep what they learn on that object, as in `context.seat = "4A"`. A replay makes the object anew and does
not run finished tools. So each tool call records the fields that it changed, and a replay sets them again.

Only plain data is recorded. Clients are left out, and so is anything that is shared with other tasks, since a replay
must not reset that.
"""

import dataclasses
import datetime
import decimal
import enum
import sys
import uuid
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import PurePath
from typing import Any, Final

from pydantic import BaseModel

from durabridge import Context

_SCALARS: Final = (
    *(type(None), str, bytes, int, float, decimal.Decimal, uuid.UUID, enum.Enum, PurePath),
    *(datetime.date, datetime.time, datetime.timedelta),
)
_MISSING: Final = object()


class Deps:
    """`given` is a function of `ctx`, or the value itself."""

    def __init__(self, ctx: Context, given: Any, *, is_one_for_all_tasks: bool) -> None:
        self.value = made(ctx, given)
        shared = [ctx.state, *_fields(ctx.state).values()]
        if callable(given) or is_one_for_all_tasks:
            another = made(ctx, given)  # anything that two instances have in common is shared with other tasks
            shared += [another, *_fields(another).values()]
        elif type(given).__module__ in sys.modules:
            shared += vars(sys.modules[type(given).__module__]).values()
        self._shared = {id(it): it for it in shared if not isinstance(it, (*_SCALARS, tuple, frozenset))}

    def snapshot(self, holder: Any) -> dict[Any, Any]:
        return deepcopy(self._own_data(holder))

    def changes(self, holder: Any, before: Mapping[Any, Any]) -> tuple[dict[Any, Any], list[Any]]:
        """The fields that were set, and those that were deleted."""
        changed = {name: it for name, it in self._own_data(holder).items() if before.get(name, _MISSING) != it}
        return changed, [name for name in before if name not in _fields(holder)]

    def _own_data(self, holder: Any) -> dict[Any, Any]:
        if id(holder) in self._shared:
            return {}
        return {name: it for name, it in _fields(holder).items() if self._is_own_data(it)}

    def _is_own_data(self, value: Any, depth: int = 30) -> bool:
        if isinstance(value, _SCALARS):
            return True
        parts = _parts(value)
        if parts is None or id(value) in self._shared or not depth:
            return False
        return all(self._is_own_data(part, depth - 1) for part in parts)


def made(ctx: Context, given: Any) -> Any:
    return given(ctx) if callable(given) else given


def restore(holder: Any, changed: Mapping[Any, Any], deleted: Iterable[Any]) -> None:
    if isinstance(holder, list):
        holder[:] = changed.get("items", holder)
        return
    is_dict = isinstance(holder, dict)
    for name, value in changed.items():
        (type(holder).__setitem__ if is_dict else object.__setattr__)(holder, name, value)  # a frozen one too
    for name in deleted:
        if name in _fields(holder):
            (type(holder).__delitem__ if is_dict else object.__delattr__)(holder, name)


def _fields(holder: Any) -> Mapping[Any, Any]:
    if isinstance(holder, dict):
        return holder
    if isinstance(holder, list):
        return {"items": holder}
    if dataclasses.is_dataclass(holder) and not hasattr(holder, "__dict__"):
        return {it.name: getattr(holder, it.name, None) for it in dataclasses.fields(holder)}
    return getattr(holder, "__dict__", {})


def _parts(value: Any) -> Iterable[Any] | None:
    """None for what is not data, such as a client."""
    if isinstance(value, dict):
        return (*value, *value.values())
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        return _fields(value).values()
    return None
