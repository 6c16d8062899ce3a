"""Reads the pause that a server asked for out of an error."""

from contextlib import suppress
from datetime import UTC, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, Final

LONGEST_ASKED: Final = 86_400
"""Seconds. A server that asks for more is tried again after this long."""


def asked_pause(error: BaseException, now: float) -> float:
    """What a server asked for, where HTTP clients and the SDKs on top of them put it. Otherwise 0."""
    causes: list[BaseException] = [error]
    while causes[-1].__cause__ and len(causes) < 5:
        causes.append(causes[-1].__cause__)
    for holder in (it for cause in causes for it in (cause, getattr(cause, "response", None))):
        with suppress(AttributeError, TypeError, ValueError, StopIteration):
            seconds = _seconds(_retry_after(holder), now)
            return min(seconds, LONGEST_ASKED) if seconds > 0 else 0
    return 0


def _retry_after(holder: Any) -> Any:
    named = getattr(holder, "retry_after", None)
    return named or next(value for name, value in holder.headers.items() if name.lower() == "retry-after")


def _seconds(value: Any, now: float) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    try:
        return float(value)
    except ValueError:
        date = parsedate_to_datetime(value)
        return float(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now)
