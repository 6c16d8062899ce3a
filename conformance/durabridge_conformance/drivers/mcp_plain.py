"""MCP for a client that has no tasks, through the official client: a call gives its result, and not an id.

durabridge may instead give a result that names a task, which ordinary tools then wait for or cancel.
"""

from typing import Any, Final

from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp_types import CallToolResult, ElicitResult

from durabridge_conformance.drivers.base import Snapshot
from durabridge_conformance.drivers.mcp import IDEMPOTENCY_KEY, MCP, filled_in, names_of_tools
from durabridge_conformance.jobs import Job

WAIT_TOOL: Final = "wait_for_durable_task"
CANCEL_TOOL: Final = "cancel_durable_task"


class NoTasks(MCP):
    async def discover(self) -> None:
        await self._locate(self.endpoint.candidates("/mcp"), lambda it: it.rpc("server/discover", {}))
        async with self._plain_client([]) as client:
            self.endpoint.tasks = await names_of_tools(client)

    async def call(self, job: Job, answers: list[str | bool] | None = None, key: str | None = None) -> Snapshot:
        """Makes one call, and pops one of `answers` for each question. Only an unfinished task comes with an id."""
        meta: Any = {IDEMPOTENCY_KEY: key} if key else None
        async with self._plain_client([] if answers is None else answers) as client:
            try:
                result = await client.call_tool(job.name, job.arguments, meta=meta)
            except MCPError as error:
                return Snapshot("", "failed", reason=error.message)
        return self._snapshot_of(result)

    async def finish(self, job: Job, *answers: str | bool, key: str | None = None) -> Snapshot:
        left = list(answers)
        task = await self.call(job, left, key)
        while not task.has_ended:
            task = await self.call(Job(WAIT_TOOL, {"task_id": task.id}), left)
        return task

    async def _stop(self, id: str) -> bool:
        return (await self.call(Job(CANCEL_TOOL, {"task_id": id}))).state == "completed"

    def _snapshot_of(self, result: CallToolResult) -> Snapshot:
        text = "".join(getattr(block, "text", "") for block in result.content)
        match result.structured_content:
            case {"durableTask": {"taskId": str(id), "status": "working" | "input_required"}}:
                return Snapshot(self._note(id), "working", reason=text)
        return Snapshot("", "failed", reason=text) if result.is_error else Snapshot("", "completed", text)

    def _plain_client(self, answers: list[str | bool]) -> Client:
        async def answer(context: object, params: Any) -> ElicitResult:
            if not answers:
                return ElicitResult(action="decline")
            asked = {"params": params.model_dump(by_alias=True)}
            return ElicitResult.model_validate(filled_in(asked, answers.pop(0)))

        # With `wait`, durabridge names a task after a second. Any other server ignores it.
        transport = streamable_http_client(f"{self.endpoint.url}?wait=1", http_client=self.http)
        return Client(transport, cache=None, validate_tool_results=False, elicitation_callback=answer)
