"""What a durabridge server adds to plain MCP. The server writes these, and the client knows such a server by them."""

from typing import Final

# Arguments beside a task's own.
KEY_ARGUMENT: Final = "idempotency_key"
KEY_SCHEMA: Final = {
    "type": "string",
    "description": "Optional. Any unique text. A retry with the same key gives the same job, and starts no other.",
}
CONVERSATION_ARGUMENT: Final = "conversation_id"
CONVERSATION_SCHEMA: Final = {
    "type": "string",
    "description": "Optional. From an earlier result of this tool, to go on with that conversation. "
    "Leave it out to begin a new one.",
}
FILES_ARGUMENT: Final = "files"
FILES_SCHEMA: Final = {
    "type": "array",
    "description": "Optional. Images and other files that go with the message, as MCP content blocks.",
    # One shape for all kinds, since many models' APIs take no unions.
    "items": {
        "type": "object",
        "properties": {
            "type": {"type": "string", "enum": ["image", "audio", "resource", "resource_link"]},
            "mimeType": {"type": "string"},
            "data": {"type": "string", "description": "Of an image or audio, in base64."},
            "resource": {
                "type": "object",
                "description": "Of a resource. Its uri ends in the file's name. It has text, or a blob in base64.",
                "properties": {name: {"type": "string"} for name in ("uri", "mimeType", "text", "blob")},
                "required": ["uri"],
            },
            "uri": {"type": "string", "description": "Of a resource_link."},
            "name": {"type": "string", "description": "Of a resource_link."},
        },
        "required": ["type"],
    },
}

# Tools with which a client that has no tasks picks one up.
WAIT_TOOL: Final = "wait_for_durable_task"
LIST_TOOL: Final = "list_durable_tasks"
ANSWER_TOOL: Final = "answer_durable_task"
CANCEL_TOOL: Final = "cancel_durable_task"
HELPER_TOOLS: Final = (WAIT_TOOL, LIST_TOOL, ANSWER_TOOL, CANCEL_TOOL)

# Parts of a result.
CONVERSATION_META: Final = "durabridge/conversationId"
STAND_IN_KEY: Final = "durableTask"
STAND_IN: Final = {
    "type": "object",
    "description": "In place of a result that is not ready yet, or is too large to send.",
    "properties": {
        STAND_IN_KEY: {
            "type": "object",
            "properties": {"taskId": {"type": "string"}, "status": {"type": "string"}, "next": {"type": "string"}},
            "required": ["taskId", "status", "next"],
        }
    },
    "required": [STAND_IN_KEY],
}


def conversation_advice(id: str) -> str:
    return f'To go on with this conversation, pass {CONVERSATION_ARGUMENT} "{id}".'


def is_link(uri: str) -> bool:
    return uri.startswith("durabridge://")


def task_id_in(request_state: str) -> str:
    return request_state.rpartition(".")[0] or request_state
