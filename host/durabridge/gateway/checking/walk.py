"""Walks a value side by side with its schema, notes what does not fit, and charges for what a validator will do.

Like pydantic, it tries every member of a union that has no discriminator, and goes on after a misfit. So it runs out of
budget on just those inputs that would keep pydantic busy for long.

Each `visit` returns the value that it was given, so that the subclass `Reading` can return a converted one. A member of
a union is tried with `attempt`, which sets its misfits aside, and the best attempt is then passed to `keep`.
"""

import marshal
import math
import re
from collections.abc import Callable
from typing import Any, Final, TypeVar

from durabridge.gateway.checking.budget import (
    CHARACTERS_IN_A_STEP,
    CONTAINER_STEPS,
    QUICK_STEPS,
    InputBudget,
    TooCostly,
    in_background,
    steps_to_write,
)
from durabridge.gateway.checking.misfits import Misfit, Path, one_of, shortened
from durabridge.gateway.checking.rules import KINDS, Place, Rules, SchemaRule
from durabridge.gateway.checking.sets import collision_steps, identity
from durabridge.gateway.checking.texts import values_in

T = TypeVar("T")

ANYTHING: Final = Rules(True)

_MAX_INTEGER_BITS: Final = 14_280  # Python will not write more than 4,300 digits
_STEPS_TO_COMPILE_A_CHARACTER: Final = 10
_CHARACTERS_COMPARED_IN_A_STEP: Final = 64
_QUICK_BYTES: Final = 2 * QUICK_STEPS
_FEW: Final = 64
_SURROGATE: Final = re.compile("[\ud800-\udfff]")


class _Hopeless(Exception):
    """Ends a walk early, when the value is certain to be refused."""


