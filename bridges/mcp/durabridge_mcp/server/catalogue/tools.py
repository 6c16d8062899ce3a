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
    """The tools that this caller may see."""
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
        "outputSchema": _output_schema(call, spec),
        "annotations": {name: hint for name, hint in annotations.items() if hint is not None},
    }
    return {name: value for name, value in tool.items() if value}


def _description(call: Call, spec: TaskSpec) -> str:
    """MCP has no uploads, so a tool that takes a file says how to send one."""
    control = call.url_of("Control")
    if not (control and f'"format": "{FILE_FORMAT}"' in json.dumps(spec.input_schema)):
        return spec.description
    how = f"To upload a file, POST its bytes to {control}/files?name=NAME. The response has its id."
    return f"{spec.description}\n\n{how}".strip()


def _input_schema(call: Call, spec: TaskSpec) -> Schema:
    schema = for_hosts(spec.input_schema)
    parameters = schema.setdefault("properties", {})
    parameters.setdefault(additions.KEY_ARGUMENT, additions.KEY_SCHEMA)
    if spec.conversational:
        parameters[additions.CONVERSATION_ARGUMENT] = additions.CONVERSATION_SCHEMA
    if messages.takes_files(spec):
        parameters[additions.FILES_ARGUMENT] = additions.FILES_SCHEMA
    if "required" in schema and elicit.shows_forms(call):
        schema["required"] = [name for name in schema["required"] if PROMPT_KEYWORD not in parameters.get(name, {})]
    return schema


def _output_schema(call: Call, spec: TaskSpec) -> Schema | None:
    """Allows the task's own result, or the stand-in for one that is not ready or is too large to send."""
    schema = for_hosts(spec.output_schema)
    kind = schema.get("type")
    if not (kind == "object" or (call.is_modern and kind in ("array", "integer", "number", "boolean"))):
        return None
    widened: Schema = {"anyOf": [schema, additions.STAND_IN]}
    if "$defs" in schema:  # references look for them at the root
        widened["$defs"] = schema.pop("$defs")
    return {"type": "object", **widened} if kind == "object" else widened
