"""A task's journal. A read is the journal folded up, which is why it always agrees with a stream."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Final, TypeAlias

from durabridge.contract.content import Artifact, Content, Message, Part, TextPart
from durabridge.contract.tasks import State, Status, Subscription, Task, TaskKey

_GROUP: Final = 1000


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


@dataclass(frozen=True, slots=True)
class Bookmark:
    """How far one subscription has got. `cursor` is the id of the last event that has been dealt with.

    Nothing is delivered before `due_at`, and if that is None, nothing is delivered again. `note` is the server's own
    text, which a supervisor only stores.
    """

    key: TaskKey
    subscription: Subscription
    cursor: int = 0
    due_at: float | None = 0
    note: str = ""

    @classmethod
    def joining(cls, task: Task, subscription: Subscription) -> "Bookmark":
        """Start a bookmark on an existing task. If the task has ended or needs input, its last event is sent too."""
        at_rest = task.status.state.is_terminal or task.status.state == State.INPUT_REQUIRED
        return cls(task.key, subscription, task.revision - 1 if at_rest else task.revision)


class Folding:
    """Content that is built up one event at a time. No call takes long, however many events there were."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._chunks: dict[str, list[list[Artifact]]] = {}  # in groups, and all but the last group are joined
        self._began_here: set[str] = set()

    def add(self, *bodies: EventBody) -> None:
        for body in bodies:
            if isinstance(body, Message):
                self._messages.append(body)
            elif isinstance(body, Chunk):
                self._add_chunk(body)

    def content(self) -> Content:
        artifacts = (join([*chain.from_iterable(groups)]) for groups in self._chunks.values())
        return Content(tuple(self._messages), tuple(artifacts))

    def bodies(self) -> tuple[Message | Chunk, ...]:
        """Return the fewest event bodies that have the same effect as those that were added."""
        content = self.content()
        return (*content.messages, *(Chunk(it, append=it.name not in self._began_here) for it in content.artifacts))

    def _add_chunk(self, chunk: Chunk) -> None:
        name = chunk.artifact.name
        if not chunk.append:
            self._began_here.add(name)
            self._chunks[name] = [[]]
        groups = self._chunks.setdefault(name, [[]])
        if len(groups[-1]) == _GROUP:
            groups[-1:] = [[join(groups[-1])], []]
        groups[-1].append(chunk.artifact)


def fold(events: Iterable[Event]) -> Content:
    folding = Folding()
    folding.add(*(event.body for event in events))
    return folding.content()


def join(chunks: Sequence[Artifact]) -> Artifact:
    """Join an artifact and what was appended to it. Plain text that follows plain text becomes one part."""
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