class Walk:
    """One walk over one value. Afterwards `misfits` holds what is wrong. Raises `TooCostly`.

    If `is_hopeless` is set, the value was not walked to its end, and must be refused without asking a validator.
    """

    max_depth = 200
    max_misfits = math.inf

    def __init__(self, rules: Rules, budget: InputBudget) -> None:
        self.misfits: list[Misfit] = []
        self.changes = 0
        self.is_hopeless = False
        self.needs_verdict = False
        self.rules = rules
        self.budget = budget
        self._certain = self.misfits  # while a member of a union is tried, `misfits` is another list
        self.follows_tags = True
        self.has_followed_tags = False

    def over(self, value: Any) -> Any:
        try:
            return self.visit(value, self.rules.root, ())
        except RecursionError:
            self._certain[:] = [Misfit((), "Input is nested too deeply")]
        except _Hopeless:
            pass
        self.misfits, self.is_hopeless = self._certain, True
        return value

    def visit(self, value: Any, place: Place, path: Path) -> Any:
        kind = KINDS.get(type(value)) or _kind_of(value)
        options = place.by_kind.get(kind)
        if not options and kind == "number" and value.is_integer():
            options = place.by_kind["integer"]
        if not options:
            return self._mistyped(value, kind, place, path)
        if len(options) == 1:
            return self._apply(value, kind, options[0], path)
        return self._choose(value, kind, options, path)

    def visit_as_sent(self, text: str, place: Place, path: Path) -> Any:
        """Visit text that must not be converted, such as a field's name."""
        return Walk.visit(self, text, place, path)

    def note(self, path: Path, why: str, *, is_guess: bool = False) -> None:
        self.misfits.append(Misfit(path, why, is_guess))
        if len(self._certain) > self.max_misfits:
            raise _Hopeless
        self.budget.spend(1 + len(path))  # a validator builds an error's location one level at a time

    def attempt(self, visit: Callable[..., Any], *args: Any) -> tuple[Any, list[Misfit], int]:
        """Try a visit without keeping its findings. Return the value, the misfits and the number of changes."""
        before = self.misfits, self.changes
        self.misfits, self.changes = [], 0
        outcome = visit(*args), self.misfits, self.changes
        self.misfits, self.changes = before
        return outcome

    def keep(self, value: Any, misfits: list[Misfit], changes: int) -> Any:
        self.misfits += misfits
        self.changes += changes
        if len(self._certain) > self.max_misfits:
            raise _Hopeless
        return value

    def rank(self, misfits: list[Misfit], changes: int, fields_given: int) -> tuple[int, ...]:
        """Rank an attempt. The member of a union that pydantic would take ranks lowest, even if that is a guess."""
        return sum(not it.is_guess for it in misfits), -fields_given, len(misfits)

    def fields_of(self, value: dict[str, Any], rule: SchemaRule) -> dict[str, Any]:
        return value

    def _mistyped(self, value: Any, kind: str, place: Place, path: Path) -> Any:
        if kind == "boolean" and place.by_kind["integer"]:
            self.note(path, "Input should be a number, not true or false", is_guess=True)
        else:
            self.note(path, place.wanted if kind else "Input should be JSON")
        if kind:
            self.attempt(self.visit, value, ANYTHING.root, path)  # a validator still has to parse it
        return value

    def _choose(self, value: Any, kind: str, options: list[SchemaRule], path: Path) -> Any:
        """Visit a value that several members of a union could take."""
        tag = options[0].tag
        has_tag = self.follows_tags and kind == "object" and tag in value
        if has_tag and tag and all(rule.tags and rule.tag == tag for rule in options):
            self.has_followed_tags = True
            tagged = [rule for rule in options if value[tag] in rule.tags]
            if not tagged:
                self.note((*path, tag), "Input should be " + one_of(it for rule in options for it in rule.tags))
                return self.attempt(self.visit, value, ANYTHING.root, path)[0]
            options = tagged
        ranked = []
        for rule in options:
            outcome = _, misfits, changes = self.attempt(self._apply, value, kind, rule, path)
            given = len(rule.fields.keys() & value.keys()) if kind == "object" else 0
            ranked.append((self.rank(misfits, changes, given), outcome))
        _, best = min(ranked, key=lambda it: it[0])
        return self.keep(*best)

    def _apply(self, value: Any, kind: str, rule: SchemaRule, path: Path) -> Any:
        if kind == "object":
            value = self._object(value, rule, path)
        elif kind == "array":
            value = self._array(value, rule, path)
        elif kind == "string":
            self._string(value, rule, path)
        else:
            self._scalar(value, kind, path)
        if rule.choices is not None and identity(value) not in rule.identities:
            self.note(path, f"Input should be {rule.wanted}")
        for bound, limit in rule.bounds:
            if kind in bound.kinds and (kind != "number" or math.isfinite(value)) and not bound.holds(value, limit):
                self.note(path, "Input should " + bound.wanted.format(limit))
        if rule.needs_verdict:
            self.needs_verdict = True
            for place in rule.conditions:
                self.attempt(self.visit, value, place, path)
        return value

    def _scalar(self, value: Any, kind: str, path: Path) -> None:
        self.budget.spend(1)
        if kind == "number" and not math.isfinite(value):
            self.note(path, "Input should be a finite number")
        elif kind == "integer" and value.bit_length() > 64:
            if value.bit_length() > _MAX_INTEGER_BITS:
                self._give_up(path, "Input should have fewer than 4,300 digits")
            self.budget.spend(steps_to_write(value))

    def _string(self, text: str, rule: SchemaRule, path: Path) -> None:
        self.budget.spend((2 if rule.format else 1) + len(text) // CHARACTERS_IN_A_STEP)
        if not _is_unicode(text):
            self.note(path, "Input should be valid Unicode")
        elif rule.python_pattern:
            rule.python_pattern.matches(text, self.budget)
        elif rule.pattern and not rule.pattern.matches(text, self.budget):
            self.note(path, f"Input should match the pattern '{shortened(rule.pattern.source)}'")
        if rule.format == "regex":  # pydantic compiles it
            self.budget.spend(len(text) * _STEPS_TO_COMPILE_A_CHARACTER)
        if rule.content:  # pydantic parses it as JSON
            for inner in values_in(text, self.budget):
                self.attempt(self.visit, inner, rule.content, path)

    def _array(self, items: list[Any], rule: SchemaRule, path: Path) -> list[Any]:
        self._enter(items, path)
        first, rest = rule.first_items, rule.items
        read = [self.visit(it, first[n] if n < len(first) else rest, (*path, n)) for n, it in enumerate(items)]
        if rule.is_set:
            distinct = {identity(it): it for it in read}
            self.budget.spend(sum(map(len, distinct)) // _CHARACTERS_COMPARED_IN_A_STEP)
            if len(distinct) < len(read):
                self.note(path, "Input should have no item twice")
            if len(distinct) > _FEW:
                self.budget.spend(collision_steps(distinct.values()))
        return read

    def _object(self, value: dict[str, Any], rule: SchemaRule, path: Path) -> dict[str, Any]:
        self._enter(value, path)
        value = self.fields_of(value, rule)
        read = {}
        for name, item in value.items():
            place = rule.fields.get(name)
            if place and not (rule.patterned or rule.names):
                read[name] = self.visit(item, place, (*path, name))
            else:
                read[name] = self._entry(str(name), item, rule, (*path, name))
        for name in rule.required:
            if name not in value:
                self.note((*path, name), "Field required")
        if len(rule.fields) > len(value):  # a validator fills in a default for each missing field
            self.budget.spend(len(rule.fields) - len(value))
        if len(value) > _FEW:
            self.budget.spend(collision_steps(value))
        return read

    def _entry(self, name: str, item: Any, rule: SchemaRule, path: Path) -> Any:
        """Visit a field whose name the caller chose, and check that name too."""
        if rule.names:
            self.keep(*self.attempt(self.visit_as_sent, name, rule.names, path))
        self.budget.spend(len(name) // CHARACTERS_IN_A_STEP)
        places = [rule.fields[name]] if name in rule.fields else []
        if _is_unicode(name):
            places += [place for pattern, place in rule.patterned if pattern.matches(name, self.budget)]
        else:
            self.note(path, "The name should be valid Unicode")
        for place in places or [rule.others]:
            item = self.visit(item, place, path)
        return item

    def _enter(self, container: Any, path: Path) -> None:
        if len(path) >= self.max_depth:
            self._give_up(path[:1], f"Input should have at most {self.max_depth} levels")
        self.budget.spend(CONTAINER_STEPS)
        if len(container) > self.budget.left:
            raise self.budget.exceeded()

    def _give_up(self, path: Path, why: str) -> None:
        self._certain[:] = [Misfit(path, why)]
        raise _Hopeless


def is_quick(value: Any, rules: Rules = ANYTHING) -> bool:
    """Whether the event loop may handle this value itself."""
    try:
        if rules is ANYTHING and len(marshal.dumps(value, 2)) <= _QUICK_BYTES:  # far quicker than a walk
            return True
    except ValueError:  # it holds more than built-in data
        pass
    try:
        Walk(rules, InputBudget(QUICK_STEPS)).over(value)
    except TooCostly:
        return False
    return True


async def by_size(value: Any, work: Callable[[], T]) -> T:
    """Do some work on a value: on the event loop if the value is small, and otherwise in the background."""
    return work() if is_quick(value) else await in_background(work)


def _kind_of(value: Any) -> str:
    """Return the JSON type for an instance of a subclass of a built-in type, or "" if it has none."""
    return next((kind for cls, kind in KINDS.items() if isinstance(value, cls)), "")


def _is_unicode(text: str) -> bool:
    return text.isascii() or not _SURROGATE.search(text)
