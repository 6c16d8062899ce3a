"""When a step is tried again."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeAlias

from durabridge.engine.errors import TaskError
from durabridge.retry_after import asked_pause

ErrorFilter: TypeAlias = type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool]


class RetryAfter(Exception):
    """Raised in a step, it names the pause before the next try. A step with no `retry` then gets three tries."""

    def __init__(self, seconds: float | timedelta, reason: str = "") -> None:
        self.retry_after = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        if not (isinstance(self.retry_after, int | float) and 0 <= self.retry_after < math.inf):
            raise ValueError(f"RetryAfter takes a number of seconds, not {seconds!r}.")
        super().__init__(reason or f"It asked to be tried again after {self.retry_after:g} s.")


@dataclass(frozen=True, slots=True)
class Retry:
    """Up to `attempts` tries in all. The pauses between them are durable timers.

    `on` is the errors to retry: a class, a tuple of classes, or a function of the error. If the error carries a
    `Retry-After` header, the pause is at least that. A `TaskError` is a verdict, not a mishap, and is never retried.
    """

    attempts: int = 3
    delay: float = 1
    backoff: float = 2
    max_delay: float = 300
    on: ErrorFilter = Exception

    def __post_init__(self) -> None:
        if not (self.attempts >= 1 and self.backoff >= 1 and self.delay >= 0 and 0 <= self.max_delay < math.inf):
            raise ValueError("Retry needs attempts and backoff of at least 1, and finite delays of at least 0.")
        classes = self.on if isinstance(self.on, tuple) else (self.on,)
        are_classes = all(isinstance(it, type) and issubclass(it, BaseException) for it in classes)
        if not (are_classes or (callable(self.on) and not isinstance(self.on, type))):
            raise TypeError(f"Expected an exception class, a tuple of them or a function, not {self.on!r}.")

    def covers(self, error: BaseException) -> bool:
        if isinstance(self.on, type | tuple):
            return isinstance(error, self.on)
        return isinstance(error, Exception) and bool(self.on(error))

    def pause_after(self, attempts: int, error: BaseException, now: float) -> float | None:
        """Return the seconds until the next try, or None if there will be no more."""
        if attempts >= self.attempts or isinstance(error, TaskError):
            return None
        if isinstance(error, RetryAfter):
            return error.retry_after
        return max(self.pause(attempts), asked_pause(error, now)) if self.covers(error) else None

    def pause(self, attempts: int) -> float:
        try:
            return min(self.delay * float(self.backoff) ** (attempts - 1), self.max_delay)
        except OverflowError:
            return self.max_delay
