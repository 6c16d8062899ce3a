"""Teaches the official MCP client to follow tasks: `Client(url, extensions=[Tasks()])`."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, MCPError, Method
from mcp.client import ClientRequestContext, ClientSession
from mcp.client.extension import ClaimContext, ClientExtension, ResultClaim
from mcp_types import CallToolResult, ErrorData, InputRequest, Result, TextContent
from pydantic import TypeAdapter

from durabridge_mcp import wire

R = TypeVar("R", bound=Result)
_INPUT_REQUEST: TypeAdapter[InputRequest] = TypeAdapter(InputRequest)


class Tasks(ClientExtension):
    """`call_tool` then returns the task's result, and its questions go to the client's `elicitation_callback`.

    `on_task` is told each new task's id, to keep for `client.extension(Tasks).follow(id)` after a crash. A server
    that is away is tried for `patience` seconds, if the client has `keep_open_on_network_error=True`.
    """

    identifier = wire.EXTENSION

    def __init__(self, on_task: Callable[[str], object] | None = None, patience: float = 60) -> None:
        self._on_task = on_task
        self._patience = patience

    def bind(self, client: Client) -> "TaskClient":
        return TaskClient(client.session, self._patience)

    def claims(self) -> Sequence[ResultClaim[Any]]:
        async def resolve(created: wire.CreatedTask, claim: ClaimContext) -> CallToolResult:
            if self._on_task:
                self._on_task(created.task_id)
            return await TaskClient(claim.session, self._patience).follow(created.task_id)

        return [ResultClaim(result_type="task", model=wire.CreatedTask, resolve=resolve)]


@dataclass(frozen=True, slots=True)
class TaskClient:
    session: ClientSession
    patience: float = 60

    async def start(self, name: str, arguments: dict[str, Any] | None = None) -> str:
        """Call a tool, and return its task's id without waiting."""
        result = await self.session.call_tool(name, arguments, allow_claimed=True)
        if not isinstance(result, wire.CreatedTask):
            said = " ".join(getattr(block, "text", "") for block in getattr(result, "content", ()))
            raise ValueError(f"{name} made no task, and answered: {said}")
        return result.task_id

    async def get(self, task_id: str) -> wire.DetailedTask:
        return await self._request(wire.GET, wire.TaskParams(task_id=task_id))

    async def update(self, task_id: str, responses: dict[str, Any]) -> None:
        """Answer with elicitation results, by the keys of `input_requests`."""
        await self._request(wire.UPDATE, wire.UpdateParams(task_id=task_id, input_responses=responses))

    async def cancel(self, task_id: str) -> None:
        await self._request(wire.CANCEL, wire.TaskParams(task_id=task_id))

    async def follow(self, task_id: str) -> CallToolResult:
        """Poll a task to its end, answering its questions. Any client may have started it."""
        answered: set[str] = set()
        pause = 0.02
        while True:
            task = await self.get(task_id)
            match task.status:
                case "completed":
                    return CallToolResult.model_validate(task.result)
                case "cancelled":
                    return CallToolResult(content=[TextContent(text="The task was cancelled.")], is_error=True)
                case "failed":
                    raise MCPError.from_error_data(ErrorData.model_validate(task.error))
            for key, request in (task.input_requests or {}).items():
                if key not in answered:
                    await self.update(task_id, {key: await self._ask_user(task_id, key, request)})
                    answered.add(key)
                    pause = 0.02
            await anyio.sleep(pause)
            pause = min(pause * 2, (task.poll_interval_ms or 1000) / 1000)

    async def _ask_user(self, task_id: str, key: str, request: Any) -> dict[str, Any]:
        context = ClientRequestContext(session=self.session, request_id=key, meta=None)
        response = await self.session.dispatch_input_request(context, _INPUT_REQUEST.validate_python(request))
        if isinstance(response, ErrorData):
            message = f"Task {task_id} has a question that this client could not answer: {response.message}"
            raise MCPError(code=response.code, message=message)
        return response.model_dump(mode="json", by_alias=True, exclude_none=True)

    async def _request(self, method: Method[Any, R], params: wire.TaskParams) -> R:
        """All three methods are safe to repeat."""
        give_up_at = time.monotonic() + self.patience
        while True:
            try:
                return await self.session.request(method, params)
            except (MCPError, httpx2.TransportError) as error:
                if not _is_passing(error) or time.monotonic() > give_up_at:
                    raise
            await anyio.sleep(0.25)


def _is_passing(error: BaseException) -> bool:
    if isinstance(error, MCPError) and isinstance(error.data, dict) and error.data.get("retryable"):
        return True
    return isinstance(error, httpx2.TransportError) or isinstance(error.__cause__, httpx2.TransportError)
