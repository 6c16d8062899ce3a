"""Checks a new task's arguments before the host sees them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Final

from jsonschema.validators import Draft202012Validator, validator_for

from durabridge.contract import InvalidInput, TaskSpec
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

_FEW_CHANGES: Final = 5_000


async def checked_arguments(
    spec: TaskSpec, arguments: Mapping[str, Any], max_steps: int = MAX_STEPS
) -> Mapping[str, Any]:
    """The arguments in the form that the task asks for. Raises `InvalidInput`."""
    try:
        return await within_budget(partial(_read, spec, dict(arguments)), max_steps)
    except TooCostly as error:
        raise _refusal(spec, [Misfit((), str(error))]) from None


def is_input_schema(schema: object) -> bool:
    if not (isinstance(schema, dict) and schema.get("type") == "object"):
        return False
    dialect = validator_for(schema, Draft202012Validator)
    return bool(dialect(dialect.META_SCHEMA).is_valid(schema))


def by_schema(spec: TaskSpec, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """`checked_arguments`, for a task with no `check` that the app's own code starts."""
    try:
        return _read(spec, dict(arguments), InputBudget())
    except TooCostly as error:
        raise _refusal(spec, [Misfit((), str(error))]) from None


def _read(spec: TaskSpec, sent: dict[str, Any], budget: InputBudget) -> Mapping[str, Any]:
    reading = Reading(rules_for(spec.input_schema), budget, has_check=bool(spec.check))
    meant: dict[str, Any] = reading.over(sent) if spec.check else reading.strictly(sent)
    # A check may take more than the schema says, so it is left to judge all that is not a guess.
    is_final = reading.is_hopeless or not spec.check
    misfits = [it for it in reading.misfits if is_final or it.is_guess]
    if misfits:
        raise _refusal(spec, misfits)
    if not spec.check:
        return meant
    if 0 < reading.changes <= _FEW_CHANGES and not reading.has_kept_digits:
        with suppress(InvalidInput):  # a validator of the task's may have its own use for the text, or for null
            return spec.check(sent)
    return spec.check(meant)


def _refusal(spec: TaskSpec, misfits: Sequence[Misfit]) -> InvalidInput:
    return refusal(f"Invalid arguments for {spec.name}", misfits)
