"""The tasks of protocol 2025-11-25. Only a `Server.middleware` can return these shapes, and it gets raw params."""

from collections.abc import Mapping
from typing import Any, Final

from mcp import MCPError
from mcp_types import INTERNAL_ERROR, METHOD_NOT_FOUND, CallToolRequestParams
from pydantic import ValidationError

from durabridge.contract import InvalidInput, Query, State, TaskSpec, Unavailable, WrongState
from durabridge.gateway import TaskView, decode_cursor, encode_cursor
from durabridge_mcp.server import results
from durabridge_mcp.server.call import Call
from durabridge_mcp.server.calls import calling
from durabridge_mcp.server.calls.wait_limits import ENDLESS
from durabridge_mcp.server.calls.waiting import wait_inline
from durabridge_mcp.server.catalogue import conversations
from durabridge_mcp.server.http import bulk
from durabridge_mcp.wire import RELATED_TASK_META

VERSION: Final = "2025-11-25"
METHODS: Final = ("tasks/get", "tasks/result", "tasks/list", "tasks/cancel")
CAPABILITY: Final[dict[str, Any]] = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
SUPPORT: Final = {None: "optional", True: "required", False: "forbidden"}


async def create(call: Call, spec: TaskSpec, params: Mapping[str, Any]) -> dict[str, Any]:
    support = SUPPORT[spec.background]
    if support == ("required" if params.get("task") is None else "forbidden"):
        raise MCPError(code=METHOD_NOT_FOUND, message=f"For {spec.name}, calling it as a task is {support}.")
    try:
        checked = CallToolRequestParams.model_validate(params)
    except ValidationError:
        raise InvalidInput("The params of tools/call are malformed.") from None
    view = await calling.start(call, spec, bulk.with_arguments(checked, call.scope))
    return {"task": _task(call, view), **conversations.meta_of(view)}


async def serve(call: Call, params: Mapping[str, Any]) -> dict[str, Any]:
    gateway, identity, method = call.gateway, call.identity, call.request.method
    if method == "tasks/list":
        page = await gateway.list(identity, Query(before=decode_cursor(str(params.get("cursor") or ""))))
        cursor = encode_cursor(page.next)
        return {"tasks": [_task(call, view) for view in page.items], **({"nextCursor": cursor} if cursor else {})}
    key = params.get("taskId")
    if not isinstance(key, str):
        raise InvalidInput(f"{method} needs a taskId.")
    if method == "tasks/get":
        return _task(call, await gateway.get(identity, key, content=False))
    if method == "tasks/cancel":
        return _task(call, await _cancel(call, key))
    with gateway.open_stream(identity):
        view = await wait_inline(call, key, ENDLESS)
    if not view.status.state.is_terminal:
        raise Unavailable("The server is stopping. Ask again.")
    if view.status.internal:
        raise MCPError(code=INTERNAL_ERROR, message=view.status.text)
    result = await results.tool_result(call, view)
    return result | {"_meta": result.get("_meta", {}) | {RELATED_TASK_META: {"taskId": key}}}


async def _cancel(call: Call, key: str) -> TaskView:
    """This version may return only a cancelled task, so this waits until the task's work has stopped."""
    view = await call.gateway.cancel_and_wait(call.identity, key)
    if not view.status.state.is_terminal:
        raise Unavailable("The cancel is stored, and the task has not stopped yet. tasks/get will show when it has.")
    if view.status.state != State.CANCELED:
        raise WrongState(f"The task was {view.status.state} before it could be cancelled.")
    return view


def _task(call: Call, view: TaskView) -> dict[str, Any]:
    task = results.summary(call, view)
    task["ttl"], task["pollInterval"] = task.pop("ttlMs"), task.pop("pollIntervalMs")
    if view.status.state in (State.FAILED, State.REJECTED):  # here a tool's own error fails its task
        task["status"] = "failed"
    return task
