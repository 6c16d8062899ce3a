"""Keeps users' text as text in logs: it can neither forge a line nor send a terminal escape codes."""

import logging
import re
import time
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import lru_cache
from typing import Final

_CONTROL: Final = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_INDENT: Final = "  | "

current_task_id: Final[ContextVar[str | None]] = ContextVar("task_id", default=None)
current_secrets: Final[ContextVar[set[str] | None]] = ContextVar("secrets", default=None)
"""How the pydantic secrets that the current task has been given would be spelled, were it to unwrap them."""

MASK: Final = "**********"
"""Stands for a secret, as it does in pydantic."""


def inert(text: str) -> str:
    """Control characters are spelled out, and every line but the first is marked as a continuation."""
    text = _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return re.sub(rf"\n(?!{re.escape(_INDENT)})", f"\n{_INDENT}", text)


def stamp(time: float) -> str:
    try:
        return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}Z"
    except (OverflowError, OSError, ValueError):
        return "the far future"


def type_and_message(error: BaseException) -> str:
    """For operators, in place of a repr, from which redis-py leaves the message out."""
    return f"{type(error).__name__}: {error}"


def keep_text_inert(record: logging.LogRecord) -> bool:
    """A filter, for a logger or a handler. It also masks the current task's secrets."""
    record.msg, record.args = inert(_masked(record.getMessage())), None
    if record.exc_info:
        record.exc_text = _INDENT + inert(_masked(logging.Formatter().formatException(record.exc_info)))
    return True


def _masked(text: str) -> str:
    for spelling in sorted(current_secrets.get() or (), key=len, reverse=True):
        text = text.replace(spelling, MASK)
    return text


def add_task_id(record: logging.LogRecord) -> bool:
    """A filter that sets `task_id` on a record: the task in whose run it was made, or else None."""
    record.task_id = current_task_id.get()
    return True


logger: Final = logging.getLogger("durabridge")
logger.addFilter(keep_text_inert)
logger.addFilter(add_task_id)


def warn_seldom(text: str, *, seconds: float = 60) -> None:
    """For what a poll finds at every look. The same text is logged once in each period."""
    _warn_in_period(text, time.monotonic() // seconds)


@lru_cache(maxsize=10_000)
def _warn_in_period(text: str, period: float) -> None:
    logger.warning("%s", text)
