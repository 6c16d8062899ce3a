"""JSON Schemas in the form that strict hosts accept. Each rewrite leaves the set of valid values as it was.

Hosts hand a tool's schema to a model's API. Some of those follow no `$ref`, and some refuse the whole list of tools
for one array that lacks `items`.
"""

from collections.abc import Callable, Iterator
from typing import Any, Final

from durabridge.contract import Schema

_DEFINITIONS: Final = "#/$defs/"
_HOLD_ONE: Final = {
    "items", "contains", "additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties",
    "not", "if", "then", "else", "contentSchema",
}  # fmt: skip
_HOLD_A_LIST: Final = {"allOf", "anyOf", "oneOf", "prefixItems"}
_HOLD_BY_NAME: Final = {"properties", "patternProperties", "dependentSchemas"}
_ANNOTATIONS: Final = {"title", "description", "default", "examples", "deprecated"}


def for_hosts(schema: Schema) -> Schema:
    """A copy with every definition written out where it is used, except those that are recursive."""
    definitions = schema.get("$defs", {})
    recursive = {name for name, it in definitions.items() if name in _reachable(it, definitions)}

    def rewrite(node: Schema, *, is_root: bool = False) -> Schema:
        name = node.get("$ref", "").removeprefix(_DEFINITIONS)
        if isinstance(definitions.get(name), dict) and (is_root or name not in recursive):
            return rewrite(_merge(definitions[name], _without(node, "$ref")))
        node = _map_subschemas(node, rewrite)
        if "discriminator" in node:  # its mapping names definitions that are gone
            node = _without(node, "discriminator")
        return _with_items(node)

    root = rewrite(_without(schema, "$defs"), is_root=True)
    rewritten = {name: _apply(rewrite, it) for name, it in definitions.items()}
    if needed := _reachable(root, rewritten):
        root["$defs"] = {name: it for name, it in rewritten.items() if name in needed}
    return root


def _merge(definition: Schema, siblings: Schema) -> Schema:
    clashes = {keyword for keyword in siblings.keys() & definition.keys() if siblings[keyword] != definition[keyword]}
    if clashes <= _ANNOTATIONS:
        return definition | siblings
    return siblings | {"allOf": [definition, *siblings.get("allOf", ())]}


def _with_items(node: Schema) -> Schema:
    kind = node.get("type")
    is_array = kind == "array" or (isinstance(kind, list) and "array" in kind)
    if not is_array or isinstance(node.get("items"), dict | list):
        return node
    places = node.get("prefixItems", [])
    if node.get("items") is False:
        node = node | {"maxItems": min(len(places), node.get("maxItems", len(places)))}
    if not places or node.get("maxItems", len(places) + 1) > len(places):
        return node | {"items": {}}
    # No item comes after the places of a tuple, so this only informs a host that knows no `prefixItems`.
    kinds = [place for index, place in enumerate(places) if place not in places[:index]]
    return node | {"items": kinds[0] if len(kinds) == 1 else {"anyOf": kinds}}


def _reachable(node: Any, definitions: Schema) -> set[str]:
    """The names of the definitions that a node refers to, directly or through others."""
    found: set[str] = set()
    unread = [node]
    while unread:
        names = set(_references(unread.pop())) & definitions.keys()
        unread += [definitions[name] for name in names - found]
        found |= names
    return found


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, list):
        for item in node:
            yield from _references(item)
    elif isinstance(node, dict):
        reference = node.get("$ref")
        if isinstance(reference, str):
            yield reference.removeprefix(_DEFINITIONS).partition("/")[0]
        yield from _references(list(node.values()))


def _map_subschemas(node: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A default or an example may look like a schema, and is left alone."""
    changed = dict(node)
    for keyword, value in node.items():
        if keyword in _HOLD_ONE:
            changed[keyword] = _apply(change, value)
        elif keyword in _HOLD_A_LIST:
            changed[keyword] = [_apply(change, it) for it in value]
        elif keyword in _HOLD_BY_NAME:
            changed[keyword] = {name: _apply(change, it) for name, it in value.items()}
    return changed


def _apply(change: Callable[[Schema], Schema], node: Any) -> Any:
    """`true` and `false` are schemas too."""
    return change(node) if isinstance(node, dict) else node


def _without(node: Schema, keyword: str) -> Schema:
    return {name: value for name, value in node.items() if name != keyword}
