"""A2A carries data as protobuf `Struct`, where every number is a double.

So 42 arrives as 42.0, and an integer of 2**53 or more may have been rounded on the way. Such integers
travel as strings, as they do in protobuf's own JSON.
"""

from typing import Any, Final

from durabridge.contract import InvalidInput, Schema, alternatives

EXACT_BELOW: Final = 2**53


def to_wire(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: to_wire(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_wire(item) for item in value]
    return str(value) if isinstance(value, int) and abs(value) >= EXACT_BELOW else value


def from_wire(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: from_wire(item) for key, item in sorted(value.items())}  # a Struct's order is arbitrary
    if isinstance(value, list):
        return [from_wire(item) for item in value]
    exact = isinstance(value, float) and value.is_integer() and abs(value) < EXACT_BELOW
    return int(value) if exact else value


def refuse_rounded(value: Any, schema: Schema) -> None:
    """Let a huge number through only where the schema asks for a float."""
    _check(value, [schema], schema, ())


def _check(value: Any, schemas: list[Any], root: Schema, path: tuple[str | int, ...]) -> None:
    if not isinstance(value, dict | list | float):
        return
    options = [option for schema in schemas for option in alternatives(schema, root)]
    if isinstance(value, dict):
        for key, item in value.items():
            inner = [it.get("properties", {}).get(key, it.get("additionalProperties", {})) for it in options]
            _check(item, inner, root, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            inner = [(it.get("prefixItems", [])[index:] or [it.get("items", {})])[0] for it in options]
            _check(item, inner, root, (*path, index))
    elif abs(value) >= EXACT_BELOW:
        types = [option.get("type") for option in options]
        if "integer" in types or "number" not in types:
            where = ".".join(map(str, path)) or "The value"
            raise InvalidInput(f"{where} is too large for A2A to carry exactly as a number. Send it as a string.")
