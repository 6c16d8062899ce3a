"""Where another agent's task stands, as plain data that a step can record."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final, TypeAlias

from a2a import types as a2a
from typing_extensions import TypedDict  # the one that pydantic takes on Python 3.11

from durabridge.contract import DataPart, FilePart, Part, TextPart
from durabridge.drivers import RemoteFile, Report
from durabridge.drivers.questions import digest
from durabridge_a2a.client.thoughts import take_thoughts
from durabridge_a2a.questions import read_questions
from durabridge_a2a.records import read_closing_message, read_message, read_part

ASKING: Final = ("input-required", "auth-required")


Mark: TypeAlias = Sequence[Any]
"""How much of a text has been passed on: its length and its digest."""


class ToolResult(TypedDict):
    output: str
    success: bool
    error: str | None
    task_id: str | None
    state: str
    pending_approvals: list[dict[str, Any]]


@dataclass(frozen=True, slots=True)
class RemoteResult(Report):
    """`state` is A2A's, such as `input-required`. An agent that replied with a bare message has no `task_id`."""

    conversation_id: str | None = None
    text: str = ""
    data: tuple[Any, ...] = ()
    is_message: bool = False
    said: str = ""  # a digest of the status's message, if it has one
    said_at: int = 0
    thoughts: str = field(default="", compare=False)  # they do not tell two calls apart

    def is_stale_after(self, answered: Report) -> bool:
        """Whether it still shows the question that was just answered.

        Servers keep the same status message in that case. If there is no message, they keep the timestamp.
        """
        assert isinstance(answered, RemoteResult)
        is_same_status = self.said == answered.said if self.said else self.said_at == answered.said_at
        return bool(self.questions) and is_same_status

    def text_after(self, cursor: Mark | None) -> str:
        return _after(cursor, self.text) if self.has_ended else self.new_text

    @property
    def objection(self) -> str:
        """An agent that replies to an answer with a bare message has not taken it."""
        return self.output if self.is_message else super(RemoteResult, self).objection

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


def of_message(message: a2a.Message) -> RemoteResult:
    thoughts = take_thoughts(message)
    content = _content([read_message(message).parts], thoughts)
    conversation_id = message.context_id or None
    return RemoteResult(
        message.task_id or None, "completed", conversation_id=conversation_id, is_message=True, **content
    )


def of_task(task: a2a.Task, written: Mark | None = None) -> RemoteResult:
    """The task as a report. If `written` is given, the report of an unfinished task has the text after it."""
    if not task.id:
        raise ValueError("Its task has no id.")
    thoughts = take_thoughts(task)
    state = a2a.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower().replace("_", "-")
    said = read_message(task.status.message) if task.status.HasField("message") else None
    groups: list[Sequence[Part]] = [[read_part(part) for part in it.parts] for it in task.artifacts]
    if closing := read_closing_message(task):
        groups.append(closing.parts)
    questions = read_questions(said) if state in ASKING else ()
    result = RemoteResult(
        task.id,
        state,
        said.text if said else "",
        tuple(replace(it, auth=state == "auth-required") for it in questions),
        conversation_id=task.context_id or None,
        said=digest(said) if said else "",
        said_at=task.status.timestamp.ToNanoseconds(),
    )
    content = _content(groups, thoughts)
    if result.has_ended:  # the whole content is recorded only once, at the end
        return replace(result, cursor=mark(content["text"]), **content)
    new_text = _after(written, content["text"]) if written else ""
    return replace(result, new_text=new_text, cursor=mark(content["text"])) if new_text else result


def mark(text: str) -> Mark:
    return [len(text), digest(text)]


def _after(written: Mark | None, text: str) -> str:
    """The text after the mark. It is empty if the agent has changed the earlier text, which only its result shows."""
    length, expected = written or mark("")
    return text[length:] if digest(text[:length]) == expected else ""


def _content(groups: Iterable[Sequence[Part]], thoughts: Sequence[str]) -> dict[str, Any]:
    """The text parts of one artifact are the chunks of one text."""
    texts, data, files = [], list[Any](), list[RemoteFile]()
    for parts in groups:
        texts.append("".join(it.text for it in parts if isinstance(it, TextPart)))
        data += [it.data for it in parts if isinstance(it, DataPart)]
        files += [
            RemoteFile(it.filename, it.media_type, it.data or b"", it.url) for it in parts if isinstance(it, FilePart)
        ]
    return {
        "text": "\n".join(filter(None, texts)),
        "data": tuple(data),
        "files": tuple(files),
        "thoughts": "\n".join(thoughts),
    }
