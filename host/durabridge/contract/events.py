"""A task's journal. A read is the journal folded up, which is why it always agrees with a stream."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from durabridge.contract.content import Artifact, Content, Message, Part, TextPart
from durabridge.contract.tasks import Status


@dataclass(frozen=True, slots=True)
class Chunk:
    """More text for an artifact (`append`), or the whole artifact in place of what it held."""

    artifact: Artifact
    append: bool = False
    last: bool = True


EventBody: TypeAlias = Status | Message | Chunk


@dataclass(frozen=True, slots=True)
class Event:
    """Ids count from 1 within a task, with no gaps."""

    id: int
    at: float
    body: EventBody


def fold(events: Iterable[Event]) -> Content:
    messages: list[Message] = []
    pieces: dict[str, list[Part]] = {}
    for event in events:
        match event.body:
            case Message() as message:
                messages.append(message)
            case Chunk(artifact, append=True):
                pieces[artifact.name].append(artifact.part)
            case Chunk(artifact):
                pieces[artifact.name] = [artifact.part]
    return Content(tuple(messages), tuple(Artifact(name, _join(parts)) for name, parts in pieces.items()))


def _join(parts: list[Part]) -> Part:
    if len(parts) == 1:
        return parts[0]
    return TextPart("".join(part.text for part in parts if isinstance(part, TextPart)))
