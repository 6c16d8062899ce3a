"""A task's journal. A read is the journal folded up, which is why it always agrees with a stream."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias

from durabridge.contract.content import Artifact, Content, Message, Part, TextPart
from durabridge.contract.tasks import Status, Subscription, Task


@dataclass(frozen=True, slots=True)
class Chunk:
    """More parts for an artifact (`append`), or the whole artifact in place of what it held."""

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


@dataclass(frozen=True, slots=True)
class Delivery:
    """One event, for one subscription."""

    subscription: Subscription
    task: Task
    event: Event


def fold(events: Iterable[Event]) -> Content:
    messages: list[Message] = []
    chunks: dict[str, list[Artifact]] = {}
    for event in events:
        match event.body:
            case Message() as message:
                messages.append(message)
            case Chunk(artifact, append=True):
                chunks.setdefault(artifact.name, []).append(artifact)
            case Chunk(artifact):
                chunks[artifact.name] = [artifact]
    return Content(tuple(messages), tuple(map(join, chunks.values())))


def join(chunks: Sequence[Artifact]) -> Artifact:
    """An artifact and what was appended to it, as one. Plain text that follows plain text becomes one part."""
    if len(chunks) == 1:
        return chunks[0]
    parts: list[Part] = []
    for plain, run in groupby((part for chunk in chunks for part in chunk.parts), _is_plain_text):
        group = list(run)
        parts += [TextPart("".join(part.text for part in group if isinstance(part, TextPart)))] if plain else group
    extra = {name: value for chunk in chunks for name, value in (chunk.extra or {}).items()}
    return Artifact(chunks[0].name, tuple(parts), extra or None)


def _is_plain_text(part: Part) -> bool:
    return isinstance(part, TextPart) and not part.extra
