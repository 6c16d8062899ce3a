"""What a tool server sends, as reports and questions, and the answers as it wants them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import mcp_types as types

from durabridge.contract import DECISION, REPLY, ApprovalRequest, Artifact, Chunk, DataPart, FilePart, TextPart
from durabridge.drivers import Answer, Lost, Question, Refusal, RemoteFile, Report
from durabridge.drivers.terminal import Opened
from durabridge_mcp import additions
from durabridge_mcp.client import reading
from durabridge_mcp.client.connection import Connection, RpcError
from durabridge_mcp.client.endpoint import Session


@dataclass(frozen=True, slots=True)
class Handle:
    """How to go on with a call.

    A `task` is of the extension, and a `task-2025` of that year's protocol. In `rounds` the tool has replied with
    questions, and is called again with the answers. A `held` call asks on its open connection, and lives only there.
    """

    kind: Literal["task", "task-2025", "rounds", "held"] = "task"
    replies: int = 0  # sent so far, which tells a question from the same one asked again
    session: Session | None = None
    order_id: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    request_state: str | None = None
    shows_progress: bool = False
    deadline: float | None = None


@dataclass(frozen=True, slots=True)
class ToolReport(Report):
    """`result` is the tool's structured content, if it has any. `text` is the rest of what it said."""

    text: str = ""
    handle: Handle = field(default=Handle(), compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Form(Question):
    """A form whose one field is named "value" `is_scalar`, and is asked as that field."""

    key: str = ""
    is_scalar: bool = False


def read_form(key: str, params: Mapping[str, Any], replies: int = 0) -> Form:
    """A form with no fields, or a page to visit, only asks for consent, so it becomes an approval."""
    prompt = str(params.get("message", ""))
    if params.get("mode") == "url":
        prompt += f"\nOpen {params.get('url')} if you agree."
    schema = params.get("requestedSchema") or {}
    fields = schema.get("properties") or {}
    approval = ApprovalRequest("", {}) if fields in ({}, DECISION["properties"]) else None
    is_scalar = fields.keys() == {"value"} and schema.get("required") == ["value"]
    id = f"{key}.{replies + 1}" if replies else key
    return Form(id, prompt, fields["value"] if is_scalar else schema, approval=approval, key=key, is_scalar=is_scalar)


def read_requests(requests: Mapping[str, Any], replies: int = 0) -> tuple[Form, ...]:
    for request in requests.values():
        if request.get("method") != "elicitation/create":
            raise Lost(f"The tool needs {request.get('method')} of its client, which was not offered.")
    return tuple(read_form(key, request.get("params") or {}, replies) for key, request in requests.items())


def write_answers(answers: tuple[Answer, ...]) -> dict[str, types.ElicitResult]:
    responses = {}
    for answer in answers:
        form = answer.question
        assert isinstance(form, Form)
        try:
            responses[form.key] = _write_answer(form, answer)
        except ValueError:
            raise Refusal("A form takes only text, numbers, booleans and lists of text.") from None
    return responses


def _write_answer(form: Form, answer: Answer) -> types.ElicitResult:
    if answer.declined:
        return types.ElicitResult(action="decline")
    if form.is_scalar:
        return types.ElicitResult(action="accept", content={"value": answer.value})
    if form.schema.get("properties"):
        return types.ElicitResult(action="accept", content=answer.value)
    if answer.value["approved"]:
        return types.ElicitResult(action="accept", content={} if form.schema else None)
    return types.ElicitResult(action="decline")


async def read_result(connection: Connection, result: types.CallToolResult) -> ToolReport:
    """The result as a report. With a listener, the content goes to that instead, and no linked file is fetched."""
    listener = connection.listener
    if listener:
        listener(Opened("", reading.conversation_in(result)))
    result = reading.without_advice(result)
    if result.is_error:
        return ToolReport(state="failed", status=reading.said(result) or "The tool failed.")
    parts = await connection.parts_of(result)
    if listener:
        for index, part in enumerate(parts):
            listener(Chunk(Artifact(f"part-{index}" if index else REPLY, (part,))))
        return ToolReport(state="completed")
    files = [await _file(connection, it) for it in parts if isinstance(it, FilePart)]
    data = result.structured_content
    if data is None or (isinstance(data, dict) and data.keys() == {additions.STAND_IN_KEY}):
        data = next((it.data for it in parts if isinstance(it, DataPart)), None)
    texts = [it.text for it in parts if isinstance(it, TextPart)] + [it for it in files if isinstance(it, str)]
    kept = tuple(it for it in files if isinstance(it, RemoteFile))
    return ToolReport(state="completed", files=kept, result=data, text="\n".join(texts))


async def _file(connection: Connection, part: FilePart) -> RemoteFile | str:
    """Reads a link that is not HTTP from the server. If the server refuses, the link is returned as text."""
    media_type = part.media_type or "application/octet-stream"
    if part.url.startswith(("http://", "https://")):
        return RemoteFile(part.filename, media_type, url=part.url)
    try:
        return RemoteFile(part.filename, media_type, await connection.download(part) if part.url else part.data or b"")
    except RpcError:
        return part.url
