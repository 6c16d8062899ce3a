"""What each URL does. An endpoint's docstring is its description in the OpenAPI document."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, aclosing, suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic_core import to_json
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from durabridge.contract import (
    AUTH_REQUIRED,
    LISTED_STATES,
    DataPart,
    Event,
    FilePart,
    Identity,
    InvalidInput,
    NotFound,
    Part,
    Query,
    RequestError,
    State,
    TextPart,
    WrongState,
)
from durabridge.gateway import Gateway, decode_cursor, encode_cursor, usage_texts
from durabridge.server import identity_of
from durabridge_control import models, replies

M = TypeVar("M", bound=models.Model)


@dataclass(frozen=True, slots=True)
class Call:
    gateway: Gateway
    request: Request
    prefix: str  # as clients see it

    @property
    def identity(self) -> Identity:
        return identity_of(self.request.scope)

    @property
    def key(self) -> str:
        return str(self.request.path_params["taskId"])

    def query(self, model: type[M]) -> M:
        return model.model_validate(dict(self.request.query_params))

    def link(self, artifact: str, part: Part) -> str:
        path = f"{self.prefix}/{self.key}/artifacts/{quote(artifact, safe='')}"
        return f"{path}?file={part.id}" if isinstance(part, FilePart) else path


async def list_tasks(call: Call) -> models.TaskPage:
    """List your tasks, newest status first."""
    asked = call.query(models.TaskQuery)
    states = frozenset([asked.state]) if asked.state else LISTED_STATES
    if asked.state == State.INPUT_REQUIRED:
        states |= {AUTH_REQUIRED}
    page = await call.gateway.list(
        call.identity, Query(states, asked.conversation_id, decode_cursor(asked.cursor), asked.limit)
    )
    return models.TaskPage(tasks=[models.Listed.of(view) for view in page.items], next_cursor=encode_cursor(page.next))


async def list_questions(call: Call) -> models.QuestionPage:
    """List the questions and approvals that wait for you. `limit` counts tasks."""
    asked = call.query(models.ListQuery)
    page = await call.gateway.inbox(call.identity, Query(before=decode_cursor(asked.cursor), limit=asked.limit))
    questions = [models.Question.of(waiting.key, waiting.question) for waiting in page.items]
    return models.QuestionPage(questions=questions, next_cursor=encode_cursor(page.next))


async def upload_file(call: Call) -> models.Uploaded:
    """Upload a file for a task to take. The body is the file itself, and Content-Type its media type."""
    media_type = call.request.headers.get("content-type", "application/octet-stream")
    if media_type.lower().startswith("multipart/form-data"):
        raise InvalidInput("Send the file itself as the body, not a form: curl --data-binary @file.")
    name = call.query(models.UploadQuery).name
    uploaded = await call.gateway.upload_pieces(call.identity, name, media_type, call.request.stream())
    return models.Uploaded(id=uploaded.id, size=uploaded.size)


async def get_summary(call: Call) -> models.Summary:
    """Read a task's state, and nothing of its content."""
    return models.Summary.of(await call.gateway.get(call.identity, call.key, content=False))


async def get_view(call: Call) -> Response:
    """Read a task in full: its questions, messages, artifacts and result."""
    view = await call.gateway.get(call.identity, call.key)
    return await replies.gathered(models.full_json(view, call.link), "application/json")


async def get_usage(call: Call) -> models.Usage:
    """Read what a task and its children have used so far."""
    view = await call.gateway.get(call.identity, call.key, content=False)
    return models.Usage(used=usage_texts(await call.gateway.usage.of_task(view)))


async def get_tenant_usage(call: Call) -> models.TenantUsage:
    """Read what your tenant has used in this day, week and month. It takes the scope `usage`."""
    found = await call.gateway.usage.of_tenant(call.identity)
    periods = [models.PeriodUsage(per=it.per, label=it.label, used=usage_texts(it.used)) for it in found]
    return models.TenantUsage(periods=periods)


async def cancel(call: Call) -> models.CancelReceipt:
    """Store a cancel. The work has stopped only once the state is `canceled`."""
    try:
        delivered = await call.gateway.cancel(call.identity, call.key)
    except WrongState:
        if (await call.gateway.get(call.identity, call.key, content=False)).status.state != State.CANCELED:
            raise
        delivered = True  # a repeat
    return models.CancelReceipt(task_id=call.key, delivery_pending=not delivered)


