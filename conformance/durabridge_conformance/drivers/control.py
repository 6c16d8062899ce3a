"""durabridge's plain HTTP. It starts no tasks, so another protocol does that for it."""

import json
from collections.abc import AsyncGenerator
from typing import Any, Final
from urllib.parse import quote

import httpx2

from durabridge_conformance.drivers.base import Driver, Operation, Snapshot, State, Update, text_of
from durabridge_conformance.jobs import Job
from durabridge_conformance.outcomes import Skipped, expect
from durabridge_conformance.traffic import Reply, request

_STATES: Final[dict[str, State]] = {
    **dict.fromkeys(("queued", "running", "sleeping", "blocked"), "working"),
    "input_required": "input_required",
    "completed": "completed",
    "failed": "failed",
    "rejected": "failed",
    "canceled": "canceled",
}


class Control(Driver):
    protocol = "Control"
    not_found = 404

    async def discover(self) -> None:
        candidates = [url.rstrip("/") for url in self.endpoint.candidates("/tasks")]
        await self._locate(candidates, lambda it: it.call("GET"))
        await self.listed()

    async def start(self, job: Job, key: str | None = None) -> str:
        if self.starter is None:
            raise Skipped("--a2a or --mcp, to start tasks with")
        return await self.starter.start(job, key)

    async def get(self, id: str) -> Snapshot:
        view = (await self.call("GET", id, "view")).result
        output = "".join(text_of(artifact["parts"]) for artifact in view["artifacts"])
        questions = {it["id"]: it["prompt"] for it in view["questions"]}
        return Snapshot(view["taskId"], _STATES[view["state"]], output, questions, view["statusText"])

    async def answer(self, task: Snapshot, value: str | bool) -> None:
        body = {"value" if isinstance(value, str) else "approved": value}
        reply = await self.call("POST", task.id, "questions", next(iter(task.questions)), json=body)
        expect(reply.status in (204, 409), "204, or 409 for a question that is no longer open", reply.status)

    async def cancel(self, id: str) -> None:
        expect((await self.call("POST", id, "cancel")).status == 202, "202 for a cancel")

    async def listed(self) -> list[str]:
        return [it["taskId"] for it in (await self.call("GET", params={"limit": 100})).result["tasks"]]

    async def questions_of(self, id: str) -> dict[str, str]:
        """The prompts by id of that task's questions, among all that wait for the caller."""
        pages = [(await self.call("GET", "questions")).result]
        while cursor := pages[-1]["nextCursor"]:
            pages.append((await self.call("GET", "questions", params={"cursor": cursor})).result)
        return {it["id"]: it["prompt"] for page in pages for it in page["questions"] if it["taskId"] == id}

    async def follow(self, id: str, after: int | None = None) -> AsyncGenerator[Update]:
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        async with self.http.stream("GET", self._url(id, "events"), params={"follow": 1}, headers=headers) as response:
            if response.status_code != 200:
                await response.aread()
            expect(response.status_code == 200, "a stream of events", response.status_code)
            async for event in httpx2.EventSource(response):
                data, number = json.loads(event.data), int(event.id)
                state = _STATES[data["state"]] if event.event == "status" else None
                artifacts = {data["name"]: text_of(data["parts"])} if event.event == "artifact" else {}
                yield Update(id, state, artifacts, data.get("append", False), number)

    async def attempt_answer(self, id: str, harmless: Job, question: str = "q") -> Reply:
        return await self.call("POST", id, "questions", question, json={"value": "x"})

    async def attempt(self, operation: Operation, id: str, **headers: str) -> Reply:
        method, path = {"read": ("GET", "view"), "cancel": ("POST", "cancel"), "stream": ("GET", "events")}[operation]
        return await self.call(method, id, path, headers=headers)

    async def call(self, method: str, *path: str, **options: Any) -> Reply:
        return await request(self.http, method, self._url(*path), **options)

    def _url(self, *path: str) -> str:
        return "/".join([self.endpoint.url, *(quote(it, safe="") for it in path)])
