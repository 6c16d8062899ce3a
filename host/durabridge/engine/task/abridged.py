"""How a status with many open questions is stored without them.

A status lists every open question, and each answer makes a new status. Stored whole, n questions that are answered
one at a time would take n² of space. So a status with more than a few is stored with none, and the next status says
what they were, mostly as stretches of its own questions. The newest status is always whole in the header.

The references point forward because old events are dropped first: whatever a kept event needs is kept too.
`events.py` reads them back. Nothing here does I/O.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Final, TypeAlias

from pydantic import TypeAdapter

from durabridge.contract import Event, Question, Status

FEW: Final = 4
WHOLE_EVERY: Final = 4
"""With n questions open, about one event in this many times n is stored whole, so that no reader has far to look."""

Questions: TypeAlias = tuple[Question, ...]
Piece: TypeAlias = tuple[int, int] | Question
"""The start and stop of a slice of a status's questions, or a question that it no longer has."""


@dataclass(frozen=True, slots=True)
class Abridged:
    """A status event that omits its own questions, or tells those of the `previous` status, or both."""

    omits_questions: bool
    previous: tuple[Piece, ...]
    id: int
    at: float
    body: Status

    def restored(self, questions: Questions) -> Event:
        return Event(self.id, self.at, replace(self.body, questions=questions))

    def previous_questions(self, own: Questions) -> Questions:
        questions: list[Question] = []
        for piece in self.previous:
            questions += [piece] if isinstance(piece, Question) else own[slice(*piece)]
        return tuple(questions)


_JSON: Final = TypeAdapter(Abridged)
_START: Final = b'{"omits_questions":'


def abridge(event: Event, previous: Questions) -> bytes | None:
    """What to store for an event that follows a status with these questions. None if it is stored as it is."""
    status = event.body
    if not isinstance(status, Status) or max(len(status.questions), len(previous)) <= FEW:
        return None
    count = len(status.questions)
    omits = count > FEW and event.id % (WHOLE_EVERY * count + 1) != 0
    pieces = _as_pieces(previous, status.questions) if len(previous) > FEW else ()
    body = replace(status, questions=()) if omits else status
    # A list in place of a tuple is harmless, and all of this is also checked as part of a header.
    return _JSON.dump_json(Abridged(omits, pieces, event.id, event.at, body), warnings=False)


def to_abridged(data: bytes) -> Abridged | None:
    """Parse an abridged event. Return None for an event that is stored whole."""
    return _JSON.validate_json(data) if data.startswith(_START) else None


def _as_pieces(previous: Iterable[Question], own: Questions) -> tuple[Piece, ...]:
    places = {question.id: place for place, question in enumerate(own)}
    pieces: list[Piece] = []
    for question in previous:
        place = places.get(question.id)
        last = pieces[-1] if pieces else None
        if place is None or not (own[place] is question or own[place] == question):
            pieces.append(question)
        elif isinstance(last, tuple) and last[1] == place:
            pieces[-1] = (last[0], place + 1)
        else:
            pieces.append((place, place + 1))
    return tuple(pieces)
