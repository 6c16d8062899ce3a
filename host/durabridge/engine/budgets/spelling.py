"""Catches likely misspellings of units. Units are free-form, so a typo would silently turn a budget off."""

from collections.abc import Iterable

from durabridge.engine.budgets.model import Cap


def check_units(units: Iterable[str], caps: Iterable[Cap], what: str) -> None:
    known = {unit for cap in caps for unit in cap.most}
    for unit in sorted(set(units) - known):
        meant = min((it for it in known if _is_misspelling(unit.lower(), it.lower())), default=None)
        if meant:
            raise ValueError(
                f"{what} was given {unit!r}, but the budget is in {meant!r}. "
                "Spell them alike or, if they are two units, name both in the budget."
            )


def _is_misspelling(one: str, other: str) -> bool:
    """Whether two words differ only by a plural, by one letter, or by two swapped letters."""
    short, long = sorted((one, other), key=len)
    if long in (short, f"{short}s", f"{short}es", f"{short.removesuffix('y')}ies"):
        return True
    dropped, added = short, long
    while dropped and dropped[0] == added[0]:
        dropped, added = dropped[1:], added[1:]
    while dropped and dropped[-1] == added[-1]:
        dropped, added = dropped[:-1], added[:-1]
    is_one_letter = len(added) == 1 or (len(added) == 2 and dropped == added[::-1])
    return len(long) > 2 and is_one_letter and (dropped + added).isalpha()
