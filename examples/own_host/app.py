"""The conformance fixtures as jobs of `host.py`, served by the unchanged bridges.

durabridge serve examples/own_host/app.py:app
"""

import asyncio
import secrets
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

from durabridge import HostApp
from durabridge import contract as c
from durabridge_conformance import jobs as fixtures

from .host import Jobs, open_host
from .webhooks import JobsWithWebhooks

PROCESS = secrets.token_hex(4)
DECISION = {"type": "object", "properties": {"approved": {"type": "boolean"}}, "required": ["approved"]}


@dataclass
class Job:
    """After a restart a job is called again, and finds in its memory how far it had come."""

    jobs: Jobs
    key: c.TaskKey

    @property
    def memory(self) -> dict[str, Any]:
        return self.jobs.memory(self.key)

    def remember(self, **values: Any) -> None:
        self.jobs.record(self.key, remember=values)

    def write(self, text: str, *, append: bool = False, **remember: Any) -> None:
        self.jobs.record(self.key, c.Chunk(c.Artifact(c.REPLY, (c.TextPart(text),)), append), remember=remember)

    def report(self, text: str) -> None:
        self.jobs.record(self.key, c.Status(c.State.RUNNING, text))

    async def ask(self, *questions: c.Question) -> list[Any]:
        names = {f"answer {it.id}": it for it in questions}
        while unanswered := tuple(it for name, it in names.items() if name not in self.memory):
            if not self.jobs.task(self.key).status.questions:
                self.jobs.record(self.key, c.Status(c.State.INPUT_REQUIRED, questions=unanswered))
            await self.jobs.changed.wait()
        return [self.memory[name]["value"] for name in names]


async def echo(job: Job, text: str) -> None:
    job.write(text)


async def count(job: Job, to: int, pause: float = 0, until_restart: bool = False) -> None:
    first = job.memory.get("first", PROCESS)
    for number in range(job.memory.get("done", 0) + 1, to + 1):
        job.write(f"{number} {PROCESS}\n", append=number > 1, done=number, first=first)
        if number == 1:
            job.report(fixtures.UNDER_WAY)
        if until_restart and first != PROCESS:
            break
        await asyncio.sleep(pause)


async def wait(job: Job, seconds: float) -> None:
    job.remember(until=job.memory.get("until", time.time() + seconds))
    await asyncio.sleep(job.memory["until"] - time.time())
    job.write("done")


async def ask(job: Job, questions: int = 1, together: bool = False) -> None:
    asked = [c.Question(f"word-{it}", f"Word {it}?", {"type": "string"}) for it in range(1, questions + 1)]
    job.write(" ".join([word for group in ([asked] if together else zip(asked)) for word in await job.ask(*group)]))


async def fail(job: Job, public: bool) -> c.Status:
    if public:
        return c.Status(c.State.FAILED, fixtures.PUBLIC_ERROR)
    raise RuntimeError(fixtures.PRIVATE_ERROR)


async def act(job: Job, approval: bool = False, until_restart: bool = False) -> None:
    job.remember(private=fixtures.PRIVATE_VALUE)
    question = c.Question("mark", "Go ahead?", DECISION, approval=c.ApprovalRequest("mark", {}))
    [decision] = await job.ask(question) if approval else [{"approved": True}]
    if decision and decision["approved"] and "intent" not in job.memory:
        job.remember(intent=True)  # first, so that a restart never dispatches it again
        job.remember(marks=job.memory.get("marks", 0) + 1)
        job.report(fixtures.UNDER_WAY)
        await asyncio.sleep(600 if until_restart and job.memory["marks"] == 1 else 0)
    job.write(f"dispatched {job.memory.get('marks', 0)}")


def spec(name: str, *required: str, **types: str) -> c.TaskSpec:
    properties = {parameter: {"type": type} for parameter, type in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
    return c.TaskSpec(name, "A conformance fixture.", schema)


SPECS = [
    spec(fixtures.ECHO, "text", text="string"),
    spec(fixtures.COUNT, "to", to="integer", pause="number", until_restart="boolean"),
    spec(fixtures.WAIT, "seconds", seconds="number"),
    spec(fixtures.ASK, questions="integer", together="boolean"),
    spec(fixtures.FAIL, "public", public="boolean"),
    spec(fixtures.ACT, approval="boolean", until_restart="boolean"),
]
FUNCTIONS = dict(zip(fixtures.FIXTURES, (echo, count, wait, ask, fail, act), strict=True))


async def work(jobs: Jobs, key: c.TaskKey, arguments: dict[str, Any]) -> c.Status:
    return await FUNCTIONS[jobs.task(key).manifest.name](Job(jobs, key), **arguments) or c.Status(c.State.COMPLETED)


app = HostApp("own-host", partial(open_host, "jobs.db", SPECS, work, JobsWithWebhooks))
