"""A2A messages, read as admissions and answers."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from a2a import types as a2a
from a2a.utils.errors import ContentTypeNotSupportedError
from google.protobuf.json_format import MessageToDict

from durabridge.contract import (
    Admission,
    DataPart,
    InvalidInput,
    Message,
    Part,
    Schema,
    TaskSpec,
    TextPart,
    alternatives,
)
from durabridge_a2a.numbers import from_wire, refuse_rounded


def read_message(message: a2a.Message) -> Message:
    if message.role != a2a.Role.ROLE_USER:
        raise InvalidInput("A client's message must have the role ROLE_USER.")
    return Message(message.message_id, "user", tuple(map(_read_part, message.parts)))


def skill_of(request: a2a.SendMessageRequest) -> str | None:
    for metadata in (request.message.metadata, request.metadata):
        if "skillId" in metadata:
            return str(metadata["skillId"])
    return None


def read_admission(request: a2a.SendMessageRequest, spec: TaskSpec) -> Admission:
    message = read_message(request.message)
    arguments = _arguments(message, spec)
    refuse_rounded(arguments, spec.input_schema)
    return Admission(spec.name, arguments, message, request.message.context_id or None, idempotency_key=message.id)


def _read_part(part: a2a.Part) -> Part:
    match part.WhichOneof("content"):
        case "text":
            return TextPart(part.text)
        case "data":
            try:
                return DataPart(from_wire(MessageToDict(part.data)))
            except ValueError:
                raise InvalidInput("A data part cannot hold NaN or Infinity.") from None
        case None:
            raise InvalidInput("A part of the message is empty.")
        case _:
            raise ContentTypeNotSupportedError("This agent takes text and data parts, not files.")


def _arguments(message: Message, spec: TaskSpec) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for part in message.parts:
        if isinstance(part, DataPart):
            if not isinstance(part.data, dict):
                raise InvalidInput("A data part must be an object that holds the task's arguments by name.")
            if twice := arguments.keys() & part.data.keys():
                raise InvalidInput(f"The argument {min(twice)!r} is in two data parts.")
            arguments |= part.data
    if not any(isinstance(part, TextPart) for part in message.parts):
        return arguments
    if name := _text_parameter(spec.input_schema, arguments):
        return arguments | {name: message.text}
    if arguments or not spec.input_schema.get("properties"):
        return arguments  # the text only goes with the request, as in "Please start."
    with suppress(ValueError, RecursionError):  # many clients can send nothing but text
        if isinstance(parsed := json.loads(message.text), dict):
            return parsed
    raise InvalidInput(
        f"{spec.name} does not take plain text. Send its arguments "
        f"({', '.join(spec.input_schema['properties'])}) in a data part."
    )


def _text_parameter(schema: Schema, given: Mapping[str, Any]) -> str | None:
    """The one string that the task still needs, or else its only parameter."""
    parameters = schema.get("properties", {})
    wanted = [name for name in schema.get("required") or parameters if name not in given]
    if len(wanted) != 1 or (len(parameters) > 1 and not schema.get("required")):
        return None
    takes_text = any(it.get("type", "string") == "string" for it in alternatives(parameters[wanted[0]], schema))
    return wanted[0] if takes_text else None
