"""The parts of the lifecycle that let a parent show its children's questions as its own."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from durabridge.contract import Question, State, Status, TaskKey
from durabridge.engine.budgets.amounts import Amounts
from durabridge.engine.family.records import Relayed
from durabridge.engine.task.header import Header


@dataclass(frozen=True, slots=True)
class News:
    """A child's current state. Once it has ended, `ending` is the mail that says how, and `usage` is final."""

    call: str
    questions: tuple[Question, ...]
    ending: bytes | None = None
    usage: Amounts = field(default_factory=dict)
    of_cleanup: Collection[str] = ()  # the ids of the questions that stay open after a cancel

    def id_in_parent(self, id: str) -> str:
        return f"{self.call}/{id}"


def relayed_after(header: Header, news: Mapping[TaskKey, News]) -> tuple[Relayed, ...]:
    asked = {(child, question.id): question for child, it in news.items() for question in it.questions}
    kept = [it for it in header.relayed if it.child not in news or (it.child, it.id_in_child) in asked]
    known = {(it.child, it.id_in_child) for it in kept}
    new = [
        Relayed(replace(question, id=news[child].id_in_parent(id)), child, id, is_cleanup=id in news[child].of_cleanup)
        for (child, id), question in asked.items()
        if (child, id) not in known
    ]
    return after_cancel((*kept, *new)) if header.cancel_requested else (*kept, *new)


def closing(relayed: Iterable[Relayed], ids: Collection[str]) -> tuple[Relayed, ...]:
    return tuple(replace(it, is_open=False) if it.question.id in ids else it for it in relayed)


def after_cancel(relayed: Iterable[Relayed]) -> tuple[Relayed, ...]:
    return tuple(it if it.is_cleanup else replace(it, is_open=False) for it in relayed)


def without_relayed(header: Header, questions: Iterable[Question]) -> tuple[Question, ...]:
    relayed = {it.question.id for it in header.relayed}
    return tuple(question for question in questions if question.id not in relayed)


def with_relayed(header: Header, status: Status, now: float) -> Status:
    """Add the children's open questions to a status, after the task's own, and set the state to match."""
    if status.state not in (State.RUNNING, State.SLEEPING, State.INPUT_REQUIRED):
        return status
    questions = (*without_relayed(header, status.questions), *(it.question for it in header.relayed if it.is_open))
    is_parked = header.lease is None and (header.due_at is None or header.due_at > now)
    otherwise = State.SLEEPING if is_parked else State.RUNNING
    state = State.INPUT_REQUIRED if any(not question.approvers for question in questions) else otherwise
    return replace(status, state=state, questions=questions)
