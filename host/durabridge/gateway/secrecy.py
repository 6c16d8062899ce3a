"""Keeps a secret answer out of the history. Only the question's schema can tell, since no task has read it yet."""

from dataclasses import replace
from typing import Any, Final

from durabridge.contract import Message, Task, TextPart
from durabridge.logs import MASK

MASKED_PARTS: Final = (TextPart(MASK),)


def asks_for_secret(schema: Any) -> bool:
    """Whether any part of it is `writeOnly`, which is JSON Schema's word for what must not be given back."""
    if isinstance(schema, dict):
        return schema.get("writeOnly") is True or any(map(asks_for_secret, schema.values()))
    return isinstance(schema, list) and any(map(asks_for_secret, schema))


def for_history(reply: Message | None, task: Task) -> Message | None:
    """The whole reply is masked, since only its bridge knows which part of it answers which question."""
    if reply and any(asks_for_secret(question.schema) for question in task.status.questions):
        return replace(reply, parts=MASKED_PARTS, extra=None)
    return reply
