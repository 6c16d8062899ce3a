"""Listing, reading and cancelling tasks."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Self

from pydantic import Field
from pydantic_core import to_json
from starlette.responses import Response

from durabridge.contract import AUTH_REQUIRED, LISTED_STATES, DataPart, Query, State, TextPart, WrongState
from durabridge.gateway import TaskView, decode_cursor, encode_cursor
from durabridge_control import replies
from durabridge_control.api.content import Artifact, Link, Message
from durabridge_control.api.endpoint import Call, Endpoint, ListQuery, Model, moment
from durabridge_control.api.questions import Question


class Summary(Model):
    task_id: str
    state: State
    revision: int = Field(description="The id of the latest event.")
    updated_at: datetime

    @classmethod
    def of(cls, view: TaskView, **more: Any) -> Self:
        return cls(
            task_id=view.key,
            state=view.status.state,
            revision=view.revision,
            updated_at=moment(view.updated_at),
            **more,
        )


class Listed(Summary):
    name: str
    conversation_id: str
    created_at: datetime
    status_text: str

    @classmethod
    def of(cls, view: TaskView, **more: Any) -> Self:
        return super().of(
            view,
            name=view.name,
            conversation_id=view.conversation_id,
            created_at=moment(view.created_at),
            status_text=view.status.text,
            **more,
        )


class Full(Listed):
    questions: list[Question]
    result: Any = Field(description="What the task returned, once it is completed.")
    messages: list[Message]
    artifacts: list[Artifact]


class TaskQuery(ListQuery):
    state: State | None = None
    conversation_id: str | None = None


class TaskPage(Model):
    tasks: list[Listed]
    next_cursor: str | None


class CancelReceipt(Model):
    task_id: str
    delivery_pending: bool = Field(description="The cancel is stored, and no worker could be told of it yet.")


async def list_tasks(call: Call) -> TaskPage:
    """List your tasks, newest status first."""
    asked = call.query(TaskQuery)
    states = frozenset([asked.state]) if asked.state else LISTED_STATES
    if asked.state == State.INPUT_REQUIRED:
        states |= {AUTH_REQUIRED}
    page = await call.gateway.list(
        call.identity, Query(states, asked.conversation_id, decode_cursor(asked.cursor), asked.limit)
    )
    return TaskPage(tasks=[Listed.of(view) for view in page.items], next_cursor=encode_cursor(page.next))


async def get_summary(call: Call) -> Summary:
    """Read a task's state, and nothing of its content."""
    return Summary.of(await call.gateway.get(call.identity, call.key, content=False))


async def get_view(call: Call) -> Response:
    """Read a task in full: its questions, messages, artifacts and result."""
    view = await call.gateway.get(call.identity, call.key)
    return await replies.gathered(full_json(view, call.link), "application/json")


async def cancel(call: Call) -> CancelReceipt:
    """Store a cancel. The work has stopped only once the state is `canceled`."""
    try:
        delivered = await call.gateway.cancel(call.identity, call.key)
    except WrongState:
        if (await call.gateway.get(call.identity, call.key, content=False)).status.state != State.CANCELED:
            raise
        delivered = True  # a repeat
    return CancelReceipt(task_id=call.key, delivery_pending=not delivered)


def full_json(view: TaskView, link: Link) -> Iterator[bytes]:
    """A `Full`, in pieces that are each made only when they are asked for."""
    reply = view.content.reply if view.status.state == State.COMPLETED else None
    yield Listed.of(view).model_dump_json().removesuffix("}").encode()
    yield b',"result":'
    yield to_json(
        reply.text if isinstance(reply, TextPart) else reply.data if isinstance(reply, DataPart) else None,
        inf_nan_mode="null",
    )
    yield from _list_field("questions", (Question.of(view.key, it) for it in view.status.questions))
    yield from _list_field("messages", map(Message.of, view.content.messages))
    yield from _list_field("artifacts", (Artifact.of(it, link) for it in view.content.artifacts))
    yield b"}"


def _list_field(name: str, items: Iterable[Model]) -> Iterator[bytes]:
    yield f',"{name}":['.encode()
    for index, item in enumerate(items):
        yield (b"," if index else b"") + to_json(item)
    yield b"]"


ENDPOINTS = (
    Endpoint("GET", "", list_tasks, query=TaskQuery, gives=TaskPage),
    Endpoint("GET", "/{taskId}", get_summary, gives=Summary),
    Endpoint("GET", "/{taskId}/view", get_view, gives=Full),
    Endpoint("POST", "/{taskId}/cancel", cancel, 202, gives=CancelReceipt, may_conflict=True),
)
