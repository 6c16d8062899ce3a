"""Listing, reading and cancelling tasks."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Final, Self

from pydantic import Field
from pydantic_core import to_json
from starlette.responses import Response

from durabridge.contract import AUTH_REQUIRED, LISTED_STATES, DataPart, NotFound, Query, State, TextPart, WrongState
from durabridge.gateway import TaskView, decode_cursor, encode_cursor
from durabridge_control import replies
from durabridge_control.api.content import Artifact, Link, Message
from durabridge_control.api.endpoint import ApiCall, Endpoint, ListQuery, Model, moment
from durabridge_control.api.questions import Question

_LAST_TIME: Final = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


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
    title: str = Field(description="Empty unless the task's author has given it one.")
    message_start: str = Field(description="The start of its first message, unless it has a title.")
    result_start: str = Field(description="The start of its result, once it is completed.")
    parent_id: str | None
    cancel_requested: bool = Field(description="A cancel is stored, and the task has yet to end.")
    wakes_at: datetime | None = Field(description="When a sleeping task goes on, if it waits only for the clock.")

    @classmethod
    def of(cls, view: TaskView, **more: Any) -> Self:
        return super().of(
            view,
            name=view.name,
            conversation_id=view.conversation_id,
            created_at=moment(view.created_at),
            status_text=view.status.text,
            title=view.title,
            message_start=view.preview.message,
            result_start=view.preview.reply,
            parent_id=view.parent,
            cancel_requested=view.cancel_requested,
            wakes_at=moment(view.wakes_at) if view.wakes_at and view.wakes_at < _LAST_TIME else None,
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
    search: str = Field(default="", max_length=200, description="Words to find. Read on until there is no cursor.")


class ChildQuery(Model, extra="forbid"):
    offset: int = Field(default=0, ge=0)
    limit: int = Field(default=50, ge=1, le=100)


class ChildPage(Model):
    tasks: list[Listed]
    total: int


class TaskPage(Model):
    tasks: list[Listed]
    next_cursor: str | None


class CancelReceipt(Model):
    task_id: str
    delivery_pending: bool = Field(description="The cancel is stored, and no worker could be told of it yet.")


async def list_tasks(call: ApiCall) -> TaskPage:
    """List your tasks, newest status first."""
    asked = call.query(TaskQuery)
    states = frozenset([asked.state]) if asked.state else LISTED_STATES
    if asked.state == State.INPUT_REQUIRED:
        states |= {AUTH_REQUIRED}
    query = Query(states, asked.conversation_id, decode_cursor(asked.cursor), asked.limit)
    page = await call.gateway.list(call.identity, query, search=asked.search)
    return TaskPage(tasks=[Listed.of(view) for view in page.items], next_cursor=encode_cursor(page.next))


async def get_summary(call: ApiCall) -> Summary:
    """Read a task's state, and nothing of its content."""
    return Summary.of(await call.task())


async def get_about(call: ApiCall) -> Listed:
    """Read a task as a list shows it."""
    return Listed.of(await call.task())


async def list_children(call: ApiCall) -> ChildPage:
    """List the tasks that this one has started. A page lacks those that are not stored yet, or no longer."""
    asked, gateway = call.query(ChildQuery), call.gateway
    keys = await gateway.children.keys_of(await call.task())
    children = []
    for key in keys[asked.offset : asked.offset + asked.limit]:
        with suppress(NotFound):
            children.append(Listed.of(await gateway.get(call.identity, key, content=False)))
    return ChildPage(tasks=sorted(children, key=lambda it: it.created_at), total=len(keys))


async def get_view(call: ApiCall) -> Response:
    """Read a task in full: its questions, messages, artifacts and result."""
    view = await call.gateway.get(call.identity, call.key)
    return await replies.gathered(full_json(view, call.link), "application/json")


async def cancel(call: ApiCall) -> CancelReceipt:
    """Store a cancel. The work has stopped only once the state is `canceled`."""
    try:
        delivered = await call.gateway.cancel(call.identity, call.key)
    except WrongState:
        if (await call.task()).status.state != State.CANCELED:
            raise
        delivered = True  # repeating a cancel is not an error
    return CancelReceipt(task_id=call.key, delivery_pending=not delivered)


def full_json(view: TaskView, link: Link) -> Iterator[bytes]:
    """The JSON of a `Full`, made lazily in pieces, so that a large task does not block the event loop."""
    reply = view.content.reply if view.status.state == State.COMPLETED else None
    result = reply.text if isinstance(reply, TextPart) else reply.data if isinstance(reply, DataPart) else None
    yield Listed.of(view).model_dump_json().removesuffix("}").encode()
    yield b',"result":'
    yield to_json(result, inf_nan_mode="null")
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
    Endpoint("GET", "/{taskId}/about", get_about, gives=Listed),
    Endpoint("GET", "/{taskId}/children", list_children, query=ChildQuery, gives=ChildPage),
    Endpoint("GET", "/{taskId}/view", get_view, gives=Full),
    Endpoint("POST", "/{taskId}/cancel", cancel, 202, gives=CancelReceipt, may_conflict=True),
)
