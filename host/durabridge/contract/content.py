"""What clients and tasks say to each other, in no protocol's terms. All of it is public to the owner."""

import asyncio
import hashlib
import json
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Annotated, Any, Final, Literal, TypeAlias

from pydantic import Field

REPLY: Final = "reply"
"""The name of the artifact that holds a task's streamed text, and in the end its result."""

UPLOADS_URL: Final = "durabridge://files/"
"""With an upload's id after it, this is the `url` of a part that puts that file into a task's first message."""

Extra: TypeAlias = dict[str, Any] | None
"""What one protocol has and others lack, such as A2A's metadata. It is kept as it came."""


@dataclass(frozen=True, slots=True)
class TextPart:
    text: str
    extra: Extra = None
    kind: Literal["text"] = "text"


@dataclass(frozen=True, slots=True)
class DataPart:
    data: Any
    extra: Extra = None
    kind: Literal["data"] = "data"


@dataclass(frozen=True, slots=True)
class FilePart:
    """A file that is kept with the task under `id`, or one that is only named by its `url`.

    `data` carries the bytes on their way to the store. A part that is read back has none.
    """

    filename: str
    media_type: str
    size: int = 0
    id: str = ""
    url: str = ""
    extra: Extra = None
    data: Annotated[bytes | None, Field(exclude=True)] = field(default=None, compare=False, repr=False)
    kind: Literal["file"] = "file"

    @classmethod
    def of(cls, filename: str, media_type: str, data: bytes, extra: Extra = None) -> "FilePart":
        """Make a part whose id is derived from its content, so that a file that is sent twice is the same file."""
        digest = cls.digest(filename, media_type)
        digest.update(data)
        return cls(filename, media_type, len(data), digest.hexdigest()[:32], extra=extra, data=data)

    @staticmethod
    def digest(filename: str, media_type: str) -> "hashlib._Hash":
        """Start the hash that identifies a file. The caller adds the file's bytes to it."""
        return hashlib.sha256(json.dumps([filename, media_type]).encode())


async def in_pieces(data: bytes, size: int = 512 * 1024) -> AsyncGenerator[bytes]:
    """The bytes of a file as a stream, with a turn for the event loop after each piece."""
    for start in range(0, len(data), size):
        yield data[start : start + size]
        await asyncio.sleep(0)


Part: TypeAlias = TextPart | DataPart | FilePart

Parts: TypeAlias = tuple[Annotated[Part, Field(discriminator="kind")], ...]


@dataclass(frozen=True, slots=True)
class Message:
    """`accepts` is the media types that its sender can take in reply, if it said."""

    id: str
    role: Literal["user", "agent"]
    parts: Parts
    accepts: tuple[str, ...] = ()
    extra: Extra = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if isinstance(part, TextPart))


@dataclass(frozen=True, slots=True)
class Artifact:
    name: str
    parts: Parts
    extra: Extra = None


@dataclass(frozen=True, slots=True)
class Content:
    """A task's messages and artifacts as they stood at one event."""

    messages: tuple[Message, ...] = ()
    artifacts: tuple[Artifact, ...] = ()

    @property
    def reply(self) -> Part | None:
        return next((artifact.parts[0] for artifact in self.artifacts if artifact.name == REPLY), None)
