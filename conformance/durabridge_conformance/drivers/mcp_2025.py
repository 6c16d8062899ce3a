"""The tasks of MCP 2025-11-25. The official client has none, so these requests are raw."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Final

import httpx2

from durabridge_conformance.drivers.base import Driver, Operation, Snapshot, may_start_a_task
from durabridge_conformance.drivers.mcp import ACCEPT, IDEMPOTENCY_KEY, filled_in
from durabridge_conformance.jobs import Job
from durabridge_conformance.outcomes import Failed, NotOffered, Skipped, expect
from durabridge_conformance.traffic import Reply, documents_of, request

VERSION: Final = "2025-11-25"
_HEADERS: Final = {"Accept": ACCEPT, "MCP-Protocol-Version": VERSION}
_HELLO: Final = {
    "protocolVersion": VERSION,
    "capabilities": {"elicitation": {"form": {}}},
    "clientInfo": {"name": "conformance", "version": "1"},
}
_ids = itertools.count(1)  # the checks share a session, in which no two requests may have the same id


class Tasks2025(Driver):
    protocol = "MCP"
    not_found = -32602

    async def discover(self) -> None:
        self.endpoint.sessions.clear()
        greeting = await self._locate(self.endpoint.candidates("/mcp"), lambda it: it._greet())
        if greeting.is_refusal and greeting.status not in (401, 403):
            raise NotOffered(f"{self.endpoint.url} does not speak MCP {VERSION}.")
        self.endpoint.card = greeting.result["capabilities"].get("tasks")
        if not self.endpoint.card:
            raise NotOffered(f"{self.endpoint.url} does not declare the tasks of MCP {VERSION}.")
        pages = [(await self.rpc("tools/list", {})).result]
        while cursor := pages[-1].get("nextCursor"):
            pages.append((await self.rpc("tools/list", {"cursor": cursor})).result)
        self.endpoint.tasks = frozenset(tool["name"] for page in pages for tool in page["tools"])

    async def start(self, job: Job, key: str | None = None) -> str:
        reply = await self.attempt_start(job, key)
        if reply.code == -32601:
            raise Skipped("a tool that the server runs as a task")
        return str(reply.result["task"]["taskId"])

    async def get(self, id: str) -> Snapshot:
        task = (await self.attempt("read", id)).result
        id, said = task["taskId"], task.get("statusMessage", "")
        match task["status"]:
            case "working":
                return Snapshot(id, "working", reason=said)
            case "cancelled":
                return Snapshot(id, "canceled")
            case "input_required":
                async with self._elicitation(id) as asked:
                    prompts = [asked["params"]["message"]] if asked else []
                return Snapshot(id, "input_required", questions={it: it for it in prompts})
            case "completed":
                return Snapshot(id, "completed", _text_of((await self.attempt("stream", id)).result))
            case "failed":
                ending = await self.attempt("stream", id)
                return Snapshot(id, "failed", reason=said if ending.code else _text_of(ending.result))
        raise Failed("a task in one of the protocol's states")

    async def answer(self, task: Snapshot, value: str | bool) -> None:
        """An elicitation has a new id each time that it is sent, so a question is identified by its prompt."""
        async with self._elicitation(task.id) as asked:
            if asked and asked["params"]["message"] in task.questions:
                response = {"jsonrpc": "2.0", "id": asked["id"], "result": filled_in(asked, value)}
                reply = await self._post(response, self.endpoint.sessions[self.http.name])
                expect(reply.status == 202, "202 for an answer", reply.status)

    async def cancel(self, id: str) -> None:
        """While the task is still stopping, this version can only answer with an error, so that one is allowed."""
        reply = await self.attempt("cancel", id)
        if reply.code != -32603:
            expect(reply.result["status"] == "cancelled", "a task that is canceled", reply.result["status"])

    async def listed(self) -> list[str]:
        if "list" not in self.endpoint.card:
            raise Skipped("a server that declares tasks/list")
        return [it["taskId"] for it in (await self.rpc("tasks/list", {})).result["tasks"]]

    async def attempt(self, operation: Operation, id: str, **headers: str) -> Reply:
        method = {"read": "tasks/get", "cancel": "tasks/cancel", "stream": "tasks/result"}[operation]
        return await self.rpc(method, {"taskId": id}, **headers)

    async def attempt_answer(self, id: str, harmless: Job, question: str = "q") -> Reply:
        """A client can answer only after `tasks/result` has sent it the question, so that is the request to try."""
        return await self.attempt("stream", id)

    @may_start_a_task
    async def attempt_start(self, job: Job, key: str | None) -> Reply:
        meta = {"_meta": {IDEMPOTENCY_KEY: key}} if key else {}
        reply = await self.rpc("tools/call", {"name": job.name, "arguments": job.arguments, "task": {}, **meta})
        match reply.document:
            case {"result": {"task": {"taskId": str(id)}}}:
                self._note(id)
        return reply

    async def rpc(self, method: str, params: dict[str, Any], **headers: str) -> Reply:
        """Sends a request in the caller's session. If the server refuses to open one, returns that refusal."""
        if self.http.name not in self.endpoint.sessions:
            greeting = await self._greet(**headers)
            if greeting.code:
                return greeting
        return await self._post(_message(method, params), self.endpoint.sessions[self.http.name] | headers)

    async def _greet(self, **headers: str) -> Reply:
        greeting = await self._post(_message("initialize", _HELLO), _HEADERS | headers)
        if greeting.code is None:
            id = greeting.headers.get("mcp-session-id")
            session = _HEADERS | ({"Mcp-Session-Id": id} if id else {})
            await self._post({"jsonrpc": "2.0", "method": "notifications/initialized"}, session)
            self.endpoint.sessions[self.http.name] = session
        return greeting

    async def _post(self, message: dict[str, Any], headers: dict[str, str]) -> Reply:
        return await request(self.http, "POST", self.endpoint.url, json=message, headers=headers)

    @asynccontextmanager
    async def _elicitation(self, id: str) -> AsyncIterator[dict[str, Any] | None]:
        """The first question that `tasks/result` sends, with its stream still open. None if it sends none."""
        if self.http.name not in self.endpoint.sessions:
            await self._greet()
        message = _message("tasks/result", {"taskId": id})
        session = self.endpoint.sessions[self.http.name]
        async with self.http.stream("POST", self.endpoint.url, json=message, headers=session) as response:
            first: dict[str, Any] = {}
            with suppress(TimeoutError, httpx2.ReadTimeout):
                async with asyncio.timeout(self.http.timeout.read):
                    first = await anext(documents_of(response), {})
            yield first if first.get("method") == "elicitation/create" else None


def _message(method: str, params: dict[str, Any]) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": next(_ids), "method": method, "params": params}


def _text_of(result: dict[str, Any]) -> str:
    return "".join(block.get("text", "") for block in result["content"])
