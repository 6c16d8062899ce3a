"""The class of a rebuilt error: one that derives from ours and from the original's."""

import types
from typing import Any, Final
from weakref import WeakValueDictionary

from durabridge.engine.failures.stored import StoredError, visibility_of
from durabridge.engine.values.classes import descendants, imported, living

_MAX_NAMESAKES: Final = 256
_OPENNESS: Final = ("private", "public", "rejection")
_MARK: Final = "_is_derived"

_derived: Final[WeakValueDictionary[tuple[Any, ...], type]] = WeakValueDictionary()


def ancestry(snapshot: StoredError) -> list[type]:
    """Return the recorded classes that exist in this process and are safe to raise in a task, nearest first."""
    found = []
    for name in snapshot.classes:
        found += _named(name) or _moved(name)
    return [cls for cls in found if _is_safe(cls, snapshot)]


def derive(ours: tuple[type, ...], ancestors: list[type], name: str) -> type:
    """Make a class that derives from `ours`, and from each ancestor that allows it."""
    bases: list[type] = []
    for ancestor in ancestors:
        if not any(issubclass(base, ancestor) for base in (*ours, *bases)):
            bases.append(ancestor)
    try:
        return _combined(ours, bases or [Exception], name)
    except Exception:  # a final class, an `__init_subclass__` that objects, or layouts that conflict
        if not bases:
            raise
        return derive(ours, [it for it in ancestors if it is not bases[0]], name)


def _combined(ours: tuple[type, ...], bases: list[type], name: str) -> type:
    key = (*ours, *bases, name)
    cls = _derived.get(key)
    if cls is None:
        module, _, qualname = name.partition(":")
        body = {"__module__": module, "__qualname__": qualname, _MARK: True}
        cls = types.new_class(qualname.rpartition(".")[2], (*ours, *bases), exec_body=lambda it: it.update(body))
        _derived[key] = cls
    return cls


def _named(name: str) -> list[type]:
    """Find all the classes with this name.

    There may be many: a local class is made anew by each call, and botocore's by each client. We cannot know which one
    the `except` clause will name, so the rebuilt error derives from them all.
    """
    return imported(name) or [cls for cls in living(name, BaseException) if _MARK not in vars(cls)][:_MAX_NAMESAKES]


def _moved(name: str) -> list[type]:
    """Find a script's class, which is in `__main__` when the script is run and in a module when it is imported."""
    qualname = name.partition(":")[2]
    found = [cls for cls in descendants(BaseException) if cls.__qualname__ == qualname and _MARK not in vars(cls)]
    was_main = name.startswith("__main__:")
    return [cls for cls in found if was_main or cls.__module__ == "__main__"]


def _is_safe(cls: type, snapshot: StoredError) -> bool:
    """Refuse a class that would look like a cancel, an exit or the end of an iteration, or make private text public."""
    if not issubclass(cls, Exception) or issubclass(cls, StopIteration | StopAsyncIteration):
        return False
    signals = [base for base in cls.__mro__ if issubclass(base, BaseException) and not issubclass(base, Exception)]
    if set(signals) - {BaseException, BaseExceptionGroup}:
        return False
    if issubclass(cls, BaseExceptionGroup) and not snapshot.members:
        return False
    return _OPENNESS.index(visibility_of(cls)) <= _OPENNESS.index(snapshot.visibility)
