"""Reads from the user's code what asyncio does not tell: where a timer is set, and what a branch may go on to do."""

import dis
import inspect
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, Final, NamedTuple

from durabridge.engine.runs.origins import is_library, namespace_of, variables_of

DURABLE: Final = "durabridge_makes"
"""The attribute by which `Context` and decorated functions say what calling them makes: a "step" or an "action"."""

_PLUMBING: Final = ("asyncio", "anyio", "contextlib", "uvloop")
_TIMEOUTS: Final = frozenset({"timeout", "timeout_at", "fail_after", "move_on_after", "CancelScope"})
_CONNECTING: Final = frozenset({"getaddrinfo", "getnameinfo", "connect_tcp", "create_connection", "staggered_race"})


class Site(NamedTuple):
    """`called` is the asyncio or anyio function, and `place` tells this call of it from the code's others."""

    called: str
    place: str
    is_users: bool
    is_connecting: bool


def call_site(task_code: CodeType | None, own_package: str) -> Site:
    """Identify the code that is setting a timer, by counting like calls above it. Line numbers shift with any edit."""
    frames = _callers()
    plumbing: list[str] = []
    frame = next(frames, None)
    while frame and _module(frame).partition(".")[0] in _PLUMBING:
        plumbing.append(frame.f_code.co_name)
        frame = next(frames, None)
    called = plumbing[-1] if plumbing else ""
    is_users = frame is None or not is_library(_module(frame), own_package)
    places = [called]
    names = _TIMEOUTS if called.endswith("enter__") else frozenset({called})
    while frame and len(places) <= 3:
        code = frame.f_code
        # A task's function is renamed when a new version takes its place.
        places.append(f"{'' if code is task_code else code.co_name}#{_ordinal(code, frame.f_lineno, names)}")
        frame = None if code is task_code else next(frames, None)
        names = frozenset({code.co_name})
    return Site(called, " ".join(places), is_users, not _CONNECTING.isdisjoint(plumbing))


def asyncio_caller(*names: str) -> FrameType | None:
    """The frame of the function of asyncio's that is making a task, if it has one of these names."""
    for frame in _callers():
        if _module(frame).partition(".")[0] != "asyncio":
            break
        if frame.f_code.co_name in names:
            return frame
    return None


def calls_ahead(frames: Iterable[FrameType], own_package: str) -> set[str]:
    """Whether this code has the means to make a "step" or an "action". It may miss one, and never invents one."""
    found: set[str] = set()
    for frame in frames:
        if not is_library(_module(frame), own_package):
            found |= _calls_in(frame.f_code, frame.f_locals, frame.f_globals, own_package, depth=3)
    return found


def _calls_in(code: CodeType, variables: Any, globals: dict[str, Any], own_package: str, depth: int) -> set[str]:
    found: set[str] = set()
    for value in (*variables.values(), *(globals[name] for name in code.co_names if name in globals)):
        held = namespace_of(value) if not inspect.ismodule(value) else {}
        if DURABLE in held:
            found.add(held[DURABLE])
        elif any(DURABLE in vars(type(it)) for it in (value, *held.values())):
            found |= {"step", "action"} if "action" in code.co_names else {"step"}
        elif depth and inspect.isfunction(value) and not is_library(value.__module__, own_package):
            found |= _calls_in(value.__code__, variables_of(value), value.__globals__, own_package, depth - 1)
    return found


def _callers() -> Iterator[FrameType]:
    """Yield the frames from the first one outside this package up to the engine's own call of that code."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    while frame and frame.f_globals.get("__package__") != __package__:
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    name: str = frame.f_globals.get("__name__", "")
    return name


@lru_cache(4096)
def _ordinal(code: CodeType, line: int, names: frozenset[str]) -> int:
    loads = (it for it in dis.get_instructions(code) if it.opname.startswith("LOAD") and it.opname != "LOAD_CONST")
    lines = {it.positions.lineno for it in loads if it.positions and isinstance(it.argval, str) and it.argval in names}
    return sum(it is not None and it < line for it in lines)
