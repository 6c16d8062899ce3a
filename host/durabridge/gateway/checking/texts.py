"""JSON inside a string, which the limits on a request's body have not seen."""

import re
from typing import Any, Final

from pydantic_core import from_json

from durabridge.gateway.checking.budget import CHARACTERS_IN_A_STEP, CONTAINER_STEPS, InputBudget

_STRING: Final = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def values_in(text: str, budget: InputBudget) -> list[Any]:
    """Return a list of the one value that the text spells, or an empty list if it is not JSON."""
    afford_to_parse(text, budget)
    try:
        return [from_json(text.encode(), allow_inf_nan=False)]
    except ValueError:
        return []


def afford_to_parse(text: str, budget: InputBudget) -> None:
    """Raise `TooCostly` if the text has more values than the budget has room for.

    A parser cannot be stopped, so the values are counted first. They are charged for later, when they are walked.
    """
    budget.spend(len(text) // CHARACTERS_IN_A_STEP)
    if _steps_in(text) > budget.left:
        most_strings = 2 * int(budget.left) + 1  # each value may have a name as well
        outside, strings = _STRING.subn("", text, count=most_strings)
        if strings == most_strings or _steps_in(outside) > budget.left:
            raise budget.exceeded()


def _steps_in(text: str) -> int:
    return text.count(",") + (CONTAINER_STEPS - 1) * (text.count("[") + text.count("{"))
