"""The questions in a driver's reports: how to make them, how to tell them apart, and which schemas are safe."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Final

from jsonschema import Draft202012Validator
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from durabridge import Approval
from durabridge.contract import DECISION, ApprovalRequest, Question, Schema

_PLAIN: Final = (
    *("type", "title", "description", "default", "enum", "const", "format", "required", "writeOnly"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength", "minItems", "maxItems"),
)
_DEPTH: Final = 8
_SIZE: Final = 500


@dataclass(frozen=True, slots=True)
class TimedQuestion(Question):
    timeout: float | None = None


def question(
    id: str,
    prompt: str,
    type: Any = str,
    *,
    timeout: float | None = None,
    expires_at: float | None = None,
    auth: bool = False,
) -> Question:
    """`type` may be a JSON Schema. `timeout` counts from when it is shown, and `expires_at` is a Unix time."""
    schema = type if isinstance(type, dict) else TypeAdapter(type).json_schema()
    return TimedQuestion(id, prompt, schema, expires_at, auth=auth, timeout=timeout)


def approval(
    id: str,
    prompt: str,
    details: Mapping[str, Any] | None = None,
    *,
    approvers: Iterable[str] | None = None,
    timeout: float | None = None,
    expires_at: float | None = None,
    tool: str | None = None,
) -> Question:
    """A question that only `approvers`, or else the task's owner, can decide."""
    checked = Approval(prompt, approvers=approvers)
    request = ApprovalRequest(tool or id, dict(details or {}))
    return TimedQuestion(id, prompt, DECISION, expires_at, request, tuple(checked.approvers or ()), timeout=timeout)


def time_to_answer(question: Question, now: float) -> float | None:
    timeout = question.timeout if isinstance(question, TimedQuestion) else None
    until_expiry = None if question.expires_at is None else max(0, question.expires_at - now)
    return least(timeout, until_expiry)


def least(*limits: float | None) -> float | None:
    """The tightest of these limits, where None means no limit."""
    return min((it for it in limits if it is not None), default=None)


def gist(question: Question) -> str:
    """A digest that identifies a question. It stays the same for as long as an answer to it would mean the same."""
    return digest(question.message.parts if question.message else replace(question, expires_at=None))


def digest(value: Any) -> str:
    text = json.dumps(to_jsonable_python(value), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def gists(questions: Iterable[Question]) -> set[str]:
    return set(map(gist, questions))


def tame(root: Schema) -> Schema:
    """A copy of an untrusted schema that is safe to validate with: it has no URL, regular expression or cycle.

    The copy may accept more than the original, but never less.
    """
    budget = _SIZE

    def copy(schema: Any, depth: int) -> Schema:
        nonlocal budget
        if not isinstance(schema, dict) or depth > _DEPTH or not budget:
            return {}
        budget -= 1
        kept = {word: schema[word] for word in _PLAIN if word in schema}
        reference = str(schema.get("$ref"))
        if reference.startswith("#/$defs/"):
            return copy(root.get("$defs", {}).get(reference.removeprefix("#/$defs/")), depth + 1) | kept
        if union := schema.get("anyOf") or schema.get("oneOf"):
            kept["anyOf"] = [copy(it, depth + 1) for it in union]
        if "items" in schema and "prefixItems" not in schema:
            kept["items"] = copy(schema["items"], depth + 1)
        if "properties" in schema:
            kept["properties"] = {name: copy(it, depth + 1) for name, it in schema["properties"].items()}
        return kept

    return copy(root, 0) if Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(root) else {}
