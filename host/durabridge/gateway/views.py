"""Projections: everything that leaves for a client is rebuilt here from a list of allowed fields."""

from dataclasses import dataclass
from typing import Final

from durabridge.contract import Content, Event, Question, Status, Task, TaskKey

INTERNAL_ERROR: Final = "Internal error"


@dataclass(frozen=True, slots=True)
class TaskView:
    """`revision` is the id of the last event that this view includes: follow the task from there."""

    key: TaskKey
    name: str
    conversation_id: str
    status: Status
    revision: int
    created_at: float
    updated_at: float
    content: Content


def project_task(task: Task, content: Content | None = None) -> TaskView:
    return TaskView(
        key=task.key,
        name=task.manifest.name,
        conversation_id=task.conversation_id,
        status=_project_status(task.status),
        revision=task.revision,
        created_at=task.created_at,
        updated_at=task.updated_at,
        content=content or Content(),
    )


def project_event(event: Event) -> Event:
    body = _project_status(event.body) if isinstance(event.body, Status) else event.body
    return Event(event.id, event.at, body)


def _project_status(status: Status) -> Status:
    return Status(
        state=status.state,
        text=INTERNAL_ERROR if status.internal else status.text,
        questions=tuple(Question(it.id, it.prompt, it.schema, it.expires_at) for it in status.questions),
        internal=status.internal,
    )
