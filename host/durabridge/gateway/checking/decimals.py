"""How a JSON number reaches a `Decimal` digit for digit.

Parsers, pydantic's among them, make a float of a number with a fraction. So a request is parsed with `exact_json`,
whose floats remember their spelling. Where the schema has a `Decimal`, the reading passes on that text in place of
the float. Pydantic's schemas for `Decimal` and for `float | str` are the same, so ours marks the first.
"""

import json
from typing import Any, Final

from pydantic.json_schema import GenerateJsonSchema

from durabridge.contract import InvalidInput, Schema
from durabridge.gateway.checking.budget import QUICK_CHARACTERS, in_background

DECIMAL_KEYWORD: Final = "x-decimal"


class SpelledFloat(float):
    __slots__ = ("text",)
    text: str


class MarkingDecimals(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> Schema:
        made = super().decimal_schema(schema)
        for member in made.get("anyOf", ()):
            if member.get("type") == "string":
                member[DECIMAL_KEYWORD] = True
        return made


def unmarked(schema: Any) -> Any:
    """Remove our marks from a schema. They change nothing that a task accepts, so its digest must not include them."""
    if isinstance(schema, dict):
        return {key: unmarked(it) for key, it in schema.items() if key != DECIMAL_KEYWORD}
    return [unmarked(it) for it in schema] if isinstance(schema, list) else schema


async def exact_json(body: bytes) -> Any:
    """Parse a request's body so that floats remember their spelling. Raises `InvalidInput`."""
    return _parse(body) if len(body) <= QUICK_CHARACTERS else await in_background(lambda: _parse(body))


def _parse(body: bytes) -> Any:
    try:
        return json.loads(body, parse_float=_float)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"Invalid JSON: {error}") from None


def _float(text: str) -> float:
    number = SpelledFloat(text)
    number.text = text
    return number
