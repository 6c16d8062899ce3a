"""Checks a caller's JSON before pydantic sees it, for two things that pydantic cannot be told to refuse.

First, pydantic takes `true` for 1 unless it is strict, and then it would refuse "5" too. Second, it cannot be stopped,
however long an input keeps it busy. So the JSON is first walked (see `gateway/checking`) with a schema that describes
all that pydantic will do, including aliases and patterns that the schema for clients leaves out. Any other problem is
left for pydantic to report.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Final

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from durabridge.contract import Schema
from durabridge.engine.values.problems import invalid
from durabridge.gateway.checking import (
    CONTAINER_STEPS,
    MAX_STEPS,
    PYTHON_PATTERN,
    QUICK_CHARACTERS,
    QUICK_STEPS,
    InputBudget,
    Rules,
    TooCostly,
    Walk,
    is_hurried,
    is_quick,
)
from durabridge.gateway.checking.misfits import MAX_IN_TEXT

_FLAGS: Final = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
_STEPS_FOR_EACH_VALUE: Final = 8


class InputCheck:
    """The check for one annotation. `flags` names the fields of a model that take a boolean."""

    def __init__(self, adapter: TypeAdapter[Any], *, is_plain: bool, flags: Sequence[str] = ()) -> None:
        self._adapter = adapter
        self._is_plain = is_plain
        self._flags = flags

    def check(self, data: Any, text: str) -> None:
        """Check `data`, which `text` holds as JSON. Raises ValidationError."""
        # A plain annotation has no patterns, aliases or recursion, so short JSON for it is never costly.
        # It needs a walk only if it may have a boolean outside the flags.
        if self._is_plain and len(text) <= QUICK_CHARACTERS:
            booleans = text.count("true") + text.count("false")
            for name in self._flags:
                booleans -= type(data.get(name)) is bool
            if not booleans:
                return
        walk = Walk(self._rules, InputBudget(_allowance(data, text)))
        try:
            walk.over(data)
        except TooCostly as error:
            if is_hurried.get():
                raise
            raise invalid([((), "too_long", str(error))]) from None
        refused = [it for it in walk.misfits if it.is_guess or walk.is_hopeless]
        if refused:
            raise invalid((it.path, "number_type", it.why) for it in refused[:MAX_IN_TEXT])

    def is_quick(self, data: Any) -> bool:
        """Whether it may be validated on the event loop."""
        return is_quick(data) if self._is_plain else is_quick(data, self._rules)

    @cached_property
    def _rules(self) -> Rules:
        try:
            schema = self._adapter.json_schema(by_alias=False, schema_generator=_EverySpelling)
        except Exception:  # a type need not have a schema, and the code that makes one may be the user's
            return Rules(True)
        return Rules(_with_named_tuples(schema))


def _allowance(data: Any, text: str) -> float:
    """Return the number of steps that the data may take, which grows with its size.

    Limiting size is the gateway's job. Data that it or an earlier release has let in is refused only if it is costly
    for its size.
    """
    if is_hurried.get():
        return QUICK_STEPS
    weight = _weight(data) if len(text) * _STEPS_FOR_EACH_VALUE > MAX_STEPS else 0
    return max(MAX_STEPS, weight * _STEPS_FOR_EACH_VALUE)


def _weight(data: Any) -> int:
    if isinstance(data, dict | list | tuple):
        return CONTAINER_STEPS + sum([_weight(it) for it in (data.values() if isinstance(data, dict) else data)])
    return 1


def _with_named_tuples(schema: Any) -> Any:
    """A named tuple may be given as an object, though its schema is an array's, with the names only in titles."""
    if isinstance(schema, list):
        return [_with_named_tuples(it) for it in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {keyword: _with_named_tuples(it) for keyword, it in schema.items()}
    items = schema.get("prefixItems")
    if isinstance(items, list) and schema.get("type") == "array":
        named = {item.get("title", "").lower().replace(" ", "_"): item for item in items}
        schema |= {"type": ["array", "object"], "properties": named}
    return schema


class _EverySpelling(GenerateJsonSchema):
    """A schema that has each field under its name and under all of its aliases, since pydantic takes any of them."""

    def emit_warning(self, kind: Any, detail: str) -> None:
        pass

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def str_schema(self, schema: Any) -> Schema:
        pattern = schema.get("pattern")
        engine = schema.get("regex_engine", self._config.regex_engine)
        if isinstance(pattern, str) and engine == "python-re":
            pattern = re.compile(pattern)
        if not isinstance(pattern, re.Pattern):
            return super().str_schema(schema)
        flags = "".join(letter for flag, letter in _FLAGS.items() if pattern.flags & flag)
        return super().str_schema(schema) | {
            PYTHON_PATTERN: f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
        }

    def chain_schema(self, schema: Any) -> Schema:
        """Include the patterns that follow a validator. Pydantic describes only the first step of a chain."""
        first, *later = map(self.generate_inner, schema["steps"])
        patterns = [step[PYTHON_PATTERN] for step in later if PYTHON_PATTERN in step]
        return first | {"allOf": [{PYTHON_PATTERN: it} for it in patterns]} if patterns else first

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
