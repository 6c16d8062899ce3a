"""A first message, read as a task's arguments."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from a2a import types as a2a
from a2a.utils.errors import ContentTypeNotSupportedError
from pydantic_core import from_json

from durabridge.contract import (
    FILE_FORMAT,
    Admission,
    DataPart,
    FilePart,
    InvalidInput,
    Message,
    Schema,
    Subscription,
    TaskSpec,
    TextPart,
    alternatives,
    message_parameter,
)
from durabridge.gateway.secrecy import asks_for_secret
from durabridge_a2a import adk
from durabridge_a2a.numbers import refuse_rounded
from durabridge_a2a.records import read_request


def skill_of(request: a2a.SendMessageRequest) -> str | None:
    skill = _metadata(request, "skillId")
    return None if skill is None else str(skill)


def takes_files(spec: TaskSpec) -> bool:
    return bool(_file_parameters(spec.input_schema) or message_parameter(spec.input_schema))


def read_admission(request: a2a.SendMessageRequest, spec: TaskSpec, *subscriptions: Subscription) -> Admission:
    message = read_request(request)
    arguments = _arguments(message, spec)
    refuse_rounded(arguments, spec.input_schema)
    milliseconds = _metadata(request, "timeoutMs")
    if milliseconds is not None and not (isinstance(milliseconds, float) and 0 < milliseconds < math.inf):
        raise InvalidInput("metadata.timeoutMs must be a positive number of milliseconds.")
    return Admission(
        spec.name,
        arguments,
        message,
        request.message.context_id or None,
        idempotency_key=message.id,
        timeout=milliseconds and milliseconds / 1000,
        subscriptions=subscriptions,
    )


def _metadata(request: a2a.SendMessageRequest, name: str) -> Any:
    return next((it[name] for it in (request.message.metadata, request.metadata) if name in it), None)


def _arguments(message: Message, spec: TaskSpec) -> dict[str, Any]:
    schema = spec.input_schema
    if name := message_parameter(schema):  # the task reads the message itself, so any parts will do
        named = {key: value for it in _data(message) if isinstance(it, dict) for key, value in it.items()}
        return {key: value for key, value in named.items() if key in schema["properties"]} | {name: message.text}
    message = adk.users_share(message)
    arguments: dict[str, Any] = {}
    for it in _data(message):
        if not isinstance(it, dict):
            raise InvalidInput("A data part must be an object that holds the task's arguments by name.")
        if twice := arguments.keys() & it.keys():
            raise InvalidInput(f"The argument {min(twice)!r} is in two data parts.")
        arguments |= it
    arguments |= _files([part for part in message.parts if isinstance(part, FilePart)], spec, arguments)
    if not any(isinstance(part, TextPart) for part in message.parts):
        return arguments
    # Such text is meant as the arguments. Taken for one of them, it would carry the secret into the history.
    is_json = not arguments and _names_a_secret(message.text, schema)
    if not is_json and (name := _text_parameter(schema, arguments)):
        return arguments | {name: message.text}
    if arguments or not schema.get("properties"):
        return arguments  # the text only goes with the request, as in "Please start."
    with suppress(ValueError):  # many clients can send nothing but text
        if isinstance(parsed := from_json(message.text, allow_inf_nan=False), dict):
            return parsed
    if is_json:
        raise InvalidInput(f"The text looks like the arguments of {spec.name} as JSON, and is not valid JSON.")
    raise InvalidInput(
        f"{spec.name} does not take plain text. Send its arguments ({', '.join(schema['properties'])}) in a data part."
    )


def _names_a_secret(text: str, schema: Schema) -> bool:
    if not text.lstrip().startswith("{"):
        return False
    parameters = schema.get("properties", {})
    return len(parameters) > 1 and any(name in text and asks_for_secret(it) for name, it in parameters.items())


def _data(message: Message) -> list[Any]:
    return [part.data for part in message.parts if isinstance(part, DataPart)]


def _files(files: list[FilePart], spec: TaskSpec, given: Mapping[str, Any]) -> dict[str, Any]:
    """Files fill the file parameters in order, and a list takes all that are left."""
    if any(file.url for file in files):
        raise ContentTypeNotSupportedError("This agent fetches no URLs. Send the file's bytes.")
    ids, arguments = [file.id for file in files], dict[str, Any]()
    for name, is_list in _file_parameters(spec.input_schema).items():
        if ids and name not in given:
            arguments[name], ids = (ids, []) if is_list else (ids[0], ids[1:])
    if ids:
        raise ContentTypeNotSupportedError(f"{spec.name} has no parameter for {len(ids)} of the message's files.")
    return arguments


def _file_parameters(schema: Schema) -> dict[str, bool]:
    """Each with whether it is a list."""
    found = {}
    for name, parameter in schema.get("properties", {}).items():
        for option in alternatives(parameter, schema):
            items = option.get("items")
            if FILE_FORMAT in (option.get("format"), isinstance(items, dict) and items.get("format")):
                found[name] = items is not None
    return found


def _text_parameter(schema: Schema, given: Mapping[str, Any]) -> str | None:
    """The one string that the task still needs, or else its only parameter apart from files."""
    files = _file_parameters(schema)
    parameters = {name: it for name, it in schema.get("properties", {}).items() if name not in files}
    required = [name for name in schema.get("required", ()) if name in parameters]
    wanted = [name for name in (parameters if len(parameters) == 1 else required) if name not in given]
    if len(wanted) != 1:
        return None
    takes_text = any(it.get("type", "string") == "string" for it in alternatives(parameters[wanted[0]], schema))
    return wanted[0] if takes_text else None
