"""A task's messages and artifacts as JSON."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny

from durabridge import contract
from durabridge.contract import DataPart, FilePart, TextPart
from durabridge_control.api.endpoint import Model

Link = Callable[[str, contract.Part], str]
"""Gives the download path of a part, with the name of its artifact."""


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
"""`SerializeAsAny` skips pydantic's union serializer, which takes ten times as long on a large value."""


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
