"""Tasks as tools: how they are listed."""

import json
import re
from collections.abc import Iterable
from typing import Any

from durabridge.contract import FILE_FORMAT, PROMPT_KEYWORD, Schema, TaskSpec
from durabridge.logs import logger
from durabridge_mcp import additions
from durabridge_mcp.server.call import Call
from durabridge_mcp.server.calls import elicit
from durabridge_mcp.server.catalogue import messages
from durabridge_mcp.server.catalogue.helpers import HELPERS
from durabridge_mcp.server.catalogue.schemas import for_hosts


async def listing(call: Call) -> list[dict[str, Any]]:
    """What this caller may see."""
    specs = call.gateway.catalogue(call.identity)
    tools = [_tool(call, spec, _input_schema(call, spec)) for spec in specs]
    # A quick tool that turns out slow is waited for with the helpers too.
    if not call.has_extension or any(spec.background is False for spec in specs):
        taken = {spec.name for spec in specs}
        tools += [_tool(call, it.spec, it.spec.input_schema) for name, it in HELPERS.items() if name not in taken]
    return tools


def warn_of_names(specs: Iterable[TaskSpec]) -> None:
    for spec in specs:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", spec.name):
            logger.warning(
                "Many MCP hosts reject the tool name %r. They take at most 64 letters, digits, '_' and '-'.", spec.name
            )


def _tool(call: Call, spec: TaskSpec, input_schema: Schema) -> dict[str, Any]:
    hints = spec.hints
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
        "inputSchema": input_schema,
        "outputSchema": _output_schema(for_hosts(spec.output_schema), call.is_modern),
        "annotations": {name: hint for name, hint in annotations.items() if hint is not None},
    }
    return {name: value for name, value in tool.items() if value}


def _description(call: Call, spec: TaskSpec) -> str:
    """MCP has no uploads, so a tool that takes a file says how to send one."""
    if not (call.url_of("Control") and f'"format": "{FILE_FORMAT}"' in json.dumps(spec.input_schema)):
        return spec.description
    how = f"To upload a file, POST its bytes to {call.url_of('Control')}/files?name=NAME. The response has its id."
    return f"{spec.description}\n\n{how}".strip()


def _input_schema(call: Call, spec: TaskSpec) -> Schema:
    schema = for_hosts(spec.input_schema)
    parameters = schema.get("properties", {})
    schema["properties"] = parameters | {
        additions.KEY_ARGUMENT: parameters.get(additions.KEY_ARGUMENT, additions.KEY_SCHEMA)
    }
    if spec.conversational:
        schema["properties"][additions.CONVERSATION_ARGUMENT] = additions.CONVERSATION_SCHEMA
    if messages.takes_files(spec):
        schema["properties"][additions.FILES_ARGUMENT] = additions.FILES_SCHEMA
    if "required" in schema and elicit.shows_forms(call):
        schema["required"] = [name for name in schema["required"] if PROMPT_KEYWORD not in parameters.get(name, {})]
    return schema


def _output_schema(schema: Schema, is_modern: bool) -> Schema | None:
    """The task's own, or the stand-in for a result that is not ready or is too large to send."""
    kind = schema.get("type")
    if not (kind == "object" or (is_modern and kind in ("array", "integer", "number", "boolean"))):
        return None
    own = {keyword: value for keyword, value in schema.items() if keyword != "$defs"}
    widened = {"anyOf": [own, additions.STAND_IN], **({"$defs": schema["$defs"]} if "$defs" in schema else {})}
    return {"type": "object", **widened} if kind == "object" else widened
