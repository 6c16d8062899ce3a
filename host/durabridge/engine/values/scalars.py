"""The exact form of each type that holds no other values: how it is written as JSON, and read back."""

import base64
import datetime as dt
import ipaddress
import pathlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, Final
from uuid import UUID, SafeUUID
from zoneinfo import ZoneInfo

import pydantic_core
from pydantic import AnyUrl

SURROGATE: Final = re.compile("([\ud800-\udfff])")
MAX_INT_BITS: Final = 2000
"""Python can be set to refuse decimal numbers of more than 640 digits. It always reads hexadecimal ones."""

_MICROSECOND: Final = dt.timedelta(microseconds=1)


@dataclass(frozen=True, slots=True)
class Scalar:
    """`read` takes the class to make, which is `base` or a subclass. `write` raises ValueError if it cannot."""

    base: type
    write: Callable[[Any], Any]
    read: Callable[[Any, Any], Any]


def _new(base: Any, cls: Any, *arguments: Any, **keywords: Any) -> Any:
    """Make an instance without the subclass's constructor, which may change its input or take other arguments."""
    try:
        return base.__new__(cls, *arguments, **keywords)
    except TypeError:
        if not _is_compiled(cls):
            raise
        return cls(*arguments, **keywords)


def _is_compiled(cls: type) -> bool:
    """Whether the class is written in C, like numpy's float64. Only its own constructor can make an instance."""
    return isinstance(vars(cls).get("__new__"), type(len))


def _write_str(text: str) -> list[str | int]:
    """Write surrogates as numbers. UTF-8 cannot carry them, and JSON's escapes would join two into one character."""
    return [ord(piece) if index % 2 else piece for index, piece in enumerate(SURROGATE.split(str.__str__(text)))]


def _read_str(cls: type, pieces: list[str | int]) -> Any:
    return _new(str, cls, "".join(chr(piece) if isinstance(piece, int) else piece for piece in pieces))


def _write_zone(zone: dt.tzinfo | None) -> Any:
    if zone is None:
        return None
    if isinstance(zone, ZoneInfo) and zone.key:
        return zone.key
    offset = zone.utcoffset(None)
    if offset is None:
        raise ValueError(f"The rules of a {type(zone).__name__} time zone would be lost. Use zoneinfo or UTC.")
    if isinstance(zone, pydantic_core.TzInfo):
        return offset.total_seconds()
    return [offset // _MICROSECOND, zone.tzname(None)]


def _read_zone(data: Any) -> dt.tzinfo | None:
    if data is None:
        return None
    if isinstance(data, str):
        return ZoneInfo(data)
    if not isinstance(data, list):
        return pydantic_core.TzInfo(data)
    microseconds, name = data
    zone = dt.timezone(microseconds * _MICROSECOND)
    return zone if name in (None, zone.tzname(None)) else dt.timezone(microseconds * _MICROSECOND, name)


def _moment(base: Any, *fields: str) -> Scalar:
    def write(value: Any) -> list[Any]:
        return [base.isoformat(value), _write_zone(value.tzinfo), value.fold]

    def read(cls: type, data: list[Any]) -> Any:
        text, zone, fold = data
        parsed = base.fromisoformat(text)
        return _new(base, cls, *(getattr(parsed, field) for field in fields), _read_zone(zone), fold=fold)

    return Scalar(base, write, read)


def _read_uuid(cls: type, text: str) -> Any:
    if _is_compiled(cls):
        return cls(text)
    value: Any = object.__new__(cls)
    object.__setattr__(value, "int", UUID(text).int)
    object.__setattr__(value, "is_safe", SafeUUID.unknown)
    return value


def _read_url(cls: type, text: str) -> Any:
    value: Any = object.__new__(cls)
    value._url = pydantic_core.Url(text, preserve_empty_path=True)  # type: ignore[call-arg, unused-ignore]
    return value


def _binary(base: type) -> Scalar:
    def read(cls: type, text: str) -> Any:
        data = base64.urlsafe_b64decode(text)
        return bytearray(data) if base is bytearray else _new(bytes, cls, data)

    return Scalar(base, lambda value: base64.urlsafe_b64encode(value).decode(), read)


def _by_text(base: Any) -> Scalar:
    """Store a type as its `str`. A subclass cannot be rebuilt, which the writer notices when it reads it back."""
    return Scalar(base, lambda value: _write_str(str(value)), lambda _, pieces: base(_read_str(str, pieces)))


_CLOCK: Final = ("hour", "minute", "second", "microsecond")
_PATHS: Final = (pathlib.PurePosixPath, pathlib.PureWindowsPath, pathlib.PosixPath, pathlib.WindowsPath)
_ADDRESSES: Final = [
    getattr(ipaddress, f"IPv{version}{kind}") for version in "46" for kind in ("Address", "Network", "Interface")
]
_ALL: Final = (
    Scalar(str, _write_str, _read_str),
    Scalar(int, hex, lambda cls, text: _new(int, cls, int(text, 16))),
    Scalar(float, float.__float__, lambda cls, number: _new(float, cls, number)),
    Scalar(complex, lambda it: [it.real, it.imag], lambda cls, parts: _new(complex, cls, *parts)),
    Scalar(Decimal, Decimal.__str__, lambda cls, text: _new(Decimal, cls, text)),
    Scalar(UUID, str, _read_uuid),
    Scalar(AnyUrl, str, _read_url),
    Scalar(range, lambda it: [it.start, it.stop, it.step], lambda _, parts: range(*parts)),
    Scalar(
        re.Pattern,
        lambda it: [_write_str(it.pattern), it.flags],
        lambda _, it: re.compile(_read_str(str, it[0]), it[1]),
    ),
    Scalar(dt.date, dt.date.isoformat, lambda cls, text: _new(dt.date, cls, *map(int, text.split("-")))),
    Scalar(
        dt.timedelta, lambda it: [it.days, it.seconds, it.microseconds], lambda cls, it: _new(dt.timedelta, cls, *it)
    ),
    Scalar(dt.timezone, _write_zone, lambda _, data: _read_zone(data)),
    Scalar(ZoneInfo, _write_zone, lambda _, data: _read_zone(data)),
    _moment(dt.datetime, "year", "month", "day", *_CLOCK),
    _moment(dt.time, *_CLOCK),
    _binary(bytes),
    _binary(bytearray),
    *map(_by_text, (Fraction, *_PATHS, *_ADDRESSES)),
)
BY_TYPE: Final = {scalar.base: scalar for scalar in _ALL}
BY_TAG: Final = {scalar.base.__name__: scalar for scalar in _ALL}
