"""Projections: everything that leaves for a client is rebuilt here from a list of allowed fields."""

from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Final

from durabridge.contract import (
    ApprovalOutcome,
    ApprovalRequest,
    Content,
    Event,
    Identity,
    Preview,
    Question,
    State,
    Status,
    Subscription,
    Task,
    TaskKey,
    TaskSpec,
)
from durabridge.contract.excerpts import one_line

INTERNAL_ERROR: Final = "Internal error"
WAITING_FOR_APPROVERS: Final = "Waiting for approval."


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
    first_event: int
    content: Content
    usage: dict[str, Decimal] = field(default_factory=dict, hash=False)
    turn_id: str = field(default="", repr=False)  # see `Task`
    title: str = ""
    preview: Preview = field(default_factory=Preview)
    parent: TaskKey | None = None
    cancel_requested: bool = False
    wakes_at: float | None = None


@dataclass(frozen=True, slots=True)
class Waiting:
    """A question that someone is asked. `requester` owns the task, of which an approver learns nothing else.

    Only an approval that is over has an `outcome`.
    """

    key: TaskKey
    question: Question
    requester: str = ""
    outcome: ApprovalOutcome | None = None


@dataclass(frozen=True, slots=True)
class Notification:
    """One event for a bridge's sink. `view` has no content, and is for its ids."""

    subscription: Subscription
    owner: Identity
    view: TaskView
    event: Event


def project_task(task: Task, content: Content | None = None) -> TaskView:
    return TaskView(
        key=task.key,
        name=task.manifest.name,
        conversation_id=task.conversation_id,
        status=project_status(task.status),
        revision=task.revision,
        created_at=task.created_at,
        updated_at=task.updated_at,
        first_event=task.first_event,
        content=content or Content(),
        usage=dict(task.usage),
        turn_id=task.turn_id,
        title=one_line(task.title),
        preview=project_preview(task),
        parent=task.lineage[-1] if task.lineage else None,
        cancel_requested=task.cancel_requested and not task.status.state.is_terminal,
        wakes_at=task.wakes_at if task.status.state == State.SLEEPING else None,
    )


def project_preview(task: Task) -> Preview:
    """A title takes the place of the message, and a reply is a result only once the task is completed."""
    message = "" if task.title else one_line(task.preview.message)
    return Preview(message, one_line(task.preview.reply) if task.status.state == State.COMPLETED else "")


def project_spec(spec: TaskSpec) -> TaskSpec:
    """The catalogue lives as long as the app, so its schemas are the one thing that a reader gets a copy of."""
    return replace(spec, input_schema=_copied(spec.input_schema), output_schema=_copied(spec.output_schema))


def project_event(event: Event) -> Event:
    body = project_status(event.body) if isinstance(event.body, Status) else event.body
    return Event(event.id, event.at, body)


def project_question(question: Question) -> Question:
    approval = question.approval and ApprovalRequest(question.approval.tool, question.approval.details)
    return Question(
        question.id,
        question.prompt,
        question.schema,
        question.expires_at,
        approval,
        (),
        question.message,
        question.auth,
        refused=question.refused,
    )


def project_waiting(task: Task, question: Question) -> Waiting:
    return Waiting(task.key, project_question(question), task.owner.actor_id)


def questions_for(identity: Identity, task: Task) -> list[Question]:
    """The open questions that this caller may see and answer."""
    return [question for question in task.status.questions if is_for(identity, task, question)]


def is_for(identity: Identity, task: Task, question: Question) -> bool:
    actors = question.approvers or (task.owner.actor_id,)
    return identity.tenant_id == task.owner.tenant_id and identity.actor_id in actors


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _copied(item) for name, item in value.items()}
    return [_copied(item) for item in value] if isinstance(value, list) else value


def project_status(status: Status) -> Status:
    own = tuple(project_question(question) for question in status.questions if not question.approvers)
    text = WAITING_FOR_APPROVERS if status.questions and not own else status.text
    if status.internal:
        return Status(status.state, INTERNAL_ERROR, internal=True)
    return Status(status.state, text, own, message=status.message if text == status.text else None)
