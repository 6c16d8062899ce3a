"""Small helpers for wrapping a framework's objects and the user's callbacks."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")


def stand_in(original: T, /, **members: Any) -> T:
    """A shallow copy with these members replaced. It keeps its class, which frameworks and callbacks go by."""
    copied = copy.copy(original)
    vars(copied).update(members)
    return copied


async def awaited(result: Any) -> Any:
    """The result of a user's function that may be sync or async."""
    return await result if inspect.isawaitable(result) else result


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Gives a context variable this value for the length of the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
