"""MCP 2026-07-28 with the Tasks extension, through the official client.

The SDK has no models for the extension. These are written from its specification, and not shared with the bridge.
"""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Final, Literal, NoReturn

import httpx2
from mcp import Client, Method
from mcp.client.extension import ClientExtension, ResultClaim
from mcp.client.streamable_http import streamable_http_client
from mcp_types import CallToolResult, RequestParams, Result
from pydantic import Field

from durabridge_conformance.drivers.base import Driver, Operation, Snapshot, may_start_a_task
from durabridge_conformance.jobs import Job
from durabridge_conformance.outcomes import Failed, NotOffered, Skipped, expect
from durabridge_conformance.traffic import Reply, request

VERSION: Final = "2026-07-28"
EXTENSION: Final = "io.modelcontextprotocol/tasks"
IDEMPOTENCY_KEY: Final = "durabridge/idempotencyKey"
ACCEPT: Final = "application/json, text/event-stream"


class _Params(RequestParams):
    task_id: str
    input_responses: dict[str, Any] | None = None


class _Created(Result):
    result_type: Literal["task"] = "task"
    task_id: str


class _Task(Result):
    task_id: str
    status: Literal["working", "input_required", "completed", "cancelled", "failed"]
    status_message: str | None = None
    input_requests: dict[str, Any] = Field(default_factory=dict)
    result: CallToolResult | None = None
    error: dict[str, Any] = Field(default_factory=dict)


_GET: Final = Method("tasks/get", _Params, _Task, name_param="taskId")
_UPDATE: Final = Method("tasks/update", _Params, Result, name_param="taskId")
_CANCEL: Final = Method("tasks/cancel", _Params, Result, name_param="taskId")


async def _never(*arguments: object) -> NoReturn:
    """The client declares a capability only if it has a callback for it. The driver never lets it call one."""
    raise NotImplementedError


class _Tasks(ClientExtension):
    identifier = EXTENSION

    def claims(self) -> Sequence[ResultClaim[Any]]:
        return [ResultClaim(result_type="task", model=_Created, resolve=_never)]


