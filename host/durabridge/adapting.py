"""Finds the adapter for an object of another library, such as a framework's agent.

An adapter is an entry point in the group `durabridge.adapters`, named after the package whose objects it takes. It is
called with the object, and returns a `Servable`. Only the adapter that is needed is imported.
"""

from collections.abc import Callable
from functools import cache
from importlib import metadata
from typing import Any, Protocol, runtime_checkable

from durabridge.contract import SetupError
from durabridge.engine.errors import Fault as Fault
from durabridge.engine.values import codec_for
from durabridge.extras import why_unusable


@runtime_checkable
class Servable(Protocol):
    def add_to(self, app: Any, /, **options: Any) -> None:
        """Register tasks on the app. Raises `SetupError` for whatever cannot be served."""


def adapted(thing: object) -> Servable | None:
    """None if no adapter knows objects of this kind."""
    if isinstance(thing, Servable) and not isinstance(thing, type):
        return thing
    entry = _entry_for(type(thing))
    return _load(entry)(thing) if entry else None


def has_adapter(thing: object) -> bool:
    return (isinstance(thing, Servable) and not isinstance(thing, type)) or _entry_for(type(thing)) is not None


def is_recordable(value: object) -> bool:
    """Whether a step could give it back as it is. A framework's tool may return anything."""
    try:
        codec_for(tuple[Any]).record((value,))
    except TypeError:
        return False
    return True


def _entry_for(kind: type) -> metadata.EntryPoint | None:
    for base in kind.__mro__:  # the user's own subclass is in a module of their own
        for entry in _entries():
            if f"{base.__module__}.".startswith(f"{entry.name}."):
                return entry
    return None


@cache
def _entries() -> metadata.EntryPoints:
    return metadata.entry_points(group="durabridge.adapters")


@cache
def _load(entry: metadata.EntryPoint) -> Callable[[object], Servable]:
    for extra in entry.extras:
        if reason := why_unusable(f"Serving an agent of the package {entry.name}", extra, entry.dist):
            raise SetupError(reason)
    adapt: Callable[[object], Servable] = entry.load()
    return adapt
