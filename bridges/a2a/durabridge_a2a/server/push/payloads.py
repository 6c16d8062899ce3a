"""What a webhook is sent: 1.0 gets each update as a stream would, and 0.3 the whole task as it stood at each status."""

import math
from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial
from typing import Any, Final, TypeAlias

from a2a import types as a2a
from a2a.compat.v0_3.conversions import to_compat_task
from a2a.utils.proto_utils import to_stream_response
from google.protobuf.json_format import MessageToDict
from pydantic_core import to_json

from durabridge.contract import Chunk, Content, DataPart, Event, FilePart, Status
from durabridge.gateway import Gateway, Notification, TaskView
from durabridge_a2a.inserts import Inserts
from durabridge_a2a.server.outbound import STATES, Writer

Written: TypeAlias = a2a.Task | a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent

SHORTENED: Final = "shortened"
"""The key in `metadata` that tells a receiver to read the task for the rest."""


class Payload:
    """A JSON body, to be sent once. Its length is known before any of its files is read."""

    def __init__(self, gateway: Gateway, notification: Notification) -> None:
        self.length = 0
        self._read_file = partial(gateway.read_file, notification.owner, notification.view.key)
        self._speaks_0_3 = notification.subscription.config["speaks_0_3"]
        self._inserts = Inserts()
        self._document = b""

    def pieces(self) -> AsyncGenerator[bytes]:
        return self._inserts.stream(self._document)

    async def write(self, view: TaskView, event: Event, *, shortened: bool = False) -> "Payload":
        writer = Writer(view, self._mark_file, self._inserts)
        written = await (writer.task() if self._speaks_0_3 else writer.update(event))
        assert written is not None
        return self._holding(written, shortened=shortened)

    def write_state(self, view: TaskView) -> "Payload":
        status = a2a.TaskStatus(state=STATES[view.status.listed_state])
        status.timestamp.FromMicroseconds(round(view.updated_at * 1e6))
        if self._speaks_0_3:
            return self._holding(a2a.Task(id=view.key, context_id=view.conversation_id, status=status), shortened=True)
        update = a2a.TaskStatusUpdateEvent(task_id=view.key, context_id=view.conversation_id, status=status)
        return self._holding(update, shortened=True)

    def _holding(self, written: Written, *, shortened: bool) -> "Payload":
        if shortened:
            written.metadata[SHORTENED] = True
        self._document = self._inserts.fill(to_json(_as_json(written)))  # which leaves the markers of files
        self.length += len(self._document)
        return self

    async def _mark_file(self, file: FilePart) -> bytes:
        marker = self._inserts.mark_file(partial(self._read_file, file))
        self.length += _base64_length(file.size) - _base64_length(len(marker))
        return marker


async def whole_payload(gateway: Gateway, notification: Notification) -> Payload | None:
    """None for an event that this version of A2A does not send."""
    owner, view, event = notification.owner, notification.view, notification.event
    speaks_0_3 = notification.subscription.config["speaks_0_3"]
    match event.body:
        case Status() if speaks_0_3:
            view = await gateway.get_as_of(owner, view.key, event)
        case Status():
            pass
        case Chunk(artifact) if not speaks_0_3:
            if any(isinstance(part, DataPart) for part in artifact.parts):
                view = await gateway.get(owner, view.key)  # its messages say what the client accepts
        case _:
            return None
    return await Payload(gateway, notification).write(view, event)


async def shorter_payloads(gateway: Gateway, notification: Notification) -> list[Payload]:
    """For a status that was refused: without the task's history and artifacts, and then its state alone."""
    event, status = notification.event, notification.event.body
    if not isinstance(status, Status):
        return []
    view = replace(notification.view, status=status, updated_at=event.at, content=Content())
    payloads = []
    if notification.subscription.config["speaks_0_3"]:
        payloads.append(await Payload(gateway, notification).write(view, event, shortened=True))
    if status.text or status.message or status.questions:
        payloads.append(Payload(gateway, notification).write_state(view))
    return payloads


def _as_json(written: Written) -> dict[str, Any]:
    if isinstance(written, a2a.Task):
        return to_compat_task(written).model_dump(mode="json", by_alias=True, exclude_none=True)
    return MessageToDict(to_stream_response(written))


def _base64_length(size: int) -> int:
    return 4 * math.ceil(size / 3)
