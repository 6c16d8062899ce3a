"""Checks an answer against its question before it is stored, so that a wrong one can be corrected."""

from functools import partial
from typing import Any

from durabridge.contract import InvalidInput, Question
from durabridge.gateway.checking import (
    MAX_STEPS,
    InputBudget,
    Misfit,
    Reading,
    TooCostly,
    refusal,
    rules_for,
    within_budget,
)


async def checked_answer(question: Question, value: Any, max_steps: int = MAX_STEPS) -> Any:
    """The answer in the form that its schema asks for. Raises `InvalidInput`."""
    try:
        return await within_budget(partial(_read, question, value), max_steps)
    except TooCostly as error:
        raise _refusal(question, [Misfit((), str(error))]) from None


def fit(question: Question, value: Any) -> Any:
    """`checked_answer`, for code that is not on the event loop."""
    try:
        return _read(question, value, InputBudget())
    except TooCostly as error:
        raise _refusal(question, [Misfit((), str(error))]) from None


def _read(question: Question, value: Any, budget: InputBudget) -> Any:
    rules = rules_for(question.schema)
    reading = Reading(rules, budget)
    answer = reading.strictly(value)
    if not reading.misfits:
        return answer
    misfits = reading.misfits
    if isinstance(value, dict) and value.keys() == {"value"}:  # the form that a scalar is asked in
        inner = Reading(rules, budget)
        answer = inner.strictly(value["value"])
        if not inner.misfits:
            return answer
        if not misfits[0].path:
            misfits = inner.misfits
    raise _refusal(question, misfits)


def _refusal(question: Question, misfits: list[Misfit]) -> InvalidInput:
    return refusal(f"The answer to {question.id!r} does not fit", misfits, ".")
