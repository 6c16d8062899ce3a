"""A2A's parts, messages and artifacts as the contract's, and back. What only A2A has travels in `extra`."""

import json
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any, Final, TypeAlias, TypeVar

from a2a import types as a2a
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message as Proto

from durabridge.contract import Artifact, DataPart, Extra, FilePart, InvalidInput, Message, Part, TextPart
from durabridge_a2a.inserts import Inserts
from durabridge_a2a.numbers import from_wire, to_wire

Download: TypeAlias = Callable[[FilePart], Awaitable[bytes]]
P = TypeVar("P", a2a.Part, a2a.Message, a2a.Artifact)

MAX_STRUCT_DEPTH: Final = 28
"""Protobuf reads 100 nested messages, and each level of JSON takes three."""

MAX_PARTS: Final = 10_000
"""In a client's message. Each part is an object to store, and to build again whenever the task is read."""

MAX_MODES: Final = 100
LONG_TEXT: Final = 16 * 1024

REQUEST_METADATA: Final = "requestMetadata"


def read_part(part: a2a.Part) -> Part:
    match part.WhichOneof("content"):
        case "text":
            return TextPart(part.text, _extra(part, "metadata", "media_type", "filename"))
        case "data":
            return DataPart(read_data(part.data), _extra(part, "metadata", "media_type", "filename"))
        case "raw":
            media_type = part.media_type or "application/octet-stream"
            return FilePart.of(part.filename, media_type, part.raw, _extra(part, "metadata"))
        case "url":
            return FilePart(part.filename, part.media_type, url=part.url, extra=_extra(part, "metadata"))
    raise InvalidInput("A part is empty.")


def read_message(message: a2a.Message) -> Message:
    return Message(
        message.message_id,
        "user" if message.role == a2a.Role.ROLE_USER else "agent",
        tuple(map(read_part, message.parts)),
        extra=_extra(message, "metadata", "extensions", "reference_task_ids"),
    )


def read_request(request: a2a.SendMessageRequest) -> Message:
    if request.message.role != a2a.Role.ROLE_USER:
        raise InvalidInput("A client's message must have the role ROLE_USER.")
    if len(request.message.parts) > MAX_PARTS:
        raise InvalidInput(f"A message may have {MAX_PARTS:,} parts at most.")
    message = read_message(request.message)
    if request.metadata:
        message = replace(message, extra={**(message.extra or {}), REQUEST_METADATA: _shallow(request.metadata)})
    modes = request.configuration.accepted_output_modes
    if len(modes) > MAX_MODES or any(len(it) > 256 for it in modes):
        raise InvalidInput(f"acceptedOutputModes may list {MAX_MODES} media types at most, of 256 characters each.")
    return replace(message, accepts=tuple(modes)) if modes else message


def read_artifact(artifact: a2a.Artifact) -> Artifact:
    extra = _extra(artifact, "name", "description", "metadata", "extensions")
    return Artifact(artifact.artifact_id, tuple(map(read_part, artifact.parts)), extra)


def holds_reply(artifact: a2a.Artifact) -> bool:
    return any(part.WhichOneof("content") in ("text", "data") for part in artifact.parts)


def read_closing_message(task: a2a.Task) -> Message | None:
    """The reply of a completed task that has none in its artifacts. Many agents answer in a message."""
    if task.status.state != a2a.TaskState.TASK_STATE_COMPLETED or any(map(holds_reply, task.artifacts)):
        return None
    if task.status.HasField("message"):
        return read_message(task.status.message)
    # One from before the user's last is a question, and not the reply.
    return next((read_message(it) for it in task.history[-1:] if it.role == a2a.Role.ROLE_AGENT), None)


async def _own_bytes(file: FilePart) -> bytes:
    return file.data or b""


async def write_message(
    message: Message, task_id: str, context_id: str, download: Download = _own_bytes, inserts: Inserts | None = None
) -> a2a.Message:
    written = a2a.Message(
        message_id=message.id,
        task_id=task_id,
        context_id=context_id,
        role=a2a.Role.ROLE_USER if message.role == "user" else a2a.Role.ROLE_AGENT,
        parts=await _write_parts(message.parts, download, inserts),
    )
    return _with_extra(written, message.extra, inserts)


async def write_artifact(artifact: Artifact, download: Download, inserts: Inserts | None = None) -> a2a.Artifact:
    parts = await _write_parts(artifact.parts, download, inserts)
    return _with_extra(
        a2a.Artifact(artifact_id=artifact.name, name=artifact.name, parts=parts), artifact.extra, inserts
    )


def as_json_text(part: DataPart) -> TextPart:
    return TextPart(json.dumps(part.data, ensure_ascii=False), part.extra)


def read_data(value: Proto) -> Any:
    try:
        return from_wire(MessageToDict(value))
    except ValueError:
        raise InvalidInput("Data cannot hold NaN or Infinity.") from None


async def _write_parts(parts: Iterable[Part], download: Download, inserts: Inserts | None) -> list[a2a.Part]:
    return [_with_extra(await _write_part(part, download, inserts), part.extra, inserts) for part in parts]


async def _write_part(part: Part, download: Download, inserts: Inserts | None) -> a2a.Part:
    match part:
        case TextPart() if inserts is not None and len(part.text) > LONG_TEXT:
            return a2a.Part(text=inserts.mark(part.text))
        case TextPart():
            return a2a.Part(text=part.text)
        case DataPart() if _depth(part.data) > MAX_STRUCT_DEPTH:
            return a2a.Part(text=as_json_text(part).text, media_type="application/json")
        case DataPart():
            return _data_part(to_wire(part.data) if inserts is None else inserts.mark(to_wire(part.data)))
        case FilePart(url=""):
            return a2a.Part(raw=await download(part), filename=part.filename, media_type=part.media_type)
        case FilePart():
            return a2a.Part(url=part.url, filename=part.filename, media_type=part.media_type)


def _data_part(data: Any) -> a2a.Part:
    written = a2a.Part()
    if isinstance(data, dict):  # a few times as fast as ParseDict
        written.data.struct_value.SetInParent()
        written.data.struct_value.update(data)
    else:
        ParseDict(data, written.data)
    return written


def _extra(source: Proto, *names: str) -> Extra:
    extra = {
        field.name: _shallow(value) if field.name == "metadata" else value if isinstance(value, str) else list(value)
        for field, value in source.ListFields()
        if field.name in names
    }
    return extra or None


def _shallow(metadata: Proto) -> Any:
    if _depth(value := read_data(metadata)) > MAX_STRUCT_DEPTH:
        raise InvalidInput(f"Metadata may nest {MAX_STRUCT_DEPTH} deep at most.")
    return value


def _with_extra(target: P, extra: Extra, inserts: Inserts | None) -> P:
    if extra and (metadata := extra.get("metadata")):
        if inserts is not None and not _is_short_text(metadata):
            metadata = inserts.mark(metadata)
        target.metadata.update(metadata)  # a few times as fast as ParseDict
        extra = {name: value for name, value in extra.items() if name != "metadata"}
    return ParseDict(extra, target, ignore_unknown_fields=True) if extra else target


def _is_short_text(metadata: dict[str, Any]) -> bool:
    return len(metadata) < 4 and all(isinstance(it, str) and len(it) < LONG_TEXT for it in metadata.values())


def _depth(data: object) -> int:
    if not isinstance(data, dict | list):
        return 0
    return 1 + max(map(_depth, data.values() if isinstance(data, dict) else data), default=0)
