"""What clients and tasks say to each other, in no protocol's terms. All of it is public to the owner."""

from dataclasses import dataclass, field
from typing import Any, Final, Literal, TypeAlias

REPLY: Final = "reply"
"""The name of the artifact that holds a task's streamed text, and in the end its result."""


@dataclass(frozen=True, slots=True)
class TextPart:
    text: str
    kind: Literal["text"] = "text"


@dataclass(frozen=True, slots=True)
class DataPart:
    data: Any
    kind: Literal["data"] = "data"


@dataclass(frozen=True, slots=True)
class FilePart:
    """Describes a file. Its bytes are fetched apart, by the name of the artifact that holds it."""

    filename: str
    media_type: str
    size: int
    kind: Literal["file"] = "file"


Part: TypeAlias = TextPart | DataPart | FilePart


@dataclass(frozen=True, slots=True)
class Upload:
    """A file from a client."""

    filename: str
    media_type: str
    data: bytes = field(repr=False)

    @property
    def part(self) -> FilePart:
        return FilePart(self.filename, self.media_type, len(self.data))


@dataclass(frozen=True, slots=True)
class Message:
    id: str
    role: Literal["user", "agent"]
    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if isinstance(part, TextPart))


@dataclass(frozen=True, slots=True)
class Artifact:
    name: str
    part: Part


@dataclass(frozen=True, slots=True)
class Content:
    """A task's messages and artifacts as they stood at one event."""

    messages: tuple[Message, ...] = ()
    artifacts: tuple[Artifact, ...] = ()

    @property
    def reply(self) -> Part | None:
        return next((artifact.part for artifact in self.artifacts if artifact.name == REPLY), None)
