"""The formats of text that are checked. Each takes whatever pydantic takes for the type that has that format."""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any, Final
from uuid import UUID

from pydantic import AnyUrl, TypeAdapter

from durabridge.gateway.checking.misfits import DATE_FORMS

_TYPES: Final[dict[str, Any]] = {
    "date": date,
    "date-time": datetime,
    "time": time,
    "duration": timedelta,
    "uuid": UUID,
    "uri": AnyUrl,
    "decimal": Decimal,
}
_WANTED: Final = DATE_FORMS | {
    "uuid": "a valid UUID",
    "uri": "a valid URL, such as https://example.com",
    "decimal": "a valid number",
    "email": "a valid email address",
}
# Only a rough check, since pydantic needs another package for a full one. It also accepts `Name <address>`.
_EMAIL: Final = re.compile(r"[^@]++@[^@\s]++\s*+")


def wanted_instead(text: str, format: str) -> str | None:
    """Say what the text should be, or return None if it has this format. An unknown format accepts any text."""
    if format == "email":
        return None if _EMAIL.fullmatch(text) else _WANTED[format]
    if format not in _TYPES:
        return None
    try:
        _parser(format)(text)
    except ValueError:
        return _WANTED[format]
    return None


@cache
def _parser(format: str) -> Callable[[str], object]:
    return TypeAdapter(_TYPES[format]).validate_python
