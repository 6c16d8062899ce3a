"""Whether a value came through pydantic's JSON with the same types and values. `==` alone would miss too much."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from durabridge.engine.values.classes import state_of
from durabridge.engine.values.scalars import BY_TYPE


def same(left: Any, right: Any) -> bool:
    if left is right:
        return True
    if type(left) is not type(right):
        return False
    if type(left) in BY_TYPE:
        write = BY_TYPE[type(left)].write
        return repr(write(left)) == repr(write(right))
    if isinstance(left, BaseModel):
        parts = ("__dict__", "__pydantic_extra__", "__pydantic_private__")
        return all(_same_state(getattr(left, part) or {}, getattr(right, part) or {}) for part in parts)
    if isinstance(left, Mapping):
        return same(list(left.items()), list(right.items())) and _same_factory(left, right)
    if isinstance(left, list | tuple | deque):
        return len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, set | frozenset):
        twins = {item: item for item in right}
        return left == right and all(same(item, twins[item]) for item in left)
    if hasattr(left, "__array__") and hasattr(left, "tolist"):  # an array's == compares item by item
        return bool(left.dtype == right.dtype and left.shape == right.shape) and same(left.tolist(), right.tolist())
    state = state_of(left)
    if not any("__eq__" in vars(cls) for cls in type(left).__mro__[:-1]):
        return bool(state) and _same_state(state, state_of(right))
    return bool(left == right) and _same_state(state, state_of(right))


def _same_state(left: dict[str, Any], right: dict[str, Any]) -> bool:
    return left.keys() == right.keys() and all(same(item, right[name]) for name, item in left.items())


def _same_factory(left: Any, right: Any) -> bool:
    return getattr(left, "default_factory", None) is getattr(right, "default_factory", None)
