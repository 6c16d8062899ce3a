"""Teaches the official MCP client to follow a task: `Client(url, extensions=[Tasks()])`."""

from collections.abc import Sequence
from typing import Any

import anyio
from mcp import MCPError
from mcp.client import ClientRequestContext, ClientSession
from mcp.client.extension import ClaimContext, ClientExtension, ResultClaim
from mcp_types import CallToolResult, ErrorData, InputRequest, TextContent
from pydantic import TypeAdapter

from durabridge_mcp import wire

_INPUT_REQUEST: TypeAdapter[InputRequest] = TypeAdapter(InputRequest)


class Tasks(ClientExtension):
    """`call_tool` then returns the task's result. Questions go to the client's `elicitation_callback`."""

    identifier = wire.EXTENSION

    def claims(self) -> Sequence[ResultClaim[Any]]:
        async def resolve(created: wire.CreatedTask, claim: ClaimContext) -> CallToolResult:
            return await follow(claim.session, created.task_id)

        return [ResultClaim(result_type="task", model=wire.CreatedTask, resolve=resolve)]


async def follow(session: ClientSession, task_id: str) -> CallToolResult:
    """Poll a task to its end, answering its questions. It may have been started by another client."""
    answered: set[str] = set()
    pause = 0.02
    while True:
        task = await session.request(wire.GET, wire.TaskParams(task_id=task_id))
        match task.status:
            case "completed":
                return CallToolResult.model_validate(task.result)
            case "cancelled":
                return CallToolResult(content=[TextContent(text="The task was cancelled.")], is_error=True)
            case "failed":
                raise MCPError.from_error_data(ErrorData.model_validate(task.error))
        for key, request in (task.input_requests or {}).items():
            if key not in answered:
                await _answer(session, task_id, key, request)
                answered.add(key)
                pause = 0.02
        await anyio.sleep(pause)
        pause = min(pause * 2, (task.poll_interval_ms or 1000) / 1000)


async def _answer(session: ClientSession, task_id: str, key: str, request: Any) -> None:
    context = ClientRequestContext(session=session, request_id=key, meta=None)
    response = await session.dispatch_input_request(context, _INPUT_REQUEST.validate_python(request))
    if isinstance(response, ErrorData):
        message = f"Task {task_id} has a question that this client could not answer: {response.message}"
        raise MCPError(code=response.code, message=message)
    responses = {key: response.model_dump(mode="json", by_alias=True, exclude_none=True)}
    await session.request(wire.UPDATE, wire.UpdateParams(task_id=task_id, input_responses=responses))
