"""Refusing `true` and `false` where a number belongs.

Pydantic takes them for 1 and 0 unless it is strict, and then it would refuse "5" too. So the JSON is walked beside
its schema before it is validated. The walk only objects where the schema has room for a number and none for a
boolean; all else is left to pydantic.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from durabridge.contract import Schema, alternatives
from durabridge.engine.values.problems import Path, invalid


class BooleanGuard:
    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        self._adapter = adapter

    def check(self, data: Any, text: str, *, expected: int = 0) -> None:
        """Raises ValidationError. `text` is `data` as JSON, with `expected` booleans that are known to be in place."""
        if text.count("true") + text.count("false") <= expected:
            return
        paths = list(self._misplaced(data, [self._root], ()))
        if paths:
            raise invalid((path, "number_type", "Input should be a number, not true or false") for path in paths)

    @cached_property
    def _root(self) -> Schema:
        try:
            return self._adapter.json_schema(by_alias=False, schema_generator=_EverySpelling)
        except PydanticUserError:
            return {}

    def _misplaced(self, data: Any, schemas: list[Any], path: Path) -> Iterator[Path]:
        options = [option for schema in schemas for option in alternatives(schema, self._root)]
        kinds = {kind for option in options for kind in _kinds(option)}
        if isinstance(data, bool):
            if kinds & {"integer", "number"} and not kinds & {"boolean", "any"}:
                yield path
            return
        if not options or "any" in kinds:
            return
        if isinstance(data, dict):
            options = [_by_name(option) if "prefixItems" in option else option for option in options]
            options = _likeliest(data, [option for option in options if "object" in _kinds(option)])
            for name, item in data.items():
                if isinstance(item, bool | dict | list | tuple):
                    inner = [schema for option in options for schema in _property(option, name)]
                    yield from self._misplaced(item, inner, (*path, name))
        elif isinstance(data, list | tuple):
            options = [option for option in options if "array" in _kinds(option)]
            for index, item in enumerate(data):
                if isinstance(item, bool | dict | list | tuple):
                    yield from self._misplaced(item, [_item(option, index) for option in options], (*path, index))


def _kinds(schema: Schema) -> list[str]:
    if "type" in schema:
        return schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    if "enum" in schema:
        return [{bool: "boolean", int: "integer", float: "number"}.get(type(it), "other") for it in schema["enum"]]
    return ["any"]


def _by_name(schema: Schema) -> Schema:
    """A named tuple may be given as an object, though its schema is an array's, with the names only in titles."""
    named = {item.get("title", "").lower().replace(" ", "_"): item for item in schema["prefixItems"]}
    return {"type": "object", "properties": named}


def _likeliest(data: dict[str, Any], options: list[Schema]) -> list[Schema]:
    """The members of a union that pydantic would choose among: those that can match, with the most fields set."""

    def score(option: Schema) -> tuple[bool, int]:
        properties = option.get("properties", {})
        given = [name for name in properties if name in data]
        has_tags = all(properties[name].get("const", data[name]) == data[name] for name in given)
        return has_tags and data.keys() >= set(option.get("required", ())), len(given)

    best = max(map(score, options), default=None)
    return [option for option in options if score(option) == best or "properties" not in option]


def _property(schema: Schema, name: str) -> list[Any]:
    if name in schema.get("properties", {}):
        return [schema["properties"][name]]
    patterns = list(schema.get("patternProperties", {}).values())
    return patterns or [schema.get("additionalProperties", False)]


def _item(schema: Schema, index: int) -> Any:
    prefix = schema.get("prefixItems", ())
    return prefix[index] if index < len(prefix) else schema.get("items", not prefix)


class _EverySpelling(GenerateJsonSchema):
    """A schema that has each field under its name and under all of its aliases, since pydantic takes any of them."""

    def emit_warning(self, kind: Any, detail: str) -> None:
        pass

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def model_fields_schema(self, schema: Any) -> Schema:
        return _with_aliases(super().model_fields_schema(schema), schema["fields"])

    def typed_dict_schema(self, schema: Any) -> Schema:
        return _with_aliases(super().typed_dict_schema(schema), schema["fields"])

    def dataclass_args_schema(self, schema: Any) -> Schema:
        return _with_aliases(super().dataclass_args_schema(schema), {it["name"]: it for it in schema["fields"]})


def _with_aliases(schema: Schema, fields: dict[str, Any]) -> Schema:
    properties = schema.get("properties", {})
    by_name = dict(properties)
    for name, field in fields.items():
        alias = field.get("validation_alias")
        if alias is None or name not in by_name:
            continue
        schema["required"] = [it for it in schema.get("required", ()) if it != name]
        for first, *rest in _paths(alias):
            inner = by_name[name]
            for step in reversed(rest):
                is_key = isinstance(step, str)
                inner = {"type": "object", "properties": {step: inner}} if is_key else {"type": "array", "items": inner}
            properties[first] = {"anyOf": [properties[first], inner]} if rest and first in properties else inner
    return schema


def _paths(alias: Any) -> list[list[Any]]:
    """An alias is a name, a path, or a choice of paths."""
    if isinstance(alias, str):
        return [[alias]]
    return alias if isinstance(alias[0], list) else [alias]
