"""A JSON Schema, compiled into objects that the walk can follow quickly.

A `Place` is where a value stands, such as a field or a list's item. It has one `SchemaRule` for each member of its
union, with references resolved. Both are built on first use, so a schema may be recursive.

The walk itself checks the keywords in `_DIRECT`. For those in `_LOGIC`, such as `not` and `if`, it only charges the
budget and sets `needs_verdict`. The jsonschema-rs library then gives the verdict, in `Rules.misfits_in`.
"""

import json
import marshal
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, Final, cast

from jsonschema_rs import Draft202012Validator, ValidationError

from durabridge.contract import Schema
from durabridge.contract.schemas import referenced
from durabridge.gateway.checking.bounds import BOUNDS
from durabridge.gateway.checking.budget import InputBudget
from durabridge.gateway.checking.decimals import DECIMAL_KEYWORD
from durabridge.gateway.checking.misfits import DATE_FORMS, MAX_AS_DATA, Misfit, Path, one_of
from durabridge.gateway.checking.patterns import ALLOWANCES, PYTHON_PATTERN, Pattern, backtracking, pattern_for
from durabridge.gateway.checking.sets import identity

KINDS: Final[dict[type, str]] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    tuple: "array",
    dict: "object",
}

_LOGIC: Final = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies", "contains"}
    | {"unevaluatedItems", "unevaluatedProperties", "dependentRequired", "$ref", "$dynamicRef"}
)
_DIRECT: Final = {
    *BOUNDS,
    *("type", "enum", "const", "pattern", "uniqueItems", "items", "prefixItems"),
    *("properties", "required", "additionalProperties", "patternProperties", "propertyNames"),
}


class Rules:
    """The compiled form of a whole schema. A reference to another document is never fetched."""

    def __init__(self, schema: Schema | bool) -> None:
        self.schema: Any = schema
        self._places: dict[int, Place] = {}
        self.root = self.place(schema)

    def place(self, schema: Any) -> "Place":
        if id(schema) not in self._places:
            self._places[id(schema)] = Place(schema, self)
        return self._places[id(schema)]

    def misfits_in(self, value: Any, *, explain: bool) -> list[Misfit]:
        """Ask the library for its verdict. Explaining a failure may take long, so do that only for a small value."""
        if self._whole.is_valid(value):
            return []
        errors = self._whole.iter_errors(value) if explain else ()
        misfits = list(islice((it for error in errors for it in _misfits(error)), MAX_AS_DATA))
        return misfits or [Misfit((), "Input should satisfy the conditions in its schema")]

    @cached_property
    def _whole(self) -> Draft202012Validator:
        keywords: Any = {"uniqueItems": _UniqueItems, "pattern": _Matching}
        options = backtracking(ALLOWANCES[-1])
        return Draft202012Validator(self.schema, keywords=keywords, pattern_options=options, offline=True)


class Place:
    def __init__(self, schema: Any, rules: Rules) -> None:
        self._schema = schema
        self._rules = rules

    @cached_property
    def options(self) -> list["SchemaRule"]:
        try:
            return list(self._open(self._schema, None, ()))
        except (ValueError, TypeError, AttributeError):  # it is malformed, and the library's verdict will say how
            return [SchemaRule({"allOf": []}, self._rules, None)]

    @cached_property
    def by_kind(self) -> dict[str, list["SchemaRule"]]:
        return {kind: [it for it in self.options if kind in it.kinds] for kind in KINDS.values()}

    @cached_property
    def takes_text(self) -> bool:
        return any(it.choices is None and it.date_form is None for it in self.by_kind["string"])

    @cached_property
    def takes_decimal(self) -> bool:
        return {it.format for it in self.by_kind["string"]} == {"decimal"}

    @cached_property
    def wanted(self) -> str:
        kinds = dict.fromkeys(rule.wanted for rule in self.options if rule.format != "decimal")
        return "Input should be " + " or ".join(kinds) if kinds else "Extra inputs are not permitted"

    def _open(self, schema: Any, tag: str | None, passed: tuple[str, ...]) -> Iterator["SchemaRule"]:
        if not isinstance(schema, dict):
            if schema is not False:
                yield SchemaRule({}, self._rules, None)
            return
        keywords = schema.keys() & (_LOGIC | _DIRECT)
        target = referenced(schema["$ref"], self._rules.schema) if "$ref" in schema else None
        if keywords == {"$ref"} and target is not None:
            if schema["$ref"] not in passed:
                yield from self._open(target, tag, (*passed, schema["$ref"]))
        elif keywords == {"allOf"} and len(schema["allOf"]) == 1:
            yield from self._open(schema["allOf"][0], tag, passed)
        elif keywords in ({"anyOf"}, {"oneOf"}):
            [union] = keywords
            tag = schema.get("discriminator", {}).get("propertyName", tag)
            for member in schema[union]:
                for rule in self._open(member, tag, passed):
                    if union == "oneOf" and not rule.tags:  # only the library checks that just one member fits
                        rule.needs_verdict = True
                    yield rule
        else:
            yield SchemaRule(schema, self._rules, tag)


