"""A host and a supervisor over a plain jobs table, for one process. None of durabridge's engine is used.

Each method writes in one transaction with no `await` inside it, which is all the locking that one process needs.
"""

import asyncio
import json
import secrets
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter

from durabridge import contract as c

SCHEMA = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS jobs (
    key TEXT PRIMARY KEY, owner TEXT, conversation TEXT, retry_key TEXT, fingerprint TEXT, arguments TEXT,
    state TEXT, updated REAL, task TEXT, memory TEXT DEFAULT '{}', UNIQUE (owner, retry_key));
CREATE INDEX IF NOT EXISTS conversations ON jobs (conversation);
CREATE TABLE IF NOT EXISTS events (key TEXT, id INTEGER, event TEXT, PRIMARY KEY (key, id));
"""
TASK, EVENT = TypeAdapter(c.Task), TypeAdapter(c.Event)

Work = Callable[["Jobs", c.TaskKey, dict[str, Any]], Awaitable[c.Status]]
"""Runs a job, or carries on with it from its memory, and returns how it ended."""


class Jobs(c.Supervisor):
    def __init__(self, db: sqlite3.Connection, specs: Sequence[c.TaskSpec], work: Work) -> None:
        self.db, self.specs, self.work = db, specs, work
        self.running: dict[c.TaskKey, asyncio.Task[None]] = {}
        self.changed = asyncio.Event()

    def catalogue(self) -> Sequence[c.TaskSpec]:
        return self.specs

    async def create(
        self, identity: c.Identity, request: c.Admission, *, policy_revision: str = "", grants: Iterable[str] = ()
    ) -> c.TaskKey:
        owner, conversation = owner_of(identity), request.conversation_id or secrets.token_hex(16)
        sql = "SELECT key, fingerprint FROM jobs WHERE owner = ? AND retry_key = ?"
        for key, fingerprint in self.db.execute(sql, (owner, request.idempotency_key)).fetchall():
            if fingerprint != request.fingerprint:
                raise c.InvalidInput("This id was already used for other content.")
            return key
        if self.db.execute(
            "SELECT 1 FROM jobs WHERE conversation = ? AND owner != ?", (conversation, owner)
        ).fetchall():
            raise c.InvalidInput("This conversation id cannot be used.")
        key, queued, now = self.new_key(), c.Status(c.State.QUEUED), time.time()
        manifest = c.Manifest(request.name, "1", "")
        task = c.Task(key, identity, manifest, conversation, queued, 0, now, now, policy_revision, tuple(grants))
        row = (key, owner, conversation, request.idempotency_key, request.fingerprint, json.dumps(request.arguments))
        self.db.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, '', 0, ?, '{}')", (*row, TASK.dump_json(task)))
        self.begin(key, request)
        return key

    def new_key(self) -> c.TaskKey:
        return secrets.token_hex(16)

    async def get(self, key: c.TaskKey) -> c.Task | None:
        return self.task(key) if self.db.execute("SELECT 1 FROM jobs WHERE key = ?", (key,)).fetchall() else None

    async def list(self, owner: c.Identity, query: c.Query) -> c.Page[c.Task]:
        states = [c.State.INPUT_REQUIRED] if query.inbox else [*query.states]
        chosen = """FROM jobs WHERE owner = ? AND state IN (SELECT value FROM json_each(?))
                    AND conversation = ifnull(?, conversation) AND updated >= ?"""
        choice = (owner_of(owner), json.dumps(states), query.conversation_id, query.updated_since)
        sql = f"SELECT task {chosen} AND (updated, key) < (?, ?) ORDER BY updated DESC, key DESC LIMIT ?"
        rows = self.db.execute(sql, (*choice, *(query.before or (1e99, "")), query.limit + 1)).fetchall()
        tasks = tuple(TASK.validate_json(task) for (task,) in rows[: query.limit])
        [(total,)] = self.db.execute(f"SELECT count(*) {chosen}", choice)
        return c.Page(tasks, (tasks[-1].updated_at, tasks[-1].key) if len(rows) > query.limit else None, total)

    async def events(self, key: c.TaskKey, after: int, *, wait: float = 0) -> Sequence[c.Event]:
        sql = "SELECT event FROM events WHERE key = ? AND id > ? ORDER BY id LIMIT 256"
        with suppress(TimeoutError):
            async with asyncio.timeout(wait):
                while not (rows := self.db.execute(sql, (key, after)).fetchall()):
                    await self.changed.wait()
        return [EVENT.validate_json(event) for (event,) in rows]

    async def answer(self, key: c.TaskKey, answers: Mapping[str, c.Answer], message: c.Message | None) -> bool:
        questions = self.task(key).status.questions
        taken = {f"answer {it.id}": asdict(answers[it.id]) for it in questions if it.id in answers}
        if taken:
            left = tuple(it for it in questions if it.id not in answers)
            status = c.Status(c.State.INPUT_REQUIRED if left else c.State.RUNNING, questions=left)
            self.record(key, *filter(None, [message, status]), remember=taken)
        return bool(taken)

    async def cancel(self, key: c.TaskKey) -> None:
        if not self.task(key).status.state.is_terminal:
            self.record(key, remember={"cancel": True})
            if job := self.running.get(key):
                job.cancel()

    # The rest is this supervisor's own, and no part of the contract.

    def begin(self, key: c.TaskKey, request: c.Admission) -> None:
        """Commits a new job with its first events."""
        self.record(key, *filter(None, [request.message, c.Status(c.State.QUEUED)]))

    def task(self, key: c.TaskKey) -> c.Task:
        return TASK.validate_json(self.column("task", key))

    def memory(self, key: c.TaskKey) -> dict[str, Any]:
        return json.loads(self.column("memory", key))

    def column(self, name: str, key: c.TaskKey) -> str:
        return self.db.execute(f"SELECT {name} FROM jobs WHERE key = ?", (key,)).fetchall()[0][0]

    def record(self, key: c.TaskKey, *bodies: c.EventBody, remember: Mapping[str, Any] | None = None) -> None:
        """Commit events together with what the job must remember of them."""
        task, now = self.task(key), time.time()
        with self.db:
            for body in bodies:
                task = replace(task, revision=task.revision + 1)
                if isinstance(body, c.Status):
                    task = replace(task, status=body, updated_at=now)
                event = EVENT.dump_json(c.Event(task.revision, now, body))
                self.db.execute("INSERT INTO events VALUES (?, ?, ?)", (key, task.revision, event))
            memory = json.dumps({**self.memory(key), **(remember or {})})
            row = (task.status.listed_state, task.updated_at, TASK.dump_json(task), memory, key)
            self.db.execute("UPDATE jobs SET state = ?, updated = ?, task = ?, memory = ? WHERE key = ?", row)
        self.changed.set()
        self.changed = asyncio.Event()

    def start(self, key: c.TaskKey) -> None:
        if key not in self.running and not self.task(key).status.state.is_terminal:
            self.running[key] = asyncio.create_task(self.run(key))
            self.running[key].add_done_callback(lambda job: self.conclude(key, job))

    async def run(self, key: c.TaskKey) -> None:
        if self.memory(key).get("cancel"):
            raise asyncio.CancelledError
        if self.task(key).status.state == c.State.QUEUED:
            self.record(key, c.Status(c.State.RUNNING))
        self.record(key, await self.work(self, key, json.loads(self.column("arguments", key))))

    def conclude(self, key: c.TaskKey, job: asyncio.Task[None]) -> None:
        """A job that a shutdown stopped stays as it is, for the next process."""
        del self.running[key]
        if job.cancelled() and self.memory(key).get("cancel"):
            self.record(key, c.Status(c.State.CANCELED))
        elif not job.cancelled() and job.exception():
            self.record(key, c.Status(c.State.FAILED, repr(job.exception()), internal=True))


class JobsHost:
    def __init__(self, jobs: Jobs) -> None:
        self.supervisor = jobs

    async def admit(self, identity: c.Identity, request: c.Admission) -> c.TaskKey:
        return await self.supervisor.create(identity, request)

    async def authorize(self, identity: c.Identity, task: c.Task, operation: c.Operation) -> bool:
        return True  # the gateway has checked that the task is the caller's

    async def wake(self, key: c.TaskKey) -> None:
        self.supervisor.start(key)


def owner_of(identity: c.Identity) -> str:
    return json.dumps([identity.tenant_id, identity.actor_id])


@asynccontextmanager
async def open_host(
    path: str, specs: Sequence[c.TaskSpec], work: Work, kind: type[Jobs] = Jobs
) -> AsyncIterator[JobsHost]:
    with closing(sqlite3.connect(path)) as db:
        db.executescript(SCHEMA)
        jobs = kind(db, specs, work)

        async def sweep() -> None:
            """Wakes are hints. This finds what a restart cut off, and what no wake came for."""
            while True:
                for (key,) in db.execute("SELECT key FROM jobs WHERE state IN ('queued', 'running', 'input_required')"):
                    jobs.start(key)
                await asyncio.sleep(1)

        sweeper = asyncio.create_task(sweep())
        try:
            yield JobsHost(jobs)
        finally:
            for task in (tasks := [sweeper, *jobs.running.values()]):
                task.cancel()
            await asyncio.wait(tasks)
