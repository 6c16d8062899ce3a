"""Views and events, written as A2A objects."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Final

from a2a import types as a2a
from google.protobuf.json_format import ParseDict
from google.protobuf.struct_pb2 import Value
from google.protobuf.timestamp_pb2 import Timestamp

from durabridge.contract import (
    Artifact,
    Chunk,
    DataPart,
    Event,
    FilePart,
    Message,
    Part,
    State,
    Status,
    TextPart,
)
from durabridge.gateway import TaskView
from durabridge_a2a import questions
from durabridge_a2a.numbers import to_wire

MAX_STRUCT_DEPTH: Final = 28
"""Protobuf reads 100 nested messages, and each level of JSON takes three."""

STATES: Final = {
    State.QUEUED: a2a.TaskState.TASK_STATE_SUBMITTED,
    State.RUNNING: a2a.TaskState.TASK_STATE_WORKING,
    State.SLEEPING: a2a.TaskState.TASK_STATE_WORKING,
    State.BLOCKED: a2a.TaskState.TASK_STATE_WORKING,
    State.INPUT_REQUIRED: a2a.TaskState.TASK_STATE_INPUT_REQUIRED,
    State.COMPLETED: a2a.TaskState.TASK_STATE_COMPLETED,
    State.FAILED: a2a.TaskState.TASK_STATE_FAILED,
    State.REJECTED: a2a.TaskState.TASK_STATE_REJECTED,
    State.CANCELED: a2a.TaskState.TASK_STATE_CANCELED,
}


@dataclass(frozen=True, slots=True)
class Writer:
    """Writes for one task. `download` gives a file artifact's bytes by its name."""

    view: TaskView
    download: Callable[[str], Awaitable[bytes]]

    async def task(self) -> a2a.Task:
        view = self.view
        return a2a.Task(
            id=view.key,
            context_id=view.conversation_id,
            status=self._status(view.status, view.updated_at),
            history=[self._message(message) for message in view.content.messages],
            artifacts=[await self._artifact(artifact) for artifact in view.content.artifacts],
        )

    async def update(self, event: Event) -> a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent | None:
        """None for a message: a task's stream has no place for one, and a question is in the status."""
        task_id, context_id = self.view.key, self.view.conversation_id
        match event.body:
            case Status() as status:
                return a2a.TaskStatusUpdateEvent(
                    task_id=task_id, context_id=context_id, status=self._status(status, event.at)
                )
            case Chunk(artifact, append, last):
                return a2a.TaskArtifactUpdateEvent(
                    task_id=task_id,
                    context_id=context_id,
                    artifact=await self._artifact(artifact),
                    append=append,
                    last_chunk=last,
                )
        return None

    def _status(self, status: Status, at: float) -> a2a.TaskStatus:
        timestamp = Timestamp()
        timestamp.FromMicroseconds(round(at * 1e6))
        parts: tuple[Part, ...] = (TextPart(status.text),) if status.text else ()
        if status.questions:
            parts = questions.describe(status.questions)
        message = Message(f"{self.view.key}-{timestamp.ToMicroseconds()}", "agent", parts)
        return a2a.TaskStatus(
            state=STATES[status.state], timestamp=timestamp, message=self._message(message) if parts else None
        )

    def _message(self, message: Message) -> a2a.Message:
        return a2a.Message(
            message_id=message.id,
            task_id=self.view.key,
            context_id=self.view.conversation_id,
            role=a2a.Role.ROLE_USER if message.role == "user" else a2a.Role.ROLE_AGENT,
            parts=[_part(part) for part in message.parts],
        )

    async def _artifact(self, artifact: Artifact) -> a2a.Artifact:
        part = _part(artifact.part)
        if isinstance(artifact.part, FilePart):
            part.raw = await self.download(artifact.name)
        return a2a.Artifact(artifact_id=artifact.name, name=artifact.name, parts=[part])


def _part(part: Part) -> a2a.Part:
    match part:
        case TextPart():
            return a2a.Part(text=part.text)
        case DataPart() if _depth(part.data) > MAX_STRUCT_DEPTH:
            return a2a.Part(text=json.dumps(part.data), media_type="application/json")
        case DataPart():
            return a2a.Part(data=ParseDict(to_wire(part.data), Value()))
        case FilePart():
            return a2a.Part(filename=part.filename, media_type=part.media_type)


def _depth(data: object) -> int:
    if not isinstance(data, dict | list):
        return 0
    return 1 + max(map(_depth, data.values() if isinstance(data, dict) else data), default=0)
