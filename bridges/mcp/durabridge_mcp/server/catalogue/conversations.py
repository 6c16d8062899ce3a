"""MCP has no conversations, so a conversational tool takes an id as an argument, and its results give one."""

from typing import Any

from durabridge.contract import InvalidInput, Query
from durabridge.gateway import TaskView
from durabridge_mcp.additions import CONVERSATION_ARGUMENT, CONVERSATION_META, conversation_advice
from durabridge_mcp.server.call import Call


async def named(call: Call, id: object) -> str | None:
    """Checks that the conversation exists. Otherwise a model that mistyped its id would silently lose its history."""
    if id is None:
        return None
    if not isinstance(id, str):
        raise InvalidInput(f"{CONVERSATION_ARGUMENT} must be text.")
    if not (await call.gateway.list(call.identity, Query(conversation_id=id, limit=1))).items:
        raise InvalidInput(
            f"You have no conversation with the id {id!r}, so nothing was started. "
            f"Pass the {CONVERSATION_ARGUMENT} of an earlier result, or leave it out to begin a new conversation."
        )
    return id


def meta_of(view: TaskView) -> dict[str, Any]:
    """The conversation's id in `_meta`, where programs look for it."""
    return {"_meta": {CONVERSATION_META: view.conversation_id}} if view.turn_id else {}


def with_id(result: dict[str, Any], view: TaskView) -> dict[str, Any]:
    """A model sees only the content, so the id is also its last block."""
    if not view.turn_id:
        return result
    block = {"type": "text", "text": conversation_advice(view.conversation_id)}
    meta = result.get("_meta", {}) | {CONVERSATION_META: view.conversation_id}
    return result | {"content": [*result["content"], block], "_meta": meta}
