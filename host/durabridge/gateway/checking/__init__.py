"""Checks a caller's JSON against a schema, in linear time and without holding the event loop.

Validators in Rust and C are quick for each value, but they keep the GIL, so no thread can hide a long call to one.
And a short input can make such a call very long: through nested unions, a pattern that backtracks, or a flood of
errors. So input is first walked in Python, beside its schema (`walk`). The walk pays from a `Budget` for each thing
that a validator would do, and stops when the budget is spent. What it lets through is quick to validate.

The same walk finds what does not fit, and takes what was sent in a plainly meant other form (`reading`).
"""

from durabridge.gateway.checking.budget import (
    CONTAINER_STEPS,
    MAX_STEPS,
    QUICK_CHARACTERS,
    QUICK_STEPS,
    Budget,
    OverBudget,
    in_background,
    is_hurried,
    steps_to_write,
    to_text,
    within_budget,
)
from durabridge.gateway.checking.decimals import MarkingDecimals, exact_json, unmarked
from durabridge.gateway.checking.misfits import DATE_FORMS, MAX_AS_DATA, Misfit, field_problem, located, refusal
from durabridge.gateway.checking.patterns import PYTHON_PATTERN
from durabridge.gateway.checking.reading import Reading
from durabridge.gateway.checking.rules import Rules, rules_for
from durabridge.gateway.checking.texts import afford_to_parse
from durabridge.gateway.checking.walk import Walk, by_size, is_quick

__all__ = [
    "CONTAINER_STEPS",
    "DATE_FORMS",
    "MAX_AS_DATA",
    "MAX_STEPS",
    "PYTHON_PATTERN",
    "QUICK_CHARACTERS",
    "QUICK_STEPS",
    "Budget",
    "MarkingDecimals",
    "Misfit",
    "OverBudget",
    "Reading",
    "Rules",
    "Walk",
    "afford_to_parse",
    "by_size",
    "exact_json",
    "field_problem",
    "in_background",
    "is_hurried",
    "is_quick",
    "located",
    "refusal",
    "rules_for",
    "steps_to_write",
    "to_text",
    "unmarked",
    "within_budget",
]
