"""The options of `ctx` calls, and the checks that make a wrong one fail with its name."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypedDict, TypeVar

from durabridge.engine.ctx.approvals import Approval
from durabridge.engine.ctx.steps import Retry
from durabridge.engine.values import printable, return_type


class StepOptions(TypedDict, total=False):
    retry: Retry | None
    timeout: float | None
    returns: Any


class ActionOptions(StepOptions, total=False):
    approval: Approval | None
    reconcile: Callable[..., Any] | None
    undo: Callable[[Any], Any] | None
    idempotent: bool


class MapOptions(StepOptions, total=False):
    concurrency: int
    progress: str | None


class PollOptions(TypedDict, total=False):
    delay: float
    backoff: float
    max_delay: float
    timeout: float | None
    tolerate: type[Exception] | tuple[type[Exception], ...]
    returns: Any


def check_options(method: str, options: Mapping[str, Any], known: Any) -> None:
    if unknown := options.keys() - known.__optional_keys__:
        raise TypeError(f"ctx.{method} has no option {min(unknown)!r}. Pass keyword arguments with a partial.")


def result_type(fn: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    return options["returns"] if "returns" in options else return_type(fn)


def as_text(text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"Expected text, not {type(text).__name__}.")
    return printable(text)


Seconds = TypeVar("Seconds", float, float | None)


def as_seconds(seconds: Seconds) -> Seconds:
    if seconds is not None and not (isinstance(seconds, int | float) and math.isfinite(seconds)):
        raise ValueError(f"Expected a number of seconds, not {seconds!r}.")
    return seconds
