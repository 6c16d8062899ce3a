"""Reads what has become of a task's approvals."""

import json
import math
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, replace
from typing import Final

from durabridge.contract import Answer, ApprovalOutcome, AskedApproval, Question, Status, Task, TaskKey
from durabridge.engine.approvals.notes import ASKED, ASKED_JSON, CLOSED, CLOSED_JSON, SHOWN, Asked, Closed, approvals_in
from durabridge.engine.task.events import read_batch
from durabridge.engine.task.header import Header, read_header
from durabridge.engine.task.mail import answer_name
from durabridge.engine.task.records import own_name, read_all_calls, role_of
from durabridge.engine.task.stored_json import StoredJson
from durabridge.engine.values import printable
from durabridge.stores import Records, Section, Store

INHERITED: Final = "inherited "
BATCH: Final = 256


@dataclass(frozen=True, slots=True)
class PastApproval:
    """`asker` is the task that holds the record: this one, a task below it, or one that it is a retry of.

    A task from release 0.1.0 may have lost the `question`.
    """

    id: str
    asker: TaskKey
    question: Question | None
    asked_at: float | None
    outcome: ApprovalOutcome | None
    is_inherited: bool = False


_PAST: Final = StoredJson(PastApproval)


async def read_history(store: Store, header: Header) -> list[PastApproval]:
    """Read all of a task's approvals, including those that it inherited, oldest first."""
    key = header.task.key
    stored = await store.records(key, "approvals")
    asked, closed = ({}, {}) if header.notes_approvals else await _from_journal(store, header.task)
    history = []
    first_shown = {id: it.at for id, it in asked.items() if it.at is not None}
    for name, data in stored.items():
        if name.startswith(ASKED):
            asked[name.removeprefix(ASKED)] = ASKED_JSON.load(data)
        elif name.startswith(CLOSED):
            closed[name.removeprefix(CLOSED)] = CLOSED_JSON.load(data)
        elif name.startswith(SHOWN):
            at, _, id = name.removeprefix(SHOWN).partition(" ")
            first_shown[id] = min(float(at), first_shown.get(id, math.inf))
        else:
            history.append(_PAST.load(data))
    for id, note in asked.items():
        past = await _settled(store, key, note, closed.get(id, Closed()))
        if id in first_shown and past.asked_at is not None:
            past = replace(past, asked_at=min(past.asked_at, first_shown[id]))
        history.append(_as_of(past, store.now()))
    if not header.notes_approvals and header.task.first_event > 1:
        history += [it async for it in _from_calls(store, key) if it.id not in asked]
    return sorted(history, key=lambda it: (it.asked_at or -math.inf, it.id))


async def read_asked(store: Store, key: TaskKey) -> list[AskedApproval]:
    """Read the approvals that the task itself has shown, without those that it inherited."""
    header = await read_header(store, key)
    history = await read_history(store, header) if header else []
    own = (it for it in history if not it.is_inherited)
    return [AskedApproval(it.question, it.asked_at, it.outcome) for it in own if it.question]


async def answered_at(store: Store, key: TaskKey, id: str) -> float | None:
    """Return when an answered question was closed, or None if it is not an approval."""
    return (await _read_closed(store, key, id)).at


def inherited(approvals: Iterable[PastApproval]) -> Records:
    """Copy approvals for a retry, which may outlive the task that asked for them."""
    copies = (replace(it, is_inherited=True) for it in approvals)
    return {("approvals", f"{INHERITED}{it.asker} {it.id}"): _PAST.dump(it) for it in copies}


async def _settled(store: Store, key: TaskKey, asked: Asked, closed: Closed) -> PastApproval:
    """Work out an approval's outcome from its notes, following them down to the child that asked it."""
    id, outcome = asked.question.id, None
    if closed.at is not None:
        outcome = await _decision(store, key, id, closed.at) or _undecided(asked, closed.at, closed.why)
    below = asked.child and await _read(store, asked.child, "approvals", ASKED + asked.id_in_child)
    if not below:
        return PastApproval(id, key, asked.question, asked.at, outcome)
    closed_below = await _read_closed(store, asked.child, asked.id_in_child)
    inner = await _settled(store, asked.child, ASKED_JSON.load(below), closed_below)
    on_its_way = outcome if outcome and outcome.state != "unknown" else None
    return replace(inner, id=id, question=asked.question, outcome=inner.outcome or on_its_way)


def _undecided(asked: Asked, closed_at: float, why: str | None) -> ApprovalOutcome:
    expires_at = asked.question.expires_at
    if expires_at is not None and expires_at <= closed_at:
        return ApprovalOutcome("expired", expires_at)
    if why or not asked.child:
        return ApprovalOutcome("withdrawn", closed_at, reason=why)
    return ApprovalOutcome("unknown", closed_at)  # only the child can say


def _as_of(past: PastApproval, now: float) -> PastApproval:
    """Show an approval as expired once its time is up, even if no worker has noticed yet."""
    expires_at = past.question.expires_at if past.question else None
    if past.outcome or expires_at is None or now < expires_at:
        return past
    return replace(past, outcome=ApprovalOutcome("expired", expires_at))


async def _decision(store: Store, key: TaskKey, id: str, at: float | None) -> ApprovalOutcome | None:
    letter = await _read(store, key, "mail", answer_name(id))
    if letter is None:
        return None
    answer = Answer(**json.loads(letter))
    said = answer.value or {}
    is_approved = not answer.declined and said["approved"] is True
    reason = printable(said.get("reason", ""))
    return ApprovalOutcome("approved" if is_approved else "denied", at, answer.by, reason)


async def _from_journal(store: Store, task: Task) -> tuple[dict[str, Asked], dict[str, Closed]]:
    """Rebuild the notes of a task in format 1, which stored none, from the statuses still in its journal."""
    asked: dict[str, Asked] = {}
    closed: dict[str, Closed] = {}
    before: dict[str, Question] = {}
    has_seen_start = task.first_event == 1
    for start in range(task.first_event - 1, task.revision, BATCH):
        for event in await read_batch(store, task.key, start, BATCH):
            if isinstance(event.body, Status):
                after = approvals_in(event.body)
                for id in after.keys() - before.keys():
                    asked.setdefault(id, Asked(after[id], event.at if has_seen_start else None))
                    closed[id] = Closed()
                closed |= dict.fromkeys(before.keys() - after.keys(), Closed(event.at))
                before, has_seen_start = after, True
    for id, question in approvals_in(task.status).items():
        asked.setdefault(id, Asked(question, None))
    return asked, closed


async def _from_calls(store: Store, key: TaskKey) -> AsyncIterator[PastApproval]:
    """Yield what the calls of a task in format 1 still show of its approvals, once those statuses are gone."""
    for name, call in (await read_all_calls(store, key)).items():
        if role_of(name) == "approval":
            id = name.removeprefix(own_name("approval", ""))
            outcome = await _decision(store, key, id, None) or ApprovalOutcome("expired" if call.expired else "unknown")
            yield PastApproval(id, key, None, None, outcome)


async def _read_closed(store: Store, key: TaskKey, id: str) -> Closed:
    data = await _read(store, key, "approvals", CLOSED + id)
    return CLOSED_JSON.load(data) if data else Closed()


async def _read(store: Store, key: TaskKey, section: Section, name: str) -> bytes | None:
    return (await store.records(key, section, name)).get(name)
