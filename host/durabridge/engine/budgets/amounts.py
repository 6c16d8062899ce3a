"""Exact amounts, by unit."""

import re
from collections.abc import Mapping
from decimal import Context, Decimal, InvalidOperation
from typing import Final, TypeAlias

Number: TypeAlias = int | float | str | Decimal
Amounts: TypeAlias = dict[str, Decimal]
"""These are shared freely, so they must never be changed in place."""

ZERO: Final = Decimal(0)
DIGITS: Final = 30
"""The most digits on each side of the decimal point."""

_EXACT: Final = Context(prec=100)  # not the thread's own, which a program may have set to round
_UNIT: Final = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,63}")


def amounts_of(given: Mapping[str, Number], what: str) -> Amounts:
    """Validate a user's amounts. A float counts as the decimal that it prints as."""
    if not isinstance(given, Mapping):
        raise TypeError(f"{what} takes amounts by unit, such as {{'tokens': 1000}}, not {given!r}.")
    for unit in given:
        if not (isinstance(unit, str) and _UNIT.fullmatch(unit)):
            raise ValueError(f"A unit is a short name in ASCII, such as tokens or usd. {what} was given {unit!r}.")
    return {unit: _decimal(number, f"{unit} in {what}") for unit, number in given.items()}


def plus(*several: Amounts) -> Amounts:
    total: Amounts = {}
    for amounts in several:
        for unit, amount in amounts.items():
            total[unit] = _EXACT.add(total.get(unit, ZERO), amount)
    return total


def beyond(amounts: Amounts, base: Amounts) -> Amounts:
    """Return how far the amounts exceed `base`, in the units where they do."""
    differences = {unit: _EXACT.subtract(amount, base.get(unit, ZERO)) for unit, amount in amounts.items()}
    return {unit: difference for unit, difference in differences.items() if difference > 0}


def within(amounts: Amounts, most: Amounts) -> Amounts:
    """Return the smaller of the two amounts, in each unit."""
    return beyond(amounts, beyond(amounts, most))


def in_words(amounts: Amounts) -> str:
    return ", ".join(f"{amount:,f} {unit}" for unit, amount in sorted(amounts.items()))


def _decimal(number: Number, what: str) -> Decimal:
    problem = f"{what} must be a number from 0 to below 1e{DIGITS}, not {number!r}."
    if isinstance(number, bool) or not isinstance(number, int | float | str | Decimal):
        raise TypeError(problem)
    try:
        amount = Decimal(str(number))
    except InvalidOperation:
        raise ValueError(problem) from None
    if not (amount.is_finite() and 0 <= amount < 10**DIGITS):
        raise ValueError(problem)
    places = min(max(-int(amount.as_tuple().exponent), 0), DIGITS)
    return _EXACT.quantize(amount.copy_abs(), Decimal(f"1e-{places}"))
