"""The names of `ctx` calls."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Final

from durabridge.engine.task.records import OWN
from durabridge.engine.values import printable

_prefix: Final[ContextVar[str]] = ContextVar("scope", default="")


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Puts `name/` before the names of the calls inside, so that several copies of a sub-agent can share a task.

    The names of signals and artifacts stay as they are, since others address them.
    """
    token = _prefix.set(f"{scoped(check_name(name, 'scope'))}/")
    try:
        yield
    finally:
        _prefix.reset(token)


def put_under(step: str) -> None:
    """Prefix the names of calls with this step's, for the rest of its try."""
    _prefix.set(f"{step}/")


def scoped(name: str) -> str:
    return _prefix.get() + name


def check_name(name: str, kind: str) -> str:
    if not isinstance(name, str) or not name or name != printable(name) or name.startswith(OWN):
        raise ValueError(f"The name of a ctx.{kind} call must be text, not {name!r}.")
    return name
