"""Copies of the user's objects, which the adapter may change."""

import copy
from typing import Any, TypeVar

T = TypeVar("T")


def stand_in(original: T, **members: Any) -> T:
    """It keeps the original's class, by which ADK and the user's callbacks tell what it is."""
    copied = copy.copy(original)
    vars(copied).update(members)
    return copied
