"""Keeps a secret answer out of the history. Only the question's schema can tell, since no task has read it yet."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Final

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from durabridge.contract import Message, Schema, Task, TextPart
from durabridge.logs import MASK

MASKED_PARTS: Final = (TextPart(MASK),)


def asks_for_secret(schema: Any) -> bool:
    """Whether any part of it is `writeOnly`, which is JSON Schema's word for what must not be given back."""
    if isinstance(schema, dict):
        return schema.get("writeOnly") is True or any(map(asks_for_secret, schema.values()))
    return isinstance(schema, list) and any(map(asks_for_secret, schema))


def secret_properties(schema: Schema) -> list[str]:
    """Those with a `writeOnly` or a password anywhere in them, also behind references."""
    return [name for name, it in schema.get("properties", {}).items() if _holds_secret(it, schema, set())]


def _holds_secret(part: Any, root: Schema, followed: set[str]) -> bool:
    if not isinstance(part, dict):
        return isinstance(part, list) and any(_holds_secret(it, root, followed) for it in part)
    if part.get("writeOnly") is True or part.get("format") == "password":
        return True
    inner, reference = list(part.values()), part.get("$ref")
    if isinstance(reference, str) and reference not in followed:
        followed.add(reference)
        with suppress(Unresolvable):
            resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(root))
            inner.append(resolver.lookup(reference).contents)
    return _holds_secret(inner, root, followed)


def for_history(reply: Message | None, task: Task) -> Message | None:
    """The whole reply is masked, since only its bridge knows which part of it answers which question."""
    if reply and any(asks_for_secret(question.schema) for question in task.status.questions):
        return replace(reply, parts=MASKED_PARTS, extra=None)
    return reply
