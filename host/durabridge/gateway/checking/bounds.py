"""The keywords that bound a number or a size."""

import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any, Final, NamedTuple


class Bound(NamedTuple):
    kinds: tuple[str, ...]
    holds: Callable[[Any, Any], bool]
    wanted: str


def _is_multiple(number: float, unit: float) -> bool:
    """Compare decimal digits and not binary ones, so that 0.07 is a multiple of 0.01."""
    return Fraction(str(number)) % Fraction(str(unit)) == 0


def _has_at_least(value: Any, size: int) -> bool:
    return len(value) >= size


def _has_at_most(value: Any, size: int) -> bool:
    return len(value) <= size


_NUMBERS: Final = ("integer", "number")

BOUNDS: Final = {
    "minimum": Bound(_NUMBERS, operator.ge, "be greater than or equal to {}"),
    "maximum": Bound(_NUMBERS, operator.le, "be less than or equal to {}"),
    "exclusiveMinimum": Bound(_NUMBERS, operator.gt, "be greater than {}"),
    "exclusiveMaximum": Bound(_NUMBERS, operator.lt, "be less than {}"),
    "multipleOf": Bound(_NUMBERS, _is_multiple, "be a multiple of {}"),
    "minLength": Bound(("string",), _has_at_least, "have at least {} characters"),
    "maxLength": Bound(("string",), _has_at_most, "have at most {} characters"),
    "minItems": Bound(("array",), _has_at_least, "have at least {} items"),
    "maxItems": Bound(("array",), _has_at_most, "have at most {} items"),
    "minProperties": Bound(("object",), _has_at_least, "have at least {} fields"),
    "maxProperties": Bound(("object",), _has_at_most, "have at most {} fields"),
}
