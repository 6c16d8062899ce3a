"""Converts a value that does not fit its schema as it stands, if its meaning is obvious.

Hosts and models send an object as JSON text, and `null` for what they mean to leave out. People type "Yes" or " 42",
and forms have only simple fields. Text stays text wherever the schema allows text. A value that could mean two things,
such as a number for a date, is refused.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final

from jsonschema_rs import ReferencingError, ValidationError
from pydantic import TypeAdapter

from durabridge.gateway.checking.budget import QUICK_STEPS, InputBudget
from durabridge.gateway.checking.decimals import SpelledFloat
from durabridge.gateway.checking.formats import wanted_instead
from durabridge.gateway.checking.misfits import Misfit, Path, shortened
from durabridge.gateway.checking.rules import KINDS, Place, Rules, SchemaRule
from durabridge.gateway.checking.texts import values_in
from durabridge.gateway.checking.walk import Walk

_BOOLEAN: Final = TypeAdapter(bool)
_NUMBER: Final = re.compile(r"\s*+[-+]?[0-9.]++(?:[eE][-+]?[0-9]++)?\s*+")
_FIRST_INEXACT: Final = 2**53
_MAX_WORD: Final = 4_400


class Reading(Walk):
    """A walk that converts values, and counts the conversions in `changes`.

    With `has_check`, the task has a check of its own, which may have its own rules. Numbers sent as text, and the
    formats of text, are then left to that check.
    """

    max_depth = 100
    max_misfits = 5_000

    def __init__(self, rules: Rules, budget: InputBudget, *, has_check: bool = False) -> None:
        super().__init__(rules, budget)
        self.has_kept_digits = False
        self._has_check = has_check
        self._steps_at_start = budget.left

    def strictly(self, value: Any) -> Any:
        """Like `over`, for a value that only its schema will judge. It fits if `misfits` is empty afterwards."""
        try:
            value = self.over(value)
            if self.needs_verdict and not self.misfits:
                self._pay_for_the_verdict(value)
                is_small = self._steps_at_start - self.budget.left <= QUICK_STEPS
                self.misfits += self.rules.misfits_in(value, explain=is_small)
        except (ValidationError, ReferencingError) as error:
            self.misfits = [Misfit((), f"Its schema cannot be used: {shortened(error.message)}")]
        return value

    def visit(self, value: Any, place: Place, path: Path) -> Any:
        kind = type(value)
        if kind is SpelledFloat:
            return self._spelled(value, place, path)
        if kind is str and not place.takes_text:
            return self._text(value, place, path)
        if kind is float and not math.isfinite(value):
            self.note(path, "Input should be a finite number", is_guess=True)
            return value
        if kind is float and abs(value) >= _FIRST_INEXACT and place.by_kind["integer"] and not place.by_kind["number"]:
            self.note(path, "Input should be digits alone, since so large a float has been rounded", is_guess=True)
            return value
        if (kind is int or kind is float) and not place.by_kind["integer"] and _takes_a_date(place):
            self.note(path, place.wanted, is_guess=True)
            return value
        return super().visit(value, place, path)

    def rank(self, misfits: list[Misfit], changes: int, fields_given: int) -> tuple[int, ...]:
        return len(misfits), changes, -fields_given

    def fields_of(self, value: dict[str, Any], rule: SchemaRule) -> dict[str, Any]:
        """Leave out each optional field that was sent as null but cannot be null, so that it takes its default."""
        if None not in value.values():
            return value
        unset = [name for name, place in rule.fields.items() if value.get(name, ...) is None and _is_never_null(place)]
        left_out = {name for name in unset if name not in rule.required}
        self.changes += len(left_out)
        return {name: item for name, item in value.items() if name not in left_out} if left_out else value

    def _spelled(self, number: SpelledFloat, place: Place, path: Path) -> Any:
        """Check the number's bounds as a float, but pass it to a `Decimal` as text so that it keeps its digits."""
        value = self.visit(float(number), place, path)
        self.has_kept_digits |= place.takes_decimal
        return number.text if place.takes_decimal else value

    def _string(self, text: str, rule: SchemaRule, path: Path) -> None:
        super()._string(text, rule, path)
        wanted = isinstance(rule.format, str) and not self._has_check and wanted_instead(text, rule.format)
        if wanted:
            self.note(path, f"Input should be {wanted}")

    def _pay_for_the_verdict(self, value: Any) -> None:
        """Charge for every member of each union, since the library ignores discriminators and tries them all."""
        if self.has_followed_tags:
            walk = Walk(self.rules, self.budget)
            walk.follows_tags = False
            walk.over(value)

    def _text(self, text: str, place: Place, path: Path) -> Any:
        """Visit text in a place that does not take free text, trying each thing that it could mean."""
        if text != text.strip() and _takes_a_date(place):
            return self.keep(self._text(text.strip(), place, path), [], changes=1)
        as_sent = _, misfits, _ = self.attempt(self.visit_as_sent, text, place, path)
        if not misfits:
            return text
        closest = as_sent
        for meaning in self._meanings(text.strip(), place):
            value, misfits, changes = self.attempt(super().visit, meaning, place, path)
            if not misfits and self._is_left_to_the_check(value, place):
                return text
            if not misfits:
                return self.keep(value, misfits, changes + 1)
            kind = KINDS[type(meaning)]
            if closest is as_sent and kind != "boolean" and place.by_kind[kind]:  # its misfits are more helpful
                closest = value, misfits, changes + 1
        return self.keep(*closest)

    def visit_as_sent(self, text: str, place: Place, path: Path) -> Any:
        if _takes_a_date(place) and (_NUMBER.fullmatch(text) or text.startswith(("[", "{"))):
            self.note(path, place.wanted, is_guess=not place.by_kind["integer"])
            return text
        if text == "null" and _takes_a_date(place):  # the form of a date is otherwise left to pydantic
            self.note(path, place.wanted)
            return text
        return super().visit(text, place, path)

    def _meanings(self, text: str, place: Place) -> Iterator[Any]:
        if text.startswith(("[", "{")):
            if place.by_kind["array" if text[0] == "[" else "object"]:
                yield from values_in(text, self.budget)
        elif len(text) <= _MAX_WORD:
            yield from _spelled_alike(text, place)
            yield from values_in(text, self.budget)
            if place.by_kind["boolean"]:
                with suppress(ValueError):
                    yield _BOOLEAN.validate_python(text.rstrip(".!"))

    def _is_left_to_the_check(self, value: Any, place: Place) -> bool:
        if not self._has_check or not isinstance(value, int | float):
            return False
        return all(rule.choices is None for rule in place.options)


def _spelled_alike(text: str, place: Place) -> list[str]:
    """Return the choice that differs from the text only in case, if there is exactly one."""
    choices = [it for rule in place.options for it in rule.choices or () if isinstance(it, str)]
    alike = [text] if text in choices else [it for it in choices if it.casefold() == text.casefold()]
    return alike if len(alike) == 1 else []


def _takes_a_date(place: Place) -> bool:
    """Whether it takes a date or a time, for which a number is ambiguous. For a duration, a number is seconds."""
    return any(rule.date_form and rule.format != "duration" for rule in place.by_kind["string"])


def _is_never_null(place: Place) -> bool:
    return not any(rule.choices is None or None in rule.choices for rule in place.by_kind["null"])