class MCP(Driver):
    protocol = "MCP"
    not_found = -32602

    async def discover(self) -> None:
        greeting = await self._locate(self.endpoint.candidates("/mcp"), lambda it: it.rpc("server/discover", {}))
        if greeting.code in (-32601, -32022) or greeting.status == 400:
            raise NotOffered(f"{self.endpoint.url} does not speak MCP {VERSION}.")
        expect("capabilities" in greeting.result, "the server's capabilities")
        is_declared = EXTENSION in greeting.result["capabilities"].get("extensions", {})
        if not is_declared and (await self.attempt("read", "none")).code == -32601:
            raise NotOffered(f"{self.endpoint.url} does not have the extension {EXTENSION}.")
        async with self._client() as client:
            self.endpoint.tasks = await names_of_tools(client)

    @may_start_a_task
    async def start(self, job: Job, key: str | None = None) -> str:
        meta: Any = {IDEMPOTENCY_KEY: key} if key else None
        async with self._client() as client:
            result = await client.session.call_tool(
                job.name, job.arguments, meta=meta, allow_claimed=True, allow_input_required=True
            )
        if isinstance(result, _Created):
            return self._note(result.task_id)
        if isinstance(result, CallToolResult) and result.is_error:
            raise Failed(f"a task for {job.name} and its arguments", "an error")
        raise Skipped("a tool that the server runs as a task")

    async def get(self, id: str) -> Snapshot:
        return _snapshot(await self._get(id))

    async def answer(self, task: Snapshot, value: str | bool) -> None:
        key = next(iter(task.questions))
        asked = (await self._get(task.id)).input_requests.get(key) if isinstance(value, str) else None
        async with self._client() as client:
            await client.request(_UPDATE, _Params(task_id=task.id, input_responses={key: filled_in(asked, value)}))

    async def cancel(self, id: str) -> None:
        async with self._client() as client:
            await client.request(_CANCEL, _Params(task_id=id))

    async def attempt_answer(self, id: str, harmless: Job, question: str = "q") -> Reply:
        responses = {question: {"action": "accept", "content": {"value": "x"}}}
        return await self.rpc("tasks/update", {"taskId": id, "inputResponses": responses})

    async def attempt(self, operation: Operation, id: str, **headers: str) -> Reply:
        if operation == "stream":
            return await self.rpc("subscriptions/listen", {"notifications": {"taskIds": [id]}})
        return await self.rpc("tasks/get" if operation == "read" else "tasks/cancel", {"taskId": id}, headers)

    @may_start_a_task
    async def attempt_start(self, job: Job, key: str | None = None, *, declare: bool = True) -> Reply:
        params = {"name": job.name, "arguments": job.arguments, "_meta": {IDEMPOTENCY_KEY: key} if key else {}}
        reply = await self.rpc("tools/call", params, declare=declare)
        match reply.document:
            case {"result": {"taskId": str(id)}} | {
                "result": {"structuredContent": {"durableTask": {"taskId": str(id)}}}
            }:
                self._note(id)
        return reply

    async def notifications(self, id: str) -> list[dict[str, Any]]:
        """Collects one task's status notifications, until it has ended or asks a question."""
        found: list[dict[str, Any]] = []
        agreed = False
        post = self._post("subscriptions/listen", {"notifications": {"taskIds": [id]}})
        async with self.http.stream("POST", self.endpoint.url, **post) as response:
            if response.headers.get("content-type", "").startswith("text/event-stream"):
                async for event in httpx2.EventSource(response):
                    params = json.loads(event.data).get("params", {})
                    agreed = agreed or id in params.get("notifications", {}).get("taskIds", ())
                    if "status" in params:
                        found.append(params)
                    if not agreed or params.get("status", "working") != "working":
                        break
        if not agreed:
            raise Skipped("a server that sends task notifications, which is optional")
        return found

    async def rpc(
        self, method: str, params: dict[str, Any], headers: Mapping[str, str] = {}, *, declare: bool = True
    ) -> Reply:
        """`declare` says whether the client declares the Tasks extension."""
        post = self._post(method, params, declare)
        post["headers"] |= headers
        return await request(self.http, "POST", self.endpoint.url, **post)

    def _post(self, method: str, params: dict[str, Any], declare: bool = True) -> dict[str, Any]:
        """A request's body and headers, as httpx's keyword arguments."""
        capabilities: dict[str, Any] = {"extensions": {EXTENSION: {}}, "elicitation": {"form": {}}} if declare else {}
        meta = params.get("_meta", {}) | {
            "io.modelcontextprotocol/protocolVersion": VERSION,
            "io.modelcontextprotocol/clientCapabilities": capabilities,
        }
        headers = {"MCP-Protocol-Version": VERSION, "Mcp-Method": method, "Accept": ACCEPT}
        if name := params.get("name") or params.get("taskId"):
            headers["Mcp-Name"] = name
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
        return {"json": body, "headers": headers}

    async def _get(self, id: str) -> _Task:
        async with self._client() as client:
            return await client.request(_GET, _Params(task_id=id))

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Client]:
        """Each request gets a new client, so that none has to survive a restart. This version of MCP allows that."""
        transport = streamable_http_client(self.endpoint.url, http_client=self.http)
        options: dict[str, Any] = {"cache": None, "validate_tool_results": False, "elicitation_callback": _never}
        async with Client(transport, mode=VERSION, extensions=[_Tasks()], **options) as client:
            yield client


async def names_of_tools(client: Client) -> frozenset[str]:
    pages = [await client.list_tools()]
    while cursor := pages[-1].next_cursor:
        pages.append(await client.list_tools(cursor=cursor))
    return frozenset(tool.name for page in pages for tool in page.tools)


def filled_in(asked: dict[str, Any] | None, value: str | bool) -> dict[str, Any]:
    """The response to an elicitation: a decision, or text for a form of one field, whatever the field is called."""
    if isinstance(value, bool):
        return {"action": "accept", "content": {"approved": value}}
    fields = asked["params"]["requestedSchema"]["properties"] if asked else ["value"]
    return {"action": "accept", "content": dict.fromkeys(fields, value)}


def _snapshot(task: _Task) -> Snapshot:
    match task.status:
        case "working":
            return Snapshot(task.task_id, "working", reason=task.status_message or "")
        case "input_required":
            prompts = {key: it["params"].get("message", "") for key, it in task.input_requests.items()}
            return Snapshot(task.task_id, "input_required", questions=prompts)
        case "cancelled":
            return Snapshot(task.task_id, "canceled")
        case "failed":
            return Snapshot(task.task_id, "failed", reason=task.error.get("message", ""))
    if task.result is None:
        raise Failed("a completed task that has its result")
    text = "".join(getattr(block, "text", "") for block in task.result.content)
    if task.result.is_error:
        return Snapshot(task.task_id, "failed", reason=text)
    return Snapshot(task.task_id, "completed", text)
