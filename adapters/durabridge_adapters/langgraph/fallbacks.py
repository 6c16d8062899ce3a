"""A model that has a fallback is tried once. Only the last one waits out an outage."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

from langchain_core.language_models import BaseChatModel

from durabridge_adapters.langgraph.running import Blocking, Frame, current_frame, within


def has_fallback(frame: Frame, model: Any) -> bool:
    return frame.last_resort is not None and vars(frame.last_resort) is not vars(model)


class WithFallbacks(Blocking):
    """For what `with_fallbacks()` returns."""

    __slots__ = ()

    def invoke(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _ending_in(self.fallbacks[-1]):
            return super().invoke(*args, **kwargs)

    async def ainvoke(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _ending_in(self.fallbacks[-1]):
            return await super().ainvoke(*args, **kwargs)  # type: ignore[misc]


def hook_with_fallbacks(hook: Callable[..., Any], last: Any) -> Callable[..., Any]:
    """For the hooks of `ModelFallbackMiddleware`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with _ending_in(last):
            return hook(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with _ending_in(last):
            return await hook(*args, **kwargs)

    return wraps(hook)(call_async if iscoroutinefunction(hook) else call)


def _ending_in(last: Any) -> AbstractContextManager[Any]:
    frame = current_frame()
    while inner := vars(last).get("bound") or vars(last).get("first"):  # it has tools, or a structured output
        last = inner
    return within(frame, last_resort=last) if frame and isinstance(last, BaseChatModel) else nullcontext()
