"""What a commit notes of the approvals that it opens and closes. Nothing here does I/O."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from durabridge.contract import Question, State, Status, TaskKey
from durabridge.engine.task.header import Header
from durabridge.engine.task.stored_json import StoredJson
from durabridge.stores import Records, Section

ASKED: Final = "asked "
CLOSED: Final = "closed "
"""Prefixes of record names, which end with the question's id."""

SHOWN: Final = "shown "
"""This prefix is followed by a time and the id. Asking again replaces the other two notes, but never this one."""

CANCELED: Final = "The task was canceled."


@dataclass(frozen=True, slots=True)
class Asked:
    question: Question
    at: float | None
    child: TaskKey = ""
    id_in_child: str = ""


@dataclass(frozen=True, slots=True)
class Closed:
    """`at` is None while the approval is open. `why` is used only if it was withdrawn, and not answered or expired."""

    at: float | None = None
    why: str | None = None


ASKED_JSON: Final = StoredJson(Asked)
CLOSED_JSON: Final = StoredJson(Closed)


def noted(header: Header, status: Status, now: float) -> Records:
    """Make the notes for a change of status. An approval that a block has hidden counts as asked again later."""
    before, after = approvals_in(header.task.status), approvals_in(status)
    relayed = {it.question.id: (it.child, it.id_in_child) for it in header.relayed}
    records: dict[tuple[Section, str], bytes] = {}
    for id in after.keys() - before.keys():
        records["approvals", ASKED + id] = ASKED_JSON.dump(Asked(after[id], now, *relayed.get(id, ("", ""))))
        records["approvals", CLOSED + id] = CLOSED_JSON.dump(Closed())
        records["approvals", f"{SHOWN}{now} {id}"] = b""
    gone = [question for id, question in before.items() if id not in after]
    return {**records, **closed(gone, now, _why_withdrawn(header, status))}


def closed(questions: Iterable[Question], at: float, why: str | None = None) -> Records:
    return {("approvals", CLOSED + it.id): CLOSED_JSON.dump(Closed(at, why)) for it in questions if it.approval}


def approvals_in(status: Status) -> dict[str, Question]:
    return {question.id: question for question in status.questions if question.approval}


def _why_withdrawn(header: Header, status: Status) -> str | None:
    """Say why approvals were withdrawn, or return None if the task simply goes on without them."""
    if header.cancel_requested:
        return CANCELED
    if status.state == State.BLOCKED:
        return "The task was blocked."
    return "The task ended." if header.closing or status.state.is_terminal else None
