"""The options of `ctx` calls, and the checks that make a wrong one fail with its name."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Final, TypedDict, TypeVar

from durabridge.engine.budgets.amounts import Number
from durabridge.engine.budgets.budget import reservation
from durabridge.engine.ctx.approvals import Approval
from durabridge.engine.ctx.retries import ErrorFilter, Retry
from durabridge.engine.ctx.steps import DecoratedCall, Work
from durabridge.engine.limits.limit import Limits, limits_in
from durabridge.engine.values import codec_for, printable, return_type

STEP_OPTIONS: Final = "durabridge_step_options"
"""The attribute in which `@step` leaves its options, so that they also hold in `ctx.step` and `ctx.map`."""


class TryOptions(TypedDict, total=False):
    retry: Retry | None
    timeout: float | None
    limit: Limits
    returns: Any
    reserve: Mapping[str, Number] | Callable[..., Mapping[str, Number]] | None
    free: bool


class StepOptions(TryOptions, total=False):
    nested: bool


class ActionOptions(TryOptions, total=False):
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
    tolerate: ErrorFilter
    free: bool
    limit: Limits
    returns: Any


def check_options(method: str, options: Mapping[str, Any], known: Any) -> None:
    if unknown := options.keys() - known.__optional_keys__:
        raise TypeError(
            f"ctx.{method} has no option {min(unknown)!r}. Pass keyword arguments with a partial, or use @step."
        )


def check_named(method: str, unnamed: tuple[Any, ...]) -> None:
    if unnamed:
        raise TypeError(f"Pass a child task's arguments by name, as in ctx.{method}(task, text=...).")


def work_of(method: str, name: str, fn: Callable[..., Any], args: tuple[Any, ...], given: Mapping[str, Any]) -> Work:
    if inspect.iscoroutine(fn):
        fn.close()
    if not callable(fn):
        raise TypeError(f"Pass the function and its arguments, not a call: ctx.{method}({name!r}, fn, *args).")
    declared = getattr(fn, STEP_OPTIONS, {})
    options = {**declared, **given}
    retry = options.get("retry")
    if not (retry is None or isinstance(retry, Retry)):
        raise TypeError(f"retry takes a Retry, such as Retry(attempts=3), not {retry!r}.")
    codec = codec_for(options["returns"] if "returns" in options else return_type(fn))
    limits = limits_in(declared.get("limit"), given.get("limit")) if "limit" in options else ()
    call = fn if isinstance(fn, DecoratedCall) else partial(fn, *args)
    timeout, is_nested = as_seconds(options.get("timeout")), bool(options.get("nested"))
    return Work(call, codec, retry, timeout, is_nested, reservation(call, options), limits)


def as_text(text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"Expected text, not {type(text).__name__}.")
    return printable(text)


Seconds = TypeVar("Seconds", float, float | None)


def as_seconds(seconds: Seconds) -> Seconds:
    if seconds is not None and not (isinstance(seconds, int | float) and math.isfinite(seconds)):
        raise ValueError(f"Expected a number of seconds, not {seconds!r}.")
    return seconds
