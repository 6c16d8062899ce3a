"""Tasks as tools: how they are listed, and how a call becomes a task."""

import json
from typing import Any, Final

from mcp_types import CallToolRequestParams

from durabridge.contract import FILE_FORMAT, PROMPT_KEYWORD, Admission, InvalidInput, Question, Schema, TaskSpec
from durabridge.gateway import TaskView, fit
from durabridge_mcp import elicit, forms
from durabridge_mcp.call import Call
from durabridge_mcp.results import STAND_IN
from durabridge_mcp.wire import IDEMPOTENCY_META

KEY_ARGUMENT: Final = "idempotency_key"
KEY_SCHEMA: Final = {
    "type": "string",
    "description": "Optional. Any unique text. A retry with the same key gives the same job, and starts no other.",
}


class InputFirst(Exception):
    """The client must ask its user, and call again."""

    def __init__(self, questions: list[Question]) -> None:
        self.result = {"resultType": "input_required", "inputRequests": forms.input_requests(questions)}


def describe(call: Call, spec: TaskSpec) -> dict[str, Any]:
    schema, hints = spec.input_schema, spec.hints
    parameters = schema.get("properties", {})
    schema = schema | {"properties": parameters | {KEY_ARGUMENT: parameters.get(KEY_ARGUMENT, KEY_SCHEMA)}}
    if "required" in schema and elicit.is_possible(call):
        schema["required"] = [name for name in schema["required"] if PROMPT_KEYWORD not in parameters[name]]
    annotations = {
        "readOnlyHint": hints.read_only,
        "destructiveHint": hints.destructive,
        "idempotentHint": hints.idempotent,
        "openWorldHint": hints.open_world,
    }
    tool = {
        "name": spec.name,
        "title": hints.title,
        "description": _description(call, spec),
        "inputSchema": schema,
        "outputSchema": _output_schema(spec.output_schema, call.is_modern),
        "annotations": {name: hint for name, hint in annotations.items() if hint is not None},
    }
    return {name: value for name, value in tool.items() if value}


async def start(call: Call, spec: TaskSpec, params: CallToolRequestParams) -> TaskView:
    arguments = dict(params.arguments or {})
    key = (params.meta or {}).get(IDEMPOTENCY_META)
    if KEY_ARGUMENT not in spec.input_schema.get("properties", {}):
        key = arguments.pop(KEY_ARGUMENT, None) or key
    if not isinstance(key, str | None):
        raise InvalidInput(f"{KEY_ARGUMENT} must be text.")
    if (questions := forms.missing_arguments(spec, arguments)) and elicit.is_possible(call):
        arguments |= await _ask_first(call, questions, params)
    return await call.gateway.start(
        call.identity, Admission(spec.name, arguments, idempotency_key=key or None), content=False
    )


def _description(call: Call, spec: TaskSpec) -> str:
    """MCP has no uploads, so a tool that takes a file says how to send one."""
    if not (call.url_of("Control") and f'"format": "{FILE_FORMAT}"' in json.dumps(spec.input_schema)):
        return spec.description
    how = f"To upload a file, POST its bytes to {call.url_of('Control')}/files?name=NAME. The response has its id."
    return f"{spec.description}\n\n{how}".strip()


async def _ask_first(call: Call, questions: list[Question], params: CallToolRequestParams) -> dict[str, Any]:
    if call.is_modern:
        responses = params.input_responses or {}
        if any(question.id not in responses for question in questions):
            raise InputFirst(questions)
        answers = [forms.read_response(question, responses[question.id]) for question in questions]
    else:
        answers = [await elicit.ask(call, question) for question in questions]
    if any(answer.declined for answer in answers):
        raise InvalidInput("The user declined to give what the tool needs, so nothing was started.")
    return {it.id: fit(it, answer.value)[it.id] for it, answer in zip(questions, answers, strict=True)}


def _output_schema(schema: Schema, is_modern: bool) -> Schema | None:
    """The task's own, or the stand-in for a result that is not ready or is too large to send."""
    kind = schema.get("type")
    if not (kind == "object" or (is_modern and kind in ("array", "integer", "number", "boolean"))):
        return None
    own = {keyword: value for keyword, value in schema.items() if keyword != "$defs"}
    widened = {"anyOf": [own, STAND_IN], **({"$defs": schema["$defs"]} if "$defs" in schema else {})}
    return {"type": "object", **widened} if kind == "object" else widened