class SchemaRule:
    """A schema that is neither a union nor a reference. `tag` is the field by which its union tells members apart."""

    def __init__(self, schema: Schema, rules: Rules, tag: str | None) -> None:
        self.tag = tag
        self.choices: list[Any] | None = [schema["const"]] if "const" in schema else schema.get("enum")
        self.identities = {identity(it) for it in self.choices or ()}
        self.types = _types(schema, self.choices)
        self.kinds = {*self.types, "integer"} if "number" in self.types else set(self.types)
        self.format = "decimal" if schema.get(DECIMAL_KEYWORD) else schema.get("format")
        self.date_form = DATE_FORMS.get(self.format or "") if self.types == ["string"] else None
        self.pattern = pattern_for(schema["pattern"]) if "pattern" in schema else None
        self.python_pattern = _python_pattern(schema)
        self.is_set = schema.get("uniqueItems") is True
        self.first_items = [rules.place(it) for it in schema.get("prefixItems", ())]
        self.items = rules.place(schema.get("items", True))
        self.fields = {name: rules.place(it) for name, it in schema.get("properties", {}).items()}
        self.required = dict.fromkeys(schema.get("required", ()))
        self.patterned = [
            (pattern_for(key), rules.place(it)) for key, it in schema.get("patternProperties", {}).items()
        ]
        self.others = rules.place(schema.get("additionalProperties", True))
        self.names = rules.place(_as_text(schema["propertyNames"])) if "propertyNames" in schema else None
        self.conditions = [rules.place(it) for it in _conditions(schema, rules.schema)]
        self.needs_verdict = not _LOGIC.isdisjoint(schema)
        self.bounds = [(bound, _number(schema[keyword])) for keyword, bound in BOUNDS.items() if keyword in schema]
        self.content = rules.place(schema["contentSchema"]) if "contentSchema" in schema else None

    @cached_property
    def tags(self) -> list[Any]:
        place = self.fields.get(self.tag or "")
        return [choice for rule in place.options for choice in rule.choices or ()] if place else []

    @property
    def wanted(self) -> str:
        if self.choices is not None:
            return one_of(self.choices)
        return self.date_form or " or ".join("null" if it == "null" else f"a valid {it}" for it in self.types)


def rules_for(schema: Schema) -> Rules:
    """Compile a schema. Equal schemas share their rules, since a question's is read anew for each answer."""
    try:
        return _rules_for_bytes(marshal.dumps(schema, 2))  # several times quicker than JSON
    except ValueError:  # it holds more than built-in data, such as a member of a StrEnum
        return rules_for(json.loads(json.dumps(schema)))


@lru_cache(maxsize=512)
def _rules_for_bytes(schema: bytes) -> Rules:
    return Rules(marshal.loads(schema))


def _as_text(names: Any) -> Any:
    """Add the type to a `propertyNames` schema. Pydantic omits it for keys that are dates, since keys are text."""
    return {"type": "string"} | names if isinstance(names, dict) and "format" in names else names


def _types(schema: Schema, choices: list[Any] | None) -> list[str]:
    if "type" in schema:
        return schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    kinds = KINDS.values() if choices is None else [KINDS.get(type(it), "string") for it in choices]
    return list(dict.fromkeys(kinds))


def _number(limit: Any) -> float:
    if type(limit) not in (int, float):
        raise TypeError("A bound is a number.")
    return cast(float, limit)


def _python_pattern(schema: Schema) -> Pattern | None:
    with suppress(KeyError, ValueError):  # a few of Python's constructs have no equivalent in Rust
        return pattern_for(schema[PYTHON_PATTERN], as_python=True)
    return None


def _conditions(schema: Schema, root: Schema) -> Iterator[Any]:
    """Yield the other schemas that a validator may check the same value against."""
    for keyword in schema.keys() & _LOGIC:
        inner = schema[keyword]
        if keyword in ("allOf", "anyOf", "oneOf"):
            yield from inner
        elif keyword in ("dependentSchemas", "dependencies"):
            yield from inner.values()
        elif keyword in ("contains", "unevaluatedItems"):
            yield {"items": inner}
        elif keyword == "unevaluatedProperties":
            yield {"additionalProperties": inner}
        elif keyword in ("$ref", "$dynamicRef"):
            yield referenced(inner, root)
        elif keyword != "dependentRequired":
            yield inner


def _misfits(error: ValidationError) -> Iterator[Misfit]:
    path = tuple(error.instance_path)
    keyword = error.schema_path[-1] if error.schema_path else "false"
    # In a union, such as one with null, only the members of the value's own type can say what is wrong with it.
    members = getattr(error.kind, "context", ())
    meant = [it for it in members if not any(_is_other_type(inner, path) for inner in it)]
    if len(meant) == 1 and meant[0]:
        for inner in meant[0]:
            yield from _misfits(inner)
    elif error.kind.name == "required":
        yield Misfit((*path, error.kind.value), "Field required")
    elif keyword in BOUNDS and hasattr(error.kind, "limit"):
        yield Misfit(path, "Input should " + BOUNDS[str(keyword)].wanted.format(error.kind.limit))
    else:
        yield Misfit(path, f"Input should satisfy the schema's {keyword!r}")


def _is_other_type(error: ValidationError, path: Path) -> bool:
    return error.kind.name == "type" and tuple(error.instance_path) == path


class _UniqueItems:
    """Replaces the library's `uniqueItems`, which takes quadratic time on large integers."""

    def __init__(self, _schema: Schema, is_wanted: bool, _path: object) -> None:
        self._is_wanted = is_wanted

    def validate(self, value: Any) -> None:
        if self._is_wanted and isinstance(value, list) and len({identity(it) for it in value}) < len(value):
            raise ValueError("An item is repeated")


class _Matching:
    """Replaces the library's `pattern`, so that a pattern means the same here as in the walk."""

    def __init__(self, _schema: Schema, source: str, _path: object) -> None:
        self._pattern = pattern_for(source)

    def validate(self, value: Any) -> None:
        if isinstance(value, str) and not self._pattern.matches(value, InputBudget()):
            raise ValueError("It does not match")
