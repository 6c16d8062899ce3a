"""Views and events, written as A2A tasks and updates."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Final

from a2a import types as a2a
from google.protobuf.timestamp_pb2 import Timestamp

from durabridge.contract import (
    AUTH_REQUIRED,
    REPLY,
    Artifact,
    Chunk,
    DataPart,
    Event,
    Message,
    Part,
    State,
    Status,
    TextPart,
)
from durabridge.gateway import TaskView, usage_texts
from durabridge_a2a import questions, records
from durabridge_a2a.inserts import Inserts

STATES: Final = {
    State.QUEUED: a2a.TaskState.TASK_STATE_SUBMITTED,
    State.RUNNING: a2a.TaskState.TASK_STATE_WORKING,
    State.SLEEPING: a2a.TaskState.TASK_STATE_WORKING,
    State.BLOCKED: a2a.TaskState.TASK_STATE_WORKING,
    State.INPUT_REQUIRED: a2a.TaskState.TASK_STATE_INPUT_REQUIRED,
    AUTH_REQUIRED: a2a.TaskState.TASK_STATE_AUTH_REQUIRED,
    State.COMPLETED: a2a.TaskState.TASK_STATE_COMPLETED,
    State.FAILED: a2a.TaskState.TASK_STATE_FAILED,
    State.REJECTED: a2a.TaskState.TASK_STATE_REJECTED,
    State.CANCELED: a2a.TaskState.TASK_STATE_CANCELED,
}


@dataclass(frozen=True)
class Writer:
    """Writes for one task."""

    view: TaskView
    download: records.Download
    inserts: Inserts | None = None
    for_adk: bool = False

    async def task(self, history_length: int | None = None, *, artifacts: bool = True) -> a2a.Task:
        view, messages = self.view, self.view.content.messages
        if history_length is not None:  # cut first, so that no file is fetched for nothing
            messages = messages[max(0, len(messages) - history_length) :]
        return a2a.Task(
            id=view.key,
            context_id=view.conversation_id,
            status=await self._status(view.status, view.updated_at),
            history=[await self._message(message) for message in messages],
            artifacts=[await self._artifact(artifact) for artifact in view.content.artifacts if artifacts],
            metadata={"usage": usage_texts(view.usage)} if view.usage else None,
        )

    async def update(self, event: Event) -> a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent | None:
        """None for a message: a task's stream has no place for one, and a question is in the status."""
        task_id, context_id = self.view.key, self.view.conversation_id
        match event.body:
            case Status() as status:
                return a2a.TaskStatusUpdateEvent(
                    task_id=task_id, context_id=context_id, status=await self._status(status, event.at)
                )
            case Chunk(artifact, append, last):
                return a2a.TaskArtifactUpdateEvent(
                    task_id=task_id,
                    context_id=context_id,
                    artifact=await self._artifact(artifact),
                    append=append,
                    # ADK would save the last chunk as the whole answer.
                    last_chunk=last and not (self.for_adk and artifact.name == REPLY),
                )
        return None

    async def _status(self, status: Status, at: float) -> a2a.TaskStatus:
        microseconds = round(at * 1e6)
        seconds, nanos = divmod(microseconds * 1000, 10**9)
        id, message = f"{self.view.key}-{microseconds}", status.message
        if status.questions:
            message = questions.describe(id, status.questions, self.view.key if self.for_adk else None)
        elif status.text and not message:
            message = Message(id, "agent", (TextPart(status.text),))
        return a2a.TaskStatus(
            state=STATES[status.listed_state],
            timestamp=Timestamp(seconds=seconds, nanos=nanos),
            message=await self._message(message) if message else None,
        )

    async def _message(self, message: Message) -> a2a.Message:
        view = self.view
        return await records.write_message(message, view.key, view.conversation_id, self.download, self.inserts)

    async def _artifact(self, artifact: Artifact) -> a2a.Artifact:
        if any(isinstance(part, DataPart) for part in artifact.parts) and self._takes_text_only:
            artifact = replace(artifact, parts=tuple(map(_as_text, artifact.parts)))
        return await records.write_artifact(artifact, self.download, self.inserts)

    @cached_property
    def _takes_text_only(self) -> bool:
        modes = next((it.accepts for it in reversed(self.view.content.messages) if it.accepts), ())
        return _takes(modes, "text/plain") and not _takes(modes, "application/json")


def _as_text(part: Part) -> Part:
    return records.as_json_text(part) if isinstance(part, DataPart) else part


def _takes(modes: tuple[str, ...], media_type: str) -> bool:
    """Older clients say just "text" or "data"."""
    patterns = (mode.partition(";")[0].strip().lower() for mode in modes)
    return any(fnmatchcase(media_type, {"text": "text/*", "data": "*/json"}.get(it, it)) for it in patterns)
