"""Checks a caller's JSON against a schema, in linear time and without blocking the event loop.

Validators in Rust and C are quick for each value, but they hold the GIL, so a long call to one stalls the process even
from a thread. A short input can make such a call very long, through nested unions, a pattern that backtracks, or a
flood of errors. So input is first walked in Python, side by side with its schema (`walk`). The walk charges an
`InputBudget` for each thing that a validator would do, and stops when the budget is spent. Input that gets through is
therefore quick to validate.

The same walk finds the *misfits*, which are the values that do not match the schema. Its subclass in `reading` also
converts values that were sent in another form but have an obvious meaning, such as "42" for a number.
"""

from durabridge.gateway.checking.budget import (
    CONTAINER_STEPS,
    MAX_STEPS,
    QUICK_CHARACTERS,
    QUICK_STEPS,
    InputBudget,
    TooCostly,
    in_background,
    is_hurried,
    steps_to_write,
    to_text,
    within_budget,
)
from durabridge.gateway.checking.decimals import MarkingDecimals, exact_json, unmarked
from durabridge.gateway.checking.misfits import Misfit, refusal
from durabridge.gateway.checking.patterns import PYTHON_PATTERN
from durabridge.gateway.checking.reading import Reading
from durabridge.gateway.checking.rules import Rules, rules_for
from durabridge.gateway.checking.texts import afford_to_parse
from durabridge.gateway.checking.walk import Walk, by_size, is_quick

__all__ = [
    "CONTAINER_STEPS",
    "MAX_STEPS",
    "PYTHON_PATTERN",
    "QUICK_CHARACTERS",
    "QUICK_STEPS",
    "InputBudget",
    "MarkingDecimals",
    "Misfit",
    "Reading",
    "Rules",
    "TooCostly",
    "Walk",
    "afford_to_parse",
    "by_size",
    "exact_json",
    "in_background",
    "is_hurried",
    "is_quick",
    "refusal",
    "rules_for",
    "steps_to_write",
    "to_text",
    "unmarked",
    "within_budget",
]
