"""Errors that cross the contract. A client may read the text of a `RequestError`, and of no other."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class FieldProblem:
    """What is wrong with one part of an answer or of a task's arguments. An empty `path` means the whole."""

    path: tuple[str | int, ...]
    message: str


class RequestError(Exception):
    """A request was not carried out, for the reason given."""

    retry_seconds: int | None = None
    """How long a client is told to wait, if the same request may succeed later."""


class NotFound(RequestError):
    """The task does not exist, or the caller may not know that it does."""

    def __init__(self, message: str = "Task not found") -> None:
        super().__init__(message)


class InvalidInput(RequestError):
    """The request is wrong in itself, and sending it again will not help."""

    def __init__(self, *args: object, problems: Iterable[FieldProblem] = ()) -> None:
        super().__init__(*args)
        self.problems = tuple(problems)


class Refused(RequestError):
    """The host declined to admit the task."""


class Unsupported(RequestError):
    """The supervisor keeps no subscriptions."""


class WrongState(RequestError):
    """The task is past the point, or not yet at the point, where the request makes sense."""


class TooMany(RequestError):
    """The caller, or the server, is at one of its limits."""

    retry_seconds = 5


class CursorOutOfRange(RequestError):
    """The events after the cursor are no longer kept, or the cursor is in the future."""

    def __init__(self, first: int, last: int) -> None:
        super().__init__(f"The cursor is outside the retained events, {first} to {last}. Read the task afresh.")
        self.first = first
        self.last = last


class Unavailable(RequestError):
    """The store failed. The request may or may not have been stored, and is safe to repeat."""

    retry_seconds = 1

    def __init__(self, message: str = "The task store is unavailable. Try again.") -> None:
        super().__init__(message)


class EventRefused(Exception):
    """Raised by a sink: its receiver will never take this event, so the next one is sent.

    With `shortened`, the receiver has taken a shorter form of it. Without that, a task's last event is still tried
    again, since no later event is waiting behind it.
    """

    def __init__(self, reason: str, *, shortened: bool = False) -> None:
        super().__init__(reason)
        self.shortened = shortened


class ReceiverGone(Exception):
    """Raised by a sink: its receiver wants nothing more, so the subscription is given up at once."""


class SetupError(Exception):
    """The app cannot start as it is configured. The text says what to change."""
