"""Where another agent's task stands, as plain data that a step can record."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Final, TypedDict

from a2a import types as a2a

from durabridge.contract import DataPart, FilePart, Part, Question, TextPart
from durabridge_a2a.questions import read_questions
from durabridge_a2a.records import read_message, read_part

ENDED: Final = ("completed", "failed", "rejected", "canceled")
ASKING: Final = ("input-required", "auth-required")


@dataclass(frozen=True, slots=True)
class RemoteFile:
    """A file that came by `url` has no `data`, and is not fetched."""

    name: str
    media_type: str = "application/octet-stream"
    data: bytes = b""
    url: str = ""


class ToolResult(TypedDict):
    output: str
    success: bool
    error: str | None
    task_id: str | None
    state: str
    pending_approvals: list[dict[str, Any]]


@dataclass(frozen=True, slots=True)
class RemoteResult:
    """`state` is A2A's, such as `input-required`. An agent that replied with a bare message has no `task_id`."""

    task_id: str | None = None
    conversation_id: str | None = None
    state: str = "working"
    status: str = ""
    text: str = ""
    data: tuple[Any, ...] = ()
    files: tuple[RemoteFile, ...] = ()
    questions: tuple[Question, ...] = ()
    turn: str = ""
    """Tells one time of asking from the next."""

    @property
    def asks(self) -> str:
        """Like `turn`, but the same while only the status around the listed questions changes."""
        listed = [it.id for it in self.questions if not it.message]
        return json.dumps(listed) if listed else self.turn

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def output(self) -> str:
        """Its text and its data, as text."""
        return "\n".join(filter(None, [self.text, *(json.dumps(it, ensure_ascii=False) for it in self.data)]))

    @property
    def error(self) -> str | None:
        if not self.has_ended or self.state == "completed":
            return None
        return self.status or f"The agent's task ended as {self.state}."

    def for_tool(self) -> ToolResult:
        files = [f"[File: {it.name or it.media_type}]" for it in self.files]
        return ToolResult(
            output="\n".join(filter(None, [self.output, *files, *(it.prompt for it in self.questions)])),
            success=self.state == "completed",
            error=self.error,
            task_id=self.task_id,
            state=self.state,
            pending_approvals=[
                {"id": it.id, "tool": it.approval.tool, "description": it.prompt, "arguments": it.approval.details}
                for it in self.questions
                if it.approval
            ],
        )


class RemoteFailed(Exception):
    """The agent could not be called, or its task ended badly: then there is a `result`. The text stays private."""

    def __init__(self, message: str, result: RemoteResult | None = None) -> None:
        super().__init__(message)
        self.result = result


def of_message(message: a2a.Message) -> RemoteResult:
    content = _content([read_message(message).parts])
    return RemoteResult(message.task_id or None, message.context_id or None, "completed", **content)


def of_task(task: a2a.Task) -> RemoteResult:
    state = a2a.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower().replace("_", "-")
    said = read_message(task.status.message) if task.status.HasField("message") else None
    groups: list[Sequence[Part]] = [[read_part(part) for part in it.parts] for it in task.artifacts]
    if state == "completed" and not groups:  # many agents answer in a message, and make no artifact
        replies = [it for it in task.history if it.role == a2a.Role.ROLE_AGENT]
        groups = [it.parts for it in ([said] if said else map(read_message, replies[-1:]))]
    questions = read_questions(said) if state in ASKING else ()
    return RemoteResult(
        task.id,
        task.context_id or None,
        state,
        said.text if said else "",
        questions=questions,
        turn=hashlib.sha256(str(task.status).encode()).hexdigest()[:16] if questions else "",
        # Only the end's content is worth a record.
        **(_content(groups) if state in ENDED else {}),
    )


def _content(groups: Iterable[Sequence[Part]]) -> dict[str, Any]:
    """The text parts of one artifact are the chunks of one text."""
    texts, data, files = [], list[Any](), list[RemoteFile]()
    for parts in groups:
        texts.append("".join(it.text for it in parts if isinstance(it, TextPart)))
        data += [it.data for it in parts if isinstance(it, DataPart)]
        files += [
            RemoteFile(it.filename, it.media_type, it.data or b"", it.url) for it in parts if isinstance(it, FilePart)
        ]
    return {"text": "\n".join(filter(None, texts)), "data": tuple(data), "files": tuple(files)}
