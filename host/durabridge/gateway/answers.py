"""Checks an answer against its question before it is stored, so that a wrong one can be corrected.

People type, and forms have only simple fields. So "Yes", " 42" or JSON in a string is taken as the value
that it plainly means, but only where it does not fit as it stands.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from pydantic import TypeAdapter

from durabridge.contract import InvalidInput, Question, Schema, alternatives

_BOOLEAN = TypeAdapter(bool)


def fit(question: Question, value: Any) -> Any:
    validator = Draft202012Validator(question.schema)
    readings = list(_readings(value, question.schema, validator))
    for reading in readings:
        if validator.is_valid(reading):
            return reading
    # The reading that got furthest says most about what is wrong.
    errors = [best_match(validator.iter_errors(reading)) for reading in readings]
    error = max(errors, key=lambda error: (len(error.path), error.validator != "type"))
    where = "".join(f"{step}: " for step in error.path)
    raise InvalidInput(f"The answer to {question.id!r} does not fit: {where}{error.message[:300]}.")


def _readings(value: Any, schema: Schema, validator: Draft202012Validator) -> Iterator[Any]:
    yield value
    root: Any = validator.schema
    options = alternatives(schema, root)
    if isinstance(value, str):
        text = value.strip()
        for option in options:
            choices = option.get("enum", [option.get("const")])
            yield from (it for it in choices if isinstance(it, str) and it.casefold() == text.casefold())
        with suppress(ValueError, RecursionError):
            parsed = json.loads(text)
            json.dumps(parsed, allow_nan=False)
            yield parsed
        with suppress(ValueError):
            yield _BOOLEAN.validate_python(text.rstrip(".!"))
    elif isinstance(value, dict):
        for option in options:
            if fields := option.get("properties"):
                yield {name: _field(it, fields.get(name, {}), validator) for name, it in value.items()}
        if value.keys() == {"value"}:  # the form that a scalar is asked in
            yield from _readings(value["value"], schema, validator)


def _field(value: Any, schema: Schema, validator: Draft202012Validator) -> Any:
    check = validator.evolve(schema=schema)
    return next((reading for reading in _readings(value, schema, validator) if check.is_valid(reading)), value)
