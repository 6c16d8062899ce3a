"""Questions as elicitation forms, which are flat and know only a few kinds of field.

A model's fields become the form's; anything else is the one field `value`. What no field can hold is asked
for as JSON in a string, which the gateway reads back. Credentials may not go in a form, so the form for a sign-in
has only a box to tick.
"""

import json
from collections.abc import Mapping
from typing import Any, Final

from mcp_types import ElicitResult
from pydantic import ValidationError

from durabridge.contract import PROMPT_KEYWORD, Answer, InvalidInput, Question, Schema, TaskSpec, alternatives
from durabridge.gateway import TaskView

_KEYWORDS: Final = {
    "string": ("minLength", "maxLength", "enum"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "boolean": (),
}
_FORMATS: Final = ("date", "date-time", "email", "uri")
_TICK: Final[Schema] = {"type": "boolean", "title": "I have signed in"}
SIGNED_IN: Final = "yes"


def can_hold(question: Question) -> bool:
    """Whether a form can ask this. It cannot ask a sign-in that needs more than a confirmation."""
    kinds = [option.get("type") for option in alternatives(question.schema, question.schema)]
    return not question.auth or any(kind in (None, "string", "boolean") for kind in kinds)


def elicitation(question: Question) -> dict[str, Any]:
    schema = _TICK if question.auth else question.schema
    if fields := schema.get("properties"):
        required = schema.get("required", [])
    else:
        fields, required = {"value": schema}, ["value"]
    message = question.prompt
    if question.approval and question.approval.details:
        message += "\n\n" + json.dumps(question.approval.details, indent=2, ensure_ascii=False)
    form = {
        "type": "object",
        "properties": {name: _field(field, schema) for name, field in fields.items()},
        "required": required,
    }
    return {
        "method": "elicitation/create",
        "params": {"mode": "form", "message": message, "requestedSchema": form},
    }


def missing_arguments(spec: TaskSpec, arguments: Mapping[str, Any]) -> list[Question]:
    """A form of one field for each parameter that the task wants its user asked for, if it was left out."""
    schema = spec.input_schema
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    return [
        Question(name, parameter[PROMPT_KEYWORD], {"properties": {name: parameter}, "required": [name], **definitions})
        for name, parameter in schema.get("properties", {}).items()
        if PROMPT_KEYWORD in parameter and _is_left_out(name, arguments, alternatives(parameter, schema))
    ]


def read_response(question: Question, response: Any) -> Answer:
    try:
        result = ElicitResult.model_validate(response)
    except ValidationError:
        raise InvalidInput(
            f'The response to {question.id!r} must be an elicitation result: {{"action": ..., "content": {{...}}}}.'
        ) from None
    if result.action != "accept":
        return Answer(declined=True)
    content = result.content or {}
    if question.auth:
        is_done = content.get("value")
        if not isinstance(is_done, bool):
            raise InvalidInput(f"The answer to {question.id!r} must be true or false: whether the user has signed in.")
        return Answer(SIGNED_IN) if is_done else Answer(declined=True)
    if fields := question.schema.get("properties"):
        return Answer({name: value for name, value in content.items() if name in fields})
    if "value" not in content:
        raise InvalidInput(f"The answer to {question.id!r} lacks the form's field 'value'.")
    return Answer(content["value"])


def read_responses(view: TaskView, responses: Mapping[str, Any]) -> dict[str, Answer]:
    """Responses to questions that are not open are ignored, whatever they hold."""
    answered = [it for it in view.status.questions if it.id in responses and not is_visit(it, responses[it.id])]
    return {it.id: read_response(it, responses[it.id]) for it in answered}


def is_visit(question: Question, response: Any) -> bool:
    """Whether the user has agreed to open the page of a sign-in, which answers nothing yet."""
    fields = dict(response) if isinstance(response, dict | ElicitResult) else {}
    return question.auth and fields.get("action") == "accept" and not fields.get("content")


def _is_left_out(name: str, arguments: Mapping[str, Any], options: list[Schema]) -> bool:
    """Many models write null for what they leave out."""
    takes_null = any(option.get("type", "null") == "null" for option in options)
    return name not in arguments or (arguments[name] is None and not takes_null)


def _field(schema: Schema, root: Schema) -> Schema:
    options = [option for option in alternatives(schema, root) if option.get("type") != "null"]
    plain = options[0] if len(options) == 1 else {}
    labels = {key: value for key, value in (plain | schema).items() if key in ("title", "description") and value}
    if "const" in plain:
        plain = plain | {"enum": [plain["const"]]}
    kind = plain.get("type")
    if kind in _KEYWORDS:
        field = {"type": kind, **labels, **{key: plain[key] for key in _KEYWORDS[kind] if key in plain}}
        if plain.get("format") in _FORMATS:
            field["format"] = plain["format"]
        if schema.get("default") is not None:
            field["default"] = schema["default"]
        return field
    items = alternatives(plain.get("items", {}), root)
    if kind == "array" and len(items) == 1 and items[0].get("type") == "string" and "enum" in items[0]:
        return {"type": "array", **labels, "items": {"type": "string", "enum": items[0]["enum"]}}
    shape = json.dumps(schema | ({"$defs": root["$defs"]} if "$defs" in root else {}))
    return {
        "type": "string",
        **labels,
        "description": f"{labels.get('description', '')} JSON that fits: {shape}".strip(),
    }