async def answer(call: Call) -> Response:
    """Answer a question, or decide an approval."""
    reply = models.Reply.model_validate_json(await call.request.body())
    if not await call.gateway.answer(call.identity, call.key, {call.request.path_params["id"]: reply.as_answer()}):
        raise WrongState("No question with this id is open to you.")
    return Response(status_code=204)


async def download(call: Call) -> ASGIApp:
    """Download an artifact."""
    name = call.request.path_params["name"]
    artifacts = (await call.gateway.get(call.identity, call.key)).content.artifacts
    wanted = call.query(models.DownloadQuery).file
    parts = (part for artifact in artifacts if artifact.name == name for part in artifact.parts)
    match next((part for part in parts if wanted in (None, getattr(part, "id", None))), None):
        case None:
            raise NotFound("Artifact not found")
        case TextPart(text):
            return replies.saved(name, text.encode())
        case DataPart(data):
            return replies.saved(name, to_json(data))
        case FilePart(url="") as file:
            return await replies.streamed(name, file.size, call.gateway.read_file(call.identity, call.key, file))
        case FilePart():  # a redirect would carry the caller's API key to that address
            raise NotFound("This file is not kept here. The task's view has its URL.")


async def events(call: Call) -> ASGIApp:
    """Read a batch of the task's events as SSE: `status`, `message` and `artifact`. Resume with Last-Event-ID."""
    gateway, identity, key = call.gateway, call.identity, call.key
    follow, after = call.query(models.EventsQuery).follow, _last_event_id(call.request)
    batch = await gateway.events(identity, key, after)

    def frame(event: Event) -> ServerSentEvent:
        kind, data = models.event_data(key, event, call.link)
        # ASCII only, so that no client can take a character in a user's text for the end of a line.
        return ServerSentEvent(data.model_dump_json(ensure_ascii=True), event=kind, id=str(event.id))

    if not follow:
        return await replies.gathered((frame(event).encode() for event in batch), "text/event-stream")

    async def frames() -> AsyncIterator[ServerSentEvent]:
        for event in batch:
            yield frame(event)
            await asyncio.sleep(0)  # sending need not give the loop a turn
        with suppress(RequestError):  # the stream ends, and the client's reconnection is told why
            async with aclosing(gateway.follow(identity, key, batch[-1].id if batch else after or 0)) as live:
                async for event in live:
                    yield frame(event)
                    await asyncio.sleep(0)

    async def stream(scope: Scope, receive: Receive, send: Send) -> None:
        with slot:
            await EventSourceResponse(frames(), ping=gateway.settings.keep_alive_seconds)(scope, receive, send)

    slot = ExitStack()
    slot.enter_context(gateway.open_stream(identity))
    return stream


def _last_event_id(request: Request) -> int | None:
    values = request.headers.getlist("last-event-id")
    if not values:
        return None
    if len(values) > 1 or not re.fullmatch(r"[0-9]{1,64}", values[0]):
        raise InvalidInput("Last-Event-ID must be the id of an event, which is a whole number.")
    return int(values[0])


@dataclass(frozen=True, slots=True)
class Endpoint:
    method: str
    path: str
    handle: Callable[[Call], Any]
    status: int = 200
    query: type[models.Model] | None = None
    takes: type[models.Model] | str | None = None  # a model, or a media type
    gives: type[models.Model] | str | None = None
    may_conflict: bool = False


ENDPOINTS = (
    Endpoint("GET", "", list_tasks, query=models.TaskQuery, gives=models.TaskPage),
    Endpoint("GET", "/questions", list_questions, query=models.ListQuery, gives=models.QuestionPage),
    Endpoint("GET", "/usage", get_tenant_usage, gives=models.TenantUsage),
    Endpoint("POST", "/files", upload_file, 201, models.UploadQuery, "*/*", models.Uploaded),
    Endpoint("GET", "/{taskId}", get_summary, gives=models.Summary),
    Endpoint("GET", "/{taskId}/view", get_view, gives=models.Full),
    Endpoint("GET", "/{taskId}/usage", get_usage, gives=models.Usage),
    Endpoint("GET", "/{taskId}/events", events, query=models.EventsQuery, gives="text/event-stream", may_conflict=True),
    Endpoint("POST", "/{taskId}/cancel", cancel, 202, gives=models.CancelReceipt, may_conflict=True),
    Endpoint("POST", "/{taskId}/questions/{id:any_text}", answer, 204, takes=models.Reply, may_conflict=True),
    Endpoint(
        "GET",
        "/{taskId}/artifacts/{name:any_text}",
        download,
        query=models.DownloadQuery,
        gives="application/octet-stream",
    ),
)
