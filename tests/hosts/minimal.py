"""A supervisor with only what `docs/reference/contract.md` requires: seven methods, no base class, option or `wake`.

Its database is a dictionary that outlives it. Its worker is a loop that moves each job on a little at each turn.
"""

import asyncio
import secrets
import time
from contextlib import asynccontextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace

from durabridge import Host
from durabridge import contract as c
from durabridge_conformance import jobs as fixtures

POLL = 0.005
PARAMETERS = {
    fixtures.ECHO: {"text": "string"},
    fixtures.COUNT: {"to": "integer", "pause": "number", "until_restart": "boolean"},
    fixtures.WAIT: {"seconds": "number"},
    fixtures.ASK: {"questions": "integer", "together": "boolean"},
    fixtures.FAIL: {"public": "boolean"},
    fixtures.ACT: {"approval": "boolean", "until_restart": "boolean"},
}


@dataclass
class Job:
    task: c.Task
    request: c.Admission
    events: list = field(default_factory=list)
    answers: dict = field(default_factory=dict)
    must_stop: bool = False

    def record(self, *bodies):
        for body in filter(None, bodies):
            self.events.append(event := c.Event(len(self.events) + 1, time.time(), body))
            self.task = replace(self.task, revision=event.id)
            if isinstance(body, c.Status):
                self.task = replace(self.task, status=body, updated_at=event.at)

    @property
    def position(self):
        return self.task.updated_at, self.task.key


class Minimal:
    def __init__(self, jobs):
        self.jobs = jobs

    def catalogue(self):
        return [c.TaskSpec(name, "A fixture.", schema_of(name)) for name in PARAMETERS]

    async def create(self, identity, request):
        for job in self.jobs.values():
            is_own = job.task.owner.is_same_actor(identity)
            if is_own and request.idempotency_key and request.idempotency_key == job.request.idempotency_key:
                if request.fingerprint != job.request.fingerprint:
                    raise c.InvalidInput("That id was used for other content.")
                return job.task.key
            if not is_own and request.conversation_id == job.task.conversation_id:
                raise c.InvalidInput("That conversation cannot be used.")
        key, conversation, now = secrets.token_hex(16), request.conversation_id or secrets.token_hex(16), time.time()
        queued = c.Status(c.State.QUEUED)
        task = c.Task(key, identity, c.Manifest(request.name, "", ""), conversation, queued, 0, now, now)
        self.jobs[key] = Job(task, request)
        self.jobs[key].record(request.message, queued)
        return key

    async def get(self, key):
        return deepcopy(self.jobs[key].task) if key in self.jobs else None

    async def list(self, owner, query):
        fitting = [job for job in self.jobs.values() if fits(job.task, owner, query)]
        left = [job for job in fitting if query.before is None or job.position < query.before]
        page = sorted(left, key=lambda job: job.position, reverse=True)[: query.limit]
        next = page[-1].position if len(left) > len(page) else None
        return c.Page(tuple(deepcopy(job.task) for job in page), next, len(fitting) if query.count else None)

    async def events(self, key, after, *, wait=0):
        deadline = time.monotonic() + wait
        while self.jobs[key].task.revision <= after and time.monotonic() < deadline:
            await asyncio.sleep(POLL)
        return deepcopy(self.jobs[key].events[after : after + 3])

    async def answer(self, key, answers, message):
        job = self.jobs[key]
        taken = {it.id: answers[it.id] for it in job.task.status.questions if it.id in answers}
        if taken:
            job.answers |= taken
            left = tuple(it for it in job.task.status.questions if it.id not in taken)
            job.record(message, c.Status(c.State.INPUT_REQUIRED if left else c.State.RUNNING, questions=left))
        return bool(taken)

    async def cancel(self, key):
        self.jobs[key].must_stop = True


def schema_of(name):
    properties = {parameter: {"type": type} for parameter, type in PARAMETERS[name].items()}
    required = [] if name in (fixtures.ASK, fixtures.ACT) else [*properties][:1]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def fits(task, owner, query):
    """No fixture here names approvers, so an inbox has only the caller's own tasks."""
    return (
        task.owner.is_same_actor(owner)
        and (task.status.questions or not query.inbox)
        and task.status.listed_state in query.states
        and query.conversation_id in (None, task.conversation_id)
        and task.updated_at >= query.updated_since
    )


def reply(text, append=False):
    return c.Chunk(c.Artifact(c.REPLY, (c.TextPart(text),)), append)


def result(text):
    return [reply(text), c.Status(c.State.COMPLETED)]


def asking(*questions):
    return [c.Status(c.State.INPUT_REQUIRED, questions=questions)]


def count(job, to, pause=0, until_restart=False):
    done = sum(isinstance(event.body, c.Chunk) for event in job.events)
    if done == to:
        return [c.Status(c.State.COMPLETED)]
    return [reply(f"{done + 1} here\n", append=done > 0)] if time.time() >= job.events[-1].at + pause else []


def ask(job, questions=1, together=False):
    wanted = [c.Question(str(it), f"Word {it}?", {"type": "string"}) for it in range(1, questions + 1)]
    if left := [it for it in wanted if it.id not in job.answers]:
        return asking(*(left if together else left[:1]))
    return result(" ".join(job.answers[it.id].value or "" for it in wanted))


def act(job, approval=False, until_restart=False):
    if approval and not job.answers:
        return asking(c.Question("act", "Go ahead?", c.DECISION, approval=c.ApprovalRequest("act", {})))
    is_approved = all(it.value and it.value["approved"] for it in job.answers.values())
    return result(f"dispatched {int(is_approved)}")


def fail(job, public):
    return [c.Status(c.State.FAILED, fixtures.PUBLIC_ERROR if public else fixtures.PRIVATE_ERROR, internal=not public)]


NEXT_EVENTS = {
    fixtures.ECHO: lambda job, text: result(text),
    fixtures.COUNT: count,
    fixtures.WAIT: lambda job, seconds: result("done") if time.time() >= job.task.created_at + seconds else [],
    fixtures.ASK: ask,
    fixtures.FAIL: fail,
    fixtures.ACT: act,
}


async def work(jobs):
    while True:
        for job in jobs.values():
            state = job.task.status.state
            if job.must_stop and not state.is_terminal:
                job.record(c.Status(c.State.CANCELED))
            elif state == c.State.QUEUED:
                job.record(c.Status(c.State.RUNNING))
            elif state == c.State.RUNNING:
                job.record(*NEXT_EVENTS[job.request.name](job, **job.request.arguments))
        await asyncio.sleep(POLL)


@asynccontextmanager
async def open_host(jobs):
    worker = asyncio.create_task(work(jobs))
    try:
        yield Host(Minimal(jobs))
    finally:
        worker.cancel()
        await asyncio.wait([worker])
