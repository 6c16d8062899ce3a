"""How two calls are told apart: by a digest of their data. Digests are stored, so this form must never change."""

import dataclasses
import datetime
import hashlib
import json
from collections import deque
from collections.abc import Set
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from typing import Any, Final
from uuid import UUID

from pydantic import AnyUrl, BaseModel

_SCALARS: Final = (Decimal, Fraction, UUID, PurePath, AnyUrl, range, datetime.date, datetime.time, datetime.timedelta)


def digest(value: Any, *, leave_out: object = None) -> str:
    """The same in every process for the same data. What is not data (a pool, a client) is left out."""
    return hashlib.sha256(json.dumps(_canonical(value, (id(leave_out),))).encode()).hexdigest()[:32]


def _canonical(value: Any, seen: tuple[int, ...]) -> Any:
    if isinstance(value, Enum):
        value = value.value
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | bytearray):
        return {"bytes": hashlib.sha256(value).hexdigest()}
    if isinstance(value, _SCALARS):
        return {"scalar": str(value)}
    if id(value) in seen:
        return {}
    seen += (id(value),)
    if isinstance(value, BaseModel):
        value = {name: getattr(value, name, None) for name in type(value).model_fields} | (value.model_extra or {})
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value) if field.compare}
    if isinstance(value, dict):
        value = value.items()
    if isinstance(value, Set):
        return {"unordered": sorted((_canonical(item, seen) for item in value), key=json.dumps)}
    if isinstance(value, list | tuple | deque):
        return [_canonical(item, seen) for item in value]
    return {}
