"""A task in a test: what it has come to, and what the world can do to it."""

import json
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from durabridge.app import Running
from durabridge.contract import REPLY, Answer, DataPart, FilePart, Part, Question, State, Task, TaskKey, TextPart
from durabridge.engine.ctx.actions import Done
from durabridge.engine.errors import ActionFailed
from durabridge.engine.family.records import result_of
from durabridge.engine.task.records import read_all_calls, shown_name
from durabridge.engine.values import Codec, as_json
from durabridge.testing.stubs import AUTOMATIC


class TaskUnderTest:
    """Each method returns once every task has run as far as it can, and the attributes are then up to date."""

    state: State
    status: str
    """Its progress or the reason for its ending, as its client reads it."""
    questions: dict[str, Question]
    """The open questions and approvals by id, whoever they are for."""
    reply: str
    artifacts: dict[str, Any]
    """By name: bytes for a file, and otherwise data."""
    steps: dict[str, Any]
    """The result of each step, action, undo and child that succeeded, as plain JSON data, in their order."""
    usage: dict[str, Decimal]
    """What its steps and its children have reported with `spend`, by unit."""
    problem: str | None
    """The private reason why it is blocked, or failed."""
    conversation_id: str
    children: list["TaskUnderTest"]
    """Its child tasks, in the order in which they began."""

    def __init__(self, running: Running, task: Task, codec: Codec, settle: Callable[[], Awaitable[None]]) -> None:
        self.key = task.key
        self.name = task.manifest.name
        self.tick = task.tick
        self._running = running
        self._identity = task.owner
        self._codec = codec
        self._settle = settle
        self._returned: Any = None

    def __repr__(self) -> str:
        return f"<task {self.state}: {self.problem or ', '.join(self.questions) or self.status or self.reply}>"

    @property
    def result(self) -> Any:
        """What it returned, as its annotation's type, or else what it wrote. Fails unless it has completed."""
        if self.state != State.COMPLETED:
            raise AssertionError(f"There is no result yet, or there will be none: {self!r}")
        with suppress(ValidationError):  # text that it wrote need not fit the annotation
            return self._codec.accept(self._returned)
        return self._returned

    async def answer(self, id: str, value: Any) -> None:
        await self._answer(id, Answer(to_jsonable_python(value, by_alias=True)), None)

    async def decline(self, id: str) -> None:
        await self._answer(id, Answer(declined=True), None)

    async def approve(self, id: str, *, by: str | None = None) -> None:
        """As the actor `by`, or else as the owner."""
        await self._answer(id, Answer({"approved": True}), by)

    async def deny(self, id: str, reason: str = "", *, by: str | None = None) -> None:
        await self._answer(id, Answer({"approved": False, "reason": reason}), by)

    async def send(self, name: str, value: Any = None) -> None:
        await self._running.supervisor.send(self.key, name, value)
        await self._settle()

    async def cancel(self) -> None:
        await self._running.gateway.cancel(self._identity, self.key)
        await self._settle()

    async def resolve(self, action: str, outcome: Done | ActionFailed) -> None:
        await self._running.supervisor.resolve(self.key, action, outcome, by="test")
        await self._settle()

    async def _answer(self, id: str, answer: Answer, by: str | None) -> None:
        identity = replace(self._identity, actor_id=by or self._identity.actor_id)
        named = [it for it in self.questions if re.fullmatch(f"(.+/)?{re.escape(id)}({AUTOMATIC})?", it)]
        if id not in self.questions and len(named) == 1:  # an @action's by its function's name, a child's by its own
            [id] = named
        if id not in self.questions:
            raise AssertionError(f"The question {id!r} is not open: {self!r}")
        deciders = self.questions[id].approvers or (self._identity.actor_id,)
        if identity.actor_id not in deciders:
            raise AssertionError(f"{id!r} is for {', '.join(deciders)} to answer, and not {identity.actor_id}.")
        await self._running.gateway.answer(identity, self.key, {id: answer})
        await self._settle()

    async def refresh(self, tasks: Mapping[TaskKey, "TaskUnderTest"]) -> None:
        running = self._running
        view = await running.gateway.get(self._identity, self.key)
        task = await running.supervisor.get(self.key)
        assert task is not None
        self.state = view.status.state
        self.status = view.status.text
        self.conversation_id = view.conversation_id
        self.usage = await running.gateway.usage.of_task(view)
        self.questions = {question.id: question for question in task.status.questions}
        self.artifacts = {it.name: await self._value(it.parts[0]) for it in view.content.artifacts if it.parts}
        self._returned = self.artifacts.pop(REPLY, None)
        self.reply = view.content.reply.text if isinstance(view.content.reply, TextPart) else ""
        is_stuck = self.state == State.BLOCKED or view.status.internal
        self.problem = await running.supervisor.problem(self.key) if is_stuck else None
        calls = sorted((await read_all_calls(running.store, self.key)).items(), key=lambda it: it[1].turn)
        mail = await running.store.records(self.key, "mail")
        values = [(name, result_of(call, mail)) for name, call in calls if call.kind not in ("ask", "receive", "wait")]
        started = {call.child for _, call in calls if call.child}
        self.children = [task for key, task in tasks.items() if key in started] if started else []
        self.steps = {shown_name(name): json.loads(as_json(value)) for name, value in values if value}

    async def _value(self, part: Part) -> Any:
        if isinstance(part, FilePart):
            return await self._running.supervisor.file(self.key, part.id)
        return part.data if isinstance(part, DataPart) else part.text
