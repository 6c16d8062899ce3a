"""Converts between MCP's types and those of the host's contract."""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import quote

import httpx2
import mcp
import mcp_types as types

from durabridge.contract import FilePart, Part, TaskSpec, TextPart
from durabridge.drivers.terminal import Offer
from durabridge_mcp import additions


def read_offer(client: mcp.Client, tools: Sequence[types.Tool]) -> Offer:
    """The tools as an offer, without the arguments and helper tools that a durabridge server adds for models."""
    durable = {it.name for it in tools if is_durable(it)}
    tasks = []
    features: set[Literal["file", "conversation"]] = set()
    for tool in tools:
        schema = tool.input_schema
        if tool.name in durable:
            added = added_arguments(tool)
            schema = schema | {"properties": {k: v for k, v in schema["properties"].items() if k not in added}}
            if additions.FILES_ARGUMENT in added:
                features.add("file")
            if additions.CONVERSATION_ARGUMENT in added:
                features.add("conversation")
        elif durable and tool.name in additions.HELPER_TOOLS:
            continue
        tasks.append(TaskSpec(tool.name, tool.description or "", schema, tool.output_schema or {}))
    name = client.server_info.name if client.server_info else ""
    return Offer(name, client.instructions or "", tuple(tasks), True, frozenset(durable), frozenset(features))


def is_durable(tool: types.Tool) -> bool:
    """A durabridge task is known by its key argument."""
    return additions.KEY_ARGUMENT in added_arguments(tool)


def added_arguments(tool: types.Tool) -> set[str]:
    """The arguments that a durabridge server has added to the task's own."""
    ours = {
        additions.KEY_ARGUMENT: additions.KEY_SCHEMA,
        additions.CONVERSATION_ARGUMENT: additions.CONVERSATION_SCHEMA,
        additions.FILES_ARGUMENT: additions.FILES_SCHEMA,
    }
    return {name for name, schema in ours.items() if tool.input_schema.get("properties", {}).get(name) == schema}


def conversation_in(result: types.Result) -> str:
    id = (result.meta or {}).get(additions.CONVERSATION_META)
    return id if isinstance(id, str) else ""


def without_advice(result: types.CallToolResult) -> types.CallToolResult:
    """Removes the text block that tells a model the conversation's id, which is not part of the reply."""
    advice = additions.conversation_advice(conversation_in(result))
    content = [it for it in result.content if not (isinstance(it, types.TextContent) and it.text == advice)]
    return result.model_copy(update={"content": content})


def read_block(block: types.ContentBlock) -> Part:
    match block:
        case types.TextContent():
            return TextPart(block.text)
        case types.ResourceLink():
            return FilePart(block.name, block.mime_type or "", block.size or 0, url=block.uri)
        case types.EmbeddedResource(resource=resource):
            steps = httpx2.URL(resource.uri).path.split("/")
            name = steps[-2] if additions.is_link(resource.uri) else steps[-1]
            return FilePart.of(name, resource.mime_type or "", bytes_of(resource))
    return FilePart.of(block.type, block.mime_type, base64.b64decode(block.data))


def bytes_of(resource: types.TextResourceContents | types.BlobResourceContents) -> bytes:
    if isinstance(resource, types.TextResourceContents):
        return resource.text.encode()
    return base64.b64decode(resource.blob)


def said(result: types.CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, types.TextContent))


def is_json_of(text: str, data: Any) -> bool:
    with suppress(ValueError, RecursionError):
        return bool(json.loads(text) == data)
    return False


def progress_text(progress: float, total: float | None, message: str | None) -> str:
    if total:
        return f"{progress:g}/{total:g} {message or ''}".strip()
    return message.strip() if message else f"{progress:g}"


def write_file(file: FilePart) -> dict[str, Any]:
    """The file as an embedded resource, which has room for its name, unlike an image block."""
    blob = base64.b64encode(file.data or b"").decode()
    resource = {"uri": f"file:///{quote(file.filename, safe='')}", "mimeType": file.media_type, "blob": blob}
    return {"type": "resource", "resource": resource}
