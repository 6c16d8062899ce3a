"""What stands in for a step's function in a test."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Final, TypeAlias

from durabridge.engine.ctx.context import current_context
from durabridge.engine.runs.attempts import Attempt

StubKey: TypeAlias = str | Callable[..., Any]

AUTOMATIC: Final = r"-[0-9a-f]{12}(-\d+)?"
"""What `@step` and `@action` add to a function's name."""


class Stubs:
    def __init__(self, stubs: Mapping[StubKey, Any]) -> None:
        self.unused = dict(stubs)
        self._stubs = dict(stubs)
        self._stubbed: set[str] = set()

    def meet(self, name: str, fn: Callable[..., Any]) -> None:
        key = self._key_for(name, fn)
        if key is not None:
            self.unused.pop(key, None)
            self._stubbed.add(name)

    async def stand_in(self, attempt: Attempt, proceed: Callable[[], Awaitable[Any]]) -> Any:
        """A wrapper around every attempt, which swaps in the stub if there is one."""
        key = self._key_for(attempt.name, attempt.fn)
        role, _, action = attempt.name.partition(":")
        if key is not None:
            self.unused.pop(key, None)
            attempt.fn = partial(_act_as, self._stubs[key], *attempt.fn.args, **attempt.fn.keywords)
        elif role in ("undo", "reconcile", "notify") and action in self._stubbed:
            return None  # a payment that was only pretended must not be refunded for real
        return await proceed()

    def for_task(self, name: str, fn: Callable[..., Any]) -> Callable[..., Awaitable[Any]] | None:
        """The stub for a child task, if any. It runs as a step of the child, so a replay does not call it again."""
        key = next((key for key in self._stubs if key in (name, fn)), None)
        if key is None:
            return None
        self.unused.pop(key, None)

        async def stand_in(**arguments: Any) -> Any:
            stub = partial(_act_as, self._stubs[key], **arguments)
            return await current_context().step("stub", lambda: stub(), returns=object)

        return stand_in

    def _key_for(self, name: str, fn: Callable[..., Any]) -> StubKey | None:
        return next((key for key in self._stubs if _matches(key, name, fn)), None)


def _matches(key: StubKey, name: str, fn: Callable[..., Any]) -> bool:
    if isinstance(key, str):
        return bool(re.fullmatch(re.escape(key).replace(r"\*", ".*") + rf"(\[\d+\]|{AUTOMATIC})?", name))
    function = fn.func if isinstance(fn, partial) else fn
    return key == function or (hasattr(key, "__wrapped__") and inspect.unwrap(key) == inspect.unwrap(function))


def _act_as(stub: Any, /, *args: Any, **keywords: Any) -> Any:
    if isinstance(stub, BaseException) or (isinstance(stub, type) and issubclass(stub, BaseException)):
        raise stub
    return stub(*args, **keywords) if callable(stub) else stub
