"""Views, written as MCP tasks and tool results. Files and large results are links that only the owner can read."""

import io
import json
import time
from datetime import UTC, datetime
from typing import Any, Final
from urllib.parse import quote

from mcp_types import INTERNAL_ERROR

from durabridge.contract import REPLY, DataPart, FilePart, Part, State, TextPart
from durabridge.gateway import TaskView, usage_texts
from durabridge.gateway.checking import in_background, is_quick
from durabridge_mcp.additions import STAND_IN_KEY
from durabridge_mcp.server.call import Call
from durabridge_mcp.server.calls.elicit import requests_for
from durabridge_mcp.server.catalogue import conversations
from durabridge_mcp.wire import TaskStatus

INLINE_BYTES: Final = 256 * 1024
"""The Python client takes no event over 1 MiB, and a result may hold its data twice, with escapes."""

PREVIEW_CHARACTERS: Final = 2000

_STATUSES: Final[dict[State, TaskStatus]] = {
    State.QUEUED: "working",
    State.RUNNING: "working",
    State.SLEEPING: "working",
    State.BLOCKED: "working",
    State.INPUT_REQUIRED: "input_required",
    State.COMPLETED: "completed",
    State.FAILED: "completed",  # a tool's own error is a result, with isError
    State.REJECTED: "completed",
    State.CANCELED: "cancelled",
}


def summary(call: Call, view: TaskView) -> dict[str, Any]:
    """It is a dict, because the SDK would drop a model's `ttlMs: null` from a `tools/call` result."""
    status = view.status
    retention = call.gateway.settings.retention_seconds
    ttl_ms = None
    if retention and status.state.is_terminal:
        ttl_ms = round((view.updated_at - view.created_at + retention) * 1000)
    # A task that has been quiet for long is not about to change, so it can be asked about less often.
    quiet_ms = (time.time() - view.updated_at) * 1000
    return {
        "taskId": view.key,
        "status": "failed" if status.internal else _STATUSES[status.state],
        **({"statusMessage": status.text} if status.text else {}),
        "createdAt": timestamp(view.created_at),
        "lastUpdatedAt": timestamp(view.updated_at),
        "ttlMs": ttl_ms,
        "pollIntervalMs": round(min(max(250, quiet_ms / 10), 5000)),
    }


async def detail(call: Call, view: TaskView) -> dict[str, Any]:
    task, status = summary(call, view), view.status
    if status.internal:
        task["error"] = {"code": INTERNAL_ERROR, "message": status.text}
    elif status.state == State.INPUT_REQUIRED:
        task["inputRequests"] = requests_for(call, status.questions, view.key)
    elif task["status"] == "completed":
        task["result"] = await tool_result(call, view)
    return task


async def tool_result(call: Call, view: TaskView) -> dict[str, Any]:
    """The result of a task that has ended."""
    if view.status.state == State.COMPLETED:
        result = await _completed(call, view)
    else:
        result = text_result(call, view.status.text or f"The task was {view.status.state}.", is_error=True)
    if view.usage:
        result["_meta"] = {"durabridge/usage": usage_texts(view.usage)}
    return conversations.with_id(result, view)


async def _completed(call: Call, view: TaskView) -> dict[str, Any]:
    """The reply comes first, and then the other artifacts. Parts are inline while there is room, and then links."""
    blocks: list[dict[str, Any]] = []
    structured = {}
    room = INLINE_BYTES
    for artifact in sorted(view.content.artifacts, key=lambda artifact: artifact.name != REPLY):
        for index, part in enumerate(artifact.parts):
            uri = f"durabridge://tasks/{view.key}/{quote(artifact.name, safe='')}/{index}"
            link = {"type": "resource_link", "uri": uri, "name": artifact.name, "mimeType": media_type_of(part)}
            if isinstance(part, FilePart):
                blocks.append(link | ({"uri": part.url} if part.url else {"size": part.size}))
                continue
            text = await _beginning(part)
            size = len(json.dumps(text))
            fits = size <= room
            if not fits:
                if room > 0:
                    rest = f"This is only the beginning. Read the resource {uri} for all of it."
                    blocks.append(_text_block(f"{text[:PREVIEW_CHARACTERS]}\n\n{rest}"))
                blocks.append(link)
            elif isinstance(part, TextPart) or artifact.name == REPLY:
                blocks.append(_text_block(text))
            else:
                resource = {"uri": uri, "mimeType": "application/json", "text": text}
                blocks.append({"type": "resource", "resource": resource})
            room -= size if fits else 6 * PREVIEW_CHARACTERS  # an escaped character takes up to six bytes
            match part:
                # Before 2026, structured content had to be an object.
                case DataPart(data=data) if artifact.name == REPLY and (call.is_modern or isinstance(data, dict)):
                    structured = {"structuredContent": data if fits else stand_in(view, f"Read the resource {uri}.")}
    if view.status.text and view.status.text not in [block.get("text") for block in blocks]:
        blocks.append(_text_block(view.status.text))
    return _result(call, {"content": blocks, "isError": False, **structured})


def text_result(call: Call, text: str, data: Any = None, *, is_error: bool = False) -> dict[str, Any]:
    structured = {} if data is None else {"structuredContent": data}
    return _result(call, {"content": [_text_block(text)], "isError": is_error, **structured})


def stand_in(view: TaskView, next_step: str, **more: Any) -> dict[str, Any]:
    return {STAND_IN_KEY: {"taskId": view.key, "status": _STATUSES[view.status.state], "next": next_step, **more}}


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _text_block(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _result(call: Call, fields: dict[str, Any]) -> dict[str, Any]:
    return {"resultType": "complete", **fields} if call.is_modern else fields


async def _beginning(part: TextPart | DataPart) -> str:
    """The part as text. If it is too large to send inline, it is cut off soon after that limit."""
    if isinstance(part, TextPart):
        return part.text[: INLINE_BYTES + 1]
    if is_quick(part.data):
        return json.dumps(part.data, ensure_ascii=False)
    return await in_background(lambda: _beginning_of_json(part.data))


def _beginning_of_json(data: Any) -> str:
    text = io.StringIO()
    for piece in json.JSONEncoder(ensure_ascii=False).iterencode(data):
        text.write(piece[: INLINE_BYTES + 1])
        if text.tell() > INLINE_BYTES:
            break
    return text.getvalue()


def media_type_of(part: Part) -> str:
    if isinstance(part, FilePart):
        return part.media_type
    return "text/plain" if isinstance(part, TextPart) else "application/json"
