"""Views, written as MCP tools, tasks and results."""

import base64
import json
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, Final
from urllib.parse import quote

from mcp_types import INTERNAL_ERROR, Tool

from durabridge.contract import REPLY, DataPart, FilePart, Part, State, TaskSpec, TextPart
from durabridge.gateway import TaskView
from durabridge_mcp.forms import elicitation
from durabridge_mcp.wire import TaskStatus

POLL_MS: Final = 500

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


def tool(spec: TaskSpec) -> Tool:
    return Tool(
        name=spec.name,
        description=spec.description or None,
        input_schema=spec.input_schema,
        output_schema=spec.output_schema if spec.output_schema.get("type") == "object" else None,
    )


def summary(view: TaskView) -> dict[str, Any]:
    """A dict, because the SDK drops a model's `ttlMs: null` from a `tools/call` result."""
    status = view.status
    return {
        "taskId": view.key,
        "status": "failed" if status.internal else _STATUSES[status.state],
        **({"statusMessage": status.text} if status.text else {}),
        "createdAt": _timestamp(view.created_at),
        "lastUpdatedAt": _timestamp(view.updated_at),
        "ttlMs": None,
        "pollIntervalMs": POLL_MS,
    }


async def detail(view: TaskView, download: Callable[[FilePart], Awaitable[bytes]]) -> dict[str, Any]:
    task, status = summary(view), view.status
    if status.internal:
        task["error"] = {"code": INTERNAL_ERROR, "message": status.text}
    elif status.state == State.INPUT_REQUIRED:
        task["inputRequests"] = {question.id: elicitation(question) for question in status.questions}
    elif status.state in (State.FAILED, State.REJECTED):
        task["result"] = tool_error(status.text)
    elif status.state == State.COMPLETED:
        artifacts = sorted(view.content.artifacts, key=lambda artifact: artifact.name != REPLY)
        blocks = [await _block(view, it.name, part, download) for it in artifacts for part in it.parts]
        task["result"] = {"resultType": "complete", "content": blocks, "isError": False}
        if isinstance(view.content.reply, DataPart):
            task["result"]["structuredContent"] = view.content.reply.data
    return task


def tool_error(text: str) -> dict[str, Any]:
    return {"resultType": "complete", "content": [{"type": "text", "text": text}], "isError": True}


async def _block(
    view: TaskView, name: str, part: Part, download: Callable[[FilePart], Awaitable[bytes]]
) -> dict[str, Any]:
    match part:
        case FilePart(url=""):
            resource = {"mimeType": part.media_type, "blob": base64.b64encode(await download(part)).decode()}
        case FilePart():
            return {"type": "resource_link", "uri": part.url, "name": part.filename or name}
        case TextPart(text):
            return {"type": "text", "text": text}
        case DataPart(data):
            resource = {"mimeType": "application/json", "text": json.dumps(data, ensure_ascii=False)}
    if name == REPLY:
        return {"type": "text", "text": resource["text"]}
    return {
        "type": "resource",
        "resource": {"uri": f"durabridge://tasks/{view.key}/{quote(name, safe='')}", **resource},
    }


def _timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
