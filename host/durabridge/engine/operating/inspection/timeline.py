"""A task's journal as short lines."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, replace
from typing import Final

from durabridge.contract import REPLY, Chunk, Event, FilePart, Message, Part, Status, Task, TextPart
from durabridge.engine.operating.inspection.redaction import Redaction
from durabridge.engine.task.events import read_batch
from durabridge.stores import Store

BATCH: Final = 256
LONGEST_TEXT: Final = 500


@dataclass(frozen=True, slots=True)
class Moment:
    """One line of a timeline. `what` is a state, `message`, `progress` or `output`.

    It may stand for several `events`, and then shows the last of them.
    """

    event: int
    at: float
    what: str
    text: str
    events: int = 1


async def read_timeline(store: Store, task: Task, redaction: Redaction, *, values: bool) -> list[Moment]:
    """Read the journal as moments. Consecutive progress and output events are merged into one."""
    moments: list[Moment] = []
    status = None
    async for event in read_events(store, task, after=0):
        moment = moment_of(event, status, redaction, values=values)
        if moments and {moments[-1].what, moment.what} <= {"progress", "output"}:
            moment = replace(moment, events=moments.pop().events + 1)
        moments.append(moment)
        status = event.body if isinstance(event.body, Status) else status
    return moments


async def read_events(store: Store, task: Task, after: int) -> AsyncIterator[Event]:
    """Yield the events that are still kept, up to the task's revision."""
    for start in range(max(after, task.first_event - 1), task.revision, BATCH):
        for event in await read_batch(store, task.key, start, min(BATCH, task.revision - start)):
            yield event


def moment_of(event: Event, before: Status | None, redaction: Redaction, *, values: bool) -> Moment:
    """Describe an event. The text of messages and output needs `values`, as it holds arguments and results."""
    match event.body:
        case Message(role=role, parts=parts):
            what, text = "message", f"{role}: {_describe(parts, values)}"
        case Chunk(artifact):
            label = "" if artifact.name == REPLY else f"{artifact.name}: "
            what, text = "output", label + _describe(artifact.parts, values)
        case Status(state, text, questions) if before and (before.state, before.questions) == (state, questions):
            what = "progress"
        case Status(state, text, questions, internal):
            what = state.value
            if questions:
                text = f"asks {', '.join(question.id for question in questions)}"
            elif internal:
                text = text or "Internal error"
            elif before and text == before.text and not state.is_terminal:  # old progress
                text = ""
    text = redaction.scrub(text)  # before shortening, which could cut a secret in two
    return Moment(event.id, event.at, what, text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…")


def _describe(parts: Iterable[Part], values: bool) -> str:
    def describe(part: Part) -> str:
        if isinstance(part, TextPart):
            return part.text if values else f"({len(part.text):,} characters)"
        return f"(file {part.filename})" if isinstance(part, FilePart) else "(data)"

    return " ".join(map(describe, parts))
