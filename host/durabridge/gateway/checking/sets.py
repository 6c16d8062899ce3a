"""Telling values apart in linear time, and the cost of putting them in a Python set or dict."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any, Final

_NUMBER: Final = re.compile(r"\s*+[-+]?[0-9_.]{1,4400}+(?:[eE][-+]?[0-9]{1,18})?\s*+")
_UUID: Final = re.compile(r"[0-9a-fA-F]{32}")
_COMPARISONS_IN_A_STEP: Final = 25


def identity(value: Any) -> str:
    """Return text that is equal for values that JSON Schema calls equal.

    A set of these texts is safe to build, because Python salts the hash of text. It does not salt that of numbers.
    """
    if isinstance(value, dict):
        return "{" + ",".join(sorted([f"{name!r}:{identity(item)}" for name, item in value.items()])) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join([identity(item) for item in value]) + "]"
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    return repr(value)


def collision_steps(distinct: Iterable[Any]) -> int:
    """Return the cost of hash collisions. A caller can choose numbers that share a hash, which makes a set slow."""
    sharing = Counter(str(_hash(value)) for value in distinct)
    return sum([count * count for count in sharing.values() if count > 1]) // _COMPARISONS_IN_A_STEP


def _hash(value: Any) -> int:
    """Hash the value that pydantic may convert this one to, such as a UUID or a Decimal."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return hash(tuple([_hash(item) for item in value]))
    if isinstance(value, str) and len(value) >= 19:
        digits = _UUID.fullmatch(value.replace("-", ""))
        if digits:
            return hash(int(digits[0], 16))
        if _NUMBER.fullmatch(value):
            with suppress(ArithmeticError):
                return hash(Decimal(value))
    return hash(value)
