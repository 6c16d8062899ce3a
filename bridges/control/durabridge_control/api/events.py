"""A task's journal as server-sent events."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing, suppress
from datetime import datetime

from pydantic import Field
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from durabridge import contract
from durabridge.contract import Event, InvalidInput, RequestError, State
from durabridge_control import replies
from durabridge_control.api.content import Artifact, Link, Message
from durabridge_control.api.endpoint import ApiCall, Endpoint, Model, moment
from durabridge_control.api.questions import Question


class EventsQuery(Model):
    follow: bool = Field(default=False, description="Stay open until the task ends.")


class StatusEvent(Model):
    state: State
    status_text: str
    questions: list[Question]
    at: datetime


class ArtifactEvent(Artifact):
    append: bool = Field(description="If false, this replaces the artifact.")
    last: bool


async def events(call: ApiCall) -> ASGIApp:
    """Read a batch of the task's events as SSE: `status`, `message` and `artifact`. Resume with Last-Event-ID."""
    gateway, identity, key = call.gateway, call.identity, call.key
    follow = call.query(EventsQuery).follow
    after = last_event_id(call.request)
    batch = await gateway.events(identity, key, after)

    def frame(event: Event) -> ServerSentEvent:
        kind, data = event_data(key, event, call.link)
        # ASCII only, so that no client can take a character in a user's text for the end of a line.
        return ServerSentEvent(data.model_dump_json(ensure_ascii=True), event=kind, id=str(event.id))

    if not follow:
        return await replies.gathered((frame(event).encode() for event in batch), "text/event-stream")

    async def frames() -> AsyncIterator[ServerSentEvent]:
        for event in batch:
            yield frame(event)
            await asyncio.sleep(0)  # sending does not always yield to the event loop
        last_sent = batch[-1].id if batch else after or 0
        with suppress(RequestError):  # the stream ends, and the client gets the error when it reconnects
            async with aclosing(gateway.follow(identity, key, last_sent)) as live:
                async for event in live:
                    yield frame(event)
                    await asyncio.sleep(0)

    async def stream(scope: Scope, receive: Receive, send: Send) -> None:
        with slot:
            await EventSourceResponse(frames(), ping=gateway.settings.keep_alive_seconds)(scope, receive, send)

    # The stream is counted before the reply begins, so that a caller with too many gets an error status.
    slot = ExitStack()
    slot.enter_context(gateway.open_stream(identity))
    return stream


def event_data(key: str, event: contract.Event, link: Link) -> tuple[str, Model]:
    """An event's type and its data."""
    match event.body:
        case contract.Status(state, text, questions):
            asked = [Question.of(key, question) for question in questions]
            return "status", StatusEvent(state=state, status_text=text, questions=asked, at=moment(event.at))
        case contract.Chunk(artifact, append, last):
            return "artifact", ArtifactEvent.of(artifact, link, append=append, last=last)
        case contract.Message() as message:
            return "message", Message.of(message)


def last_event_id(request: Request) -> int | None:
    values = request.headers.getlist("last-event-id")
    if not values:
        return None
    if len(values) > 1 or not re.fullmatch(r"[0-9]{1,64}", values[0]):
        raise InvalidInput("Last-Event-ID must be the id of an event, which is a whole number.")
    return int(values[0])


ENDPOINTS = (
    Endpoint("GET", "/{taskId}/events", events, query=EventsQuery, gives="text/event-stream", may_conflict=True),
)
