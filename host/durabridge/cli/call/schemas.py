"""Reads JSON Schemas for people. They come from any server, so none is trusted to be well made."""

import json
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry

from durabridge.contract import FILE_FORMAT, Schema, alternatives


def options(schema: Schema | bool, root: Schema) -> list[Schema]:
    """The alternatives, each with one type at most, and without null."""
    try:
        found = alternatives(schema, root)
    except RecursionError:  # a reference to itself says nothing
        return [{}]
    split = [it | {"type": kind} for it in found if isinstance(it.get("type"), list) for kind in it["type"]]
    return [it for it in (*found, *split) if it.get("type") != "null" and not isinstance(it.get("type"), list)]


def fields(schema: Schema) -> dict[str, Schema]:
    """The properties, with the required ones first. A2A loses the order of properties, but keeps that of `required`."""
    properties = {name: it if isinstance(it, dict) else {} for name, it in schema.get("properties", {}).items()}
    return {name: properties[name] for name in schema.get("required", ()) if name in properties} | properties


def choices(schema: Schema, root: Schema) -> list[tuple[Any, str]]:
    """Each allowed value with its title, or nothing if other values are allowed too."""
    found: list[tuple[Any, str]] = []
    for option in options(schema, root):
        if "const" in option:
            found.append((option["const"], option.get("title", "") if "oneOf" in schema or "anyOf" in schema else ""))
        elif "enum" in option:
            found += zip(option["enum"], option.get("enumNames") or [""] * len(option["enum"]), strict=False)
        else:
            return []
    return found


def is_file(schema: Schema, root: Schema) -> bool:
    inner = [item for it in options(schema, root) for item in (it, *options(_items(it), root))]
    return any(it.get("format") == FILE_FORMAT for it in inner)


def takes_text(schema: Schema, root: Schema) -> bool:
    return any(it.get("type", "string") == "string" for it in options(schema, root))


def kind(schema: Schema, root: Schema, depth: int = 2) -> str:
    """Such as `integer`, `small | large` or `list of string`."""
    if listed := choices(schema, root):
        return " | ".join(spell(value) for value, _ in listed)
    words = []
    for option in options(schema, root):
        if option.get("format") == FILE_FORMAT:
            words.append("file")
        elif option.get("type") == "array" and depth:
            words.append(f"list of {kind(_items(option), root, depth - 1)}")
        elif option.get("properties") and depth:
            inner = (f"{name}: {kind(it, root, depth - 1)}" for name, it in fields(option).items())
            words.append(f"{{{', '.join(inner)}}}")
        else:
            words.append(str(option.get("type", "anything")))
    return " or ".join(dict.fromkeys(words)) or "null"


def spell(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def misfit(value: Any, schema: Schema, root: Schema) -> str | None:
    """Why the value does not fit, if it does not."""
    try:
        # The empty registry stops a server from making us fetch a URL by naming it in a $ref.
        error = best_match(Draft202012Validator(root, registry=Registry()).evolve(schema=schema).iter_errors(value))
    except Exception:  # the schema is broken, so leave the check to the server
        return None
    return None if error is None else "".join(f"{step}: " for step in error.path) + str(error.message)[:300]


def _items(schema: Schema) -> Schema:
    items = schema.get("items")
    return items if isinstance(items, dict) else {}
