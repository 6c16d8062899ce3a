"""What the follower and a driver exchange. The driver is given an `Order` or a `Reply`, and returns a `Report`."""

import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from durabridge.contract import Identity, Question
from durabridge.drivers.questions import gists

ENDED: Final = ("completed", "failed", "rejected", "canceled", "expired")
REFUSED: Final = "refused"
"""The state in the record of a reply that the work would not take."""


@dataclass(frozen=True, slots=True)
class RemoteFile:
    """A file that came by `url` has no `data`, and is not fetched."""

    name: str
    media_type: str = "application/octet-stream"
    data: bytes = b""
    url: str = ""


@dataclass(frozen=True, slots=True)
class Report:
    """Where the work stands. It is recorded, so it holds only data."""

    task_id: str | None = None
    """The work's id over there. The follower keeps the first that it is given."""
    state: str = "working"
    """It has ended if this is "completed", "failed", "rejected", "canceled" or "expired"."""
    status: str = ""
    """Its progress, or why it failed. Clients may read it."""
    questions: tuple[Question, ...] = ()
    """All that are open."""
    files: tuple[RemoteFile, ...] = ()
    """What it made, once it has completed."""
    result: Any = field(default=None, compare=False)
    """JSON data, once it has completed. When it is served, None keeps the streamed text as the result."""
    problem: str = field(default="", compare=False)
    """Why it failed, for operators alone."""
    new_text: str = field(default="", compare=False)
    """What it has written since the last report's `cursor`."""
    cursor: Any = field(default=None, compare=False)
    """The driver's own note, as JSON data. It is recorded together with `new_text`. None keeps the last."""
    is_held: bool = field(default=False, compare=False)
    """The work lives on a connection of this process, so the task must keep its worker."""

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def error(self) -> str | None:
        if not self.has_ended or self.state == "completed":
            return None
        return self.status or self.problem or f"The work ended as {self.state}."

    @property
    def objection(self) -> str:
        """Why the reply that this report follows was not taken, if it was not."""
        return self.status if self.state == REFUSED else ""

    def text_after(self, cursor: Any) -> str:
        """The text written since `cursor`. A subclass that holds the whole text overrides this."""
        return self.new_text

    def is_stale_after(self, answered: "Report") -> bool:
        """Whether it still shows a question of `answered`, as opposed to asking anew."""
        return bool(gists(self.questions) & gists(answered.questions))


@dataclass(frozen=True, slots=True)
class Order:
    """A request to start the work. Its `id` is a UUID that is the same each time that this start is tried."""

    id: str
    arguments: Mapping[str, Any]
    owner: Identity
    timeout: float | None = None
    """Seconds after which the engine may end the work by itself. The follower cancels it a little sooner."""
    shows_progress: bool = False
    """Whether a start that takes long should report its progress, with `current_context().progress`."""


@dataclass(frozen=True, slots=True)
class Answer:
    """The `value` for an approval is `{"approved": bool}`, with a "reason" if it was denied or has `expired`."""

    id: str
    """A UUID that is the same each time that this answer is sent."""
    question: Question
    value: Any = None
    by: str | None = None
    """The actor who answered, in the owner's tenant. None if the question expired."""
    declined: bool = False
    expired: bool = False


@dataclass(frozen=True, slots=True)
class Reply:
    """Answers to questions that the report `to` showed a moment ago. One, unless the driver has `answers_together`."""

    id: str
    to: Report
    answers: tuple[Answer, ...]


def stable_id(*source: str) -> str:
    """A UUID that is always the same for the same texts."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(source)))
