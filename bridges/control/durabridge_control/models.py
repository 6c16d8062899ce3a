"""The JSON bodies. The OpenAPI document is made from these same models."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SerializeAsAny, StrictBool, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import to_json

from durabridge import contract
from durabridge.contract import DataPart, FilePart, State, TextPart
from durabridge.gateway import TaskView

Link = Callable[[str, contract.Part], str]
"""Gives the download path of a part, with the name of its artifact."""


class Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


class Problem(Model):
    error: str
    first_event_id: int | None = None
    last_event_id: int | None = None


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

    @classmethod
    def of(cls, view: TaskView, **more: Any) -> Self:
        return super().of(
            view,
            name=view.name,
            conversation_id=view.conversation_id,
            created_at=moment(view.created_at),
            status_text=view.status.text,
            **more,
        )


class ListQuery(Model, extra="forbid"):
    cursor: str | None = None
    limit: int = Field(default=50, ge=1, le=100)


class TaskQuery(ListQuery):
    state: State | None = None
    conversation_id: str | None = None


class EventsQuery(Model):
    follow: bool = Field(default=False, description="Stay open until the task ends.")


class DownloadQuery(Model):
    file: str | None = Field(default=None, description="Which file, if the artifact has several parts.")


class UploadQuery(Model):
    name: str = "file"


class TaskPage(Model):
    tasks: list[Listed]
    next_cursor: str | None


class Approval(Model):
    tool: str
    details: dict[str, Any]


class Question(Model):
    task_id: str
    id: str
    prompt: str
    answer_schema: dict[str, Any] = Field(serialization_alias="schema")
    expires_at: datetime | None
    approval: Approval | None

    @classmethod
    def of(cls, key: str, question: contract.Question) -> Self:
        approval = question.approval
        return cls(
            task_id=key,
            id=question.id,
            prompt=question.prompt,
            answer_schema=question.schema,
            expires_at=None if question.expires_at is None else moment(question.expires_at),
            approval=Approval(tool=approval.tool, details=approval.details) if approval else None,
        )


class QuestionPage(Model):
    questions: list[Question]
    next_cursor: str | None


class Reply(Model, extra="forbid"):
    """One of: `value`; `declined`; or, for an approval, `approved` with perhaps a `reason`."""

    value: Any = None
    declined: Literal[True] | None = None
    approved: StrictBool | None = None
    reason: str = ""

    @model_validator(mode="after")
    def _has_one_meaning(self) -> Self:
        if ["value" in self.model_fields_set, bool(self.declined), self.approved is not None].count(True) != 1:
            raise ValueError('give exactly one of "value", "declined" and "approved"')
        return self

    def as_answer(self) -> contract.Answer:
        if self.approved is not None:
            return contract.Answer({"approved": self.approved, "reason": self.reason})
        return contract.Answer(self.value, declined=bool(self.declined))


class Text(Model):
    kind: Literal["text"] = "text"
    text: str


class Data(Model):
    kind: Literal["data"] = "data"
    data: Any


class File(Model):
    kind: Literal["file"] = "file"
    filename: str
    media_type: str
    size: int
    url: str | None = Field(description="Where to get it. A file in a message has none, unless it is external.")
    external: bool = Field(description="The URL is not this server's. Never send it your credentials.")


Part = Annotated[Text | Data | File, SerializeAsAny()]
"""Written as the class that it is. As a member of a union, a large value takes ten times as long."""


class Message(Model):
    id: str
    role: Literal["user", "agent"]
    parts: list[Part]

    @classmethod
    def of(cls, message: contract.Message) -> Self:
        return cls(id=message.id, role=message.role, parts=[_part(part, None) for part in message.parts])


class Artifact(Model):
    name: str
    parts: list[Part]

    @classmethod
    def of(cls, artifact: contract.Artifact, link: Link, **more: Any) -> Self:
        parts = [_part(part, link(artifact.name, part)) for part in artifact.parts]
        return cls(name=artifact.name, parts=parts, **more)


class ArtifactEvent(Artifact):
    append: bool = Field(description="If false, this replaces the artifact.")
    last: bool


class StatusEvent(Model):
    state: State
    status_text: str
    questions: list[Question]
    at: datetime


class Full(Listed):
    questions: list[Question]
    result: Any = Field(description="What the task returned, once it is completed.")
    messages: list[Message]
    artifacts: list[Artifact]


class Usage(Model):
    used: dict[str, str] = Field(description="By unit. Each amount is an exact decimal number, as text.")


class PeriodUsage(Usage):
    per: Literal["day", "week", "month"]
    label: str = Field(description="Such as 2027-03-01, 2027-W09 or 2027-03, in UTC.")


class TenantUsage(Model):
    periods: list[PeriodUsage]


class CancelReceipt(Model):
    task_id: str
    delivery_pending: bool = Field(description="The cancel is stored, and no worker could be told of it yet.")


class Uploaded(Model):
    id: str = Field(description="Pass this as the value of a task's file parameter.")
    size: int


def full_json(view: TaskView, link: Link) -> Iterator[bytes]:
    """A `Full`, in pieces that are each made only when they are asked for."""
    reply = view.content.reply if view.status.state == State.COMPLETED else None
    yield Listed.of(view).model_dump_json().removesuffix("}").encode()
    yield b',"result":'
    yield to_json(
        reply.text if isinstance(reply, TextPart) else reply.data if isinstance(reply, DataPart) else None,
        inf_nan_mode="null",
    )
    yield from _list_field("questions", (Question.of(view.key, it) for it in view.status.questions))
    yield from _list_field("messages", map(Message.of, view.content.messages))
    yield from _list_field("artifacts", (Artifact.of(it, link) for it in view.content.artifacts))
    yield b"}"


def _list_field(name: str, items: Iterable[Model]) -> Iterator[bytes]:
    yield f',"{name}":['.encode()
    for index, item in enumerate(items):
        yield (b"," if index else b"") + to_json(item)
    yield b"]"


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


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def _part(part: contract.Part, url: str | None) -> Part:
    match part:
        case TextPart():
            return Text(text=part.text)
        case DataPart():
            return Data(data=part.data)
        case FilePart():
            return File(
                filename=part.filename,
                media_type=part.media_type,
                size=part.size,
                url=part.url or url,
                external=bool(part.url),
            )
