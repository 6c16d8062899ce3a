"""The current outcome of each of a task's `ctx` calls."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final, Literal, TypeAlias

from durabridge.contract import Answer, TaskKey
from durabridge.engine.budgets.amounts import Amounts
from durabridge.engine.ctx.actions import key_of_action
from durabridge.engine.family.records import ending_of, result_of
from durabridge.engine.operating.inspection.redaction import masking_of_answer
from durabridge.engine.task.header import Header
from durabridge.engine.task.mail import answer_name, verdict_name
from durabridge.engine.task.records import CallRecord, Verdict, own_name, read_all_calls, role_of, shown_name
from durabridge.engine.values import as_json
from durabridge.stores import Store

CallOutcome: TypeAlias = Literal[
    "done", "failed", "retrying", "in doubt", "in flight", "waiting", "timed out", "approved", "denied", "abandoned"
]
_APPROVAL: Final = own_name("approval", "")


@dataclass(frozen=True, slots=True)
class CallReport:
    """`until` is its timer or next try, and `by` whoever answered or resolved it. `value` is JSON text.

    `spans` has its latest tries that have ended: when each began, and for how many seconds it ran.
    """

    name: str
    kind: str
    outcome: CallOutcome
    attempts: int
    until: float | None
    by: str | None
    error: str | None
    traceback: str | None
    idempotency_key: str | None
    value: str | None
    child: TaskKey | None
    used: Amounts
    spans: tuple[tuple[float, float], ...]


async def read_reports(store: Store, header: Header, *, values: bool) -> list[CallReport]:
    """List the calls in the order in which they ended, and then those that have not."""
    key = header.task.key
    calls = await read_all_calls(store, key)
    mail = await store.records(key, "mail")
    now = store.now()
    shown = [name for name, call in calls.items() if _is_of_interest(name, call, now)]
    names = sorted(shown, key=lambda name: (not calls[name].turn, calls[name].turn, name))
    return [_report(header, name, _as_it_stands(calls[name], calls), mail, values) for name in names]


def _as_it_stands(call: CallRecord, calls: Mapping[str, CallRecord]) -> CallRecord:
    """Treat a call as cancelled once a step around it is over, since only an action is continued after that."""
    around = [calls[name] for name in call.within if name in calls]
    is_left = not call.order and any(step.turn or step.is_cancelled for step in around)
    return call.model_copy(update={"is_cancelled": True}) if is_left else call


def _is_of_interest(name: str, call: CallRecord, now: float) -> bool:
    """Whether to show a call. The engine's own records are shown only for a deadline that is still to come."""
    if call.kind == "wait":  # the call that started the child shows how it ended
        return False
    if call.within and call.kind == "step" and not (call.attempts or call.turn or call.until):  # it will run afresh
        return False
    if role_of(name) in ("timer", "thread", "stop", "restarts", "limit"):
        return not (call.turn or call.is_cancelled) and call.until is not None and call.until > now
    return True


def _report(header: Header, name: str, call: CallRecord, mail: Mapping[str, bytes], values: bool) -> CallReport:
    kind = "approval" if role_of(name) == "approval" else call.kind
    outcome = _outcome(header, call)
    value = call.value and as_json(call.value)
    by = None
    question = name.removeprefix(_APPROVAL) if kind == "approval" else name
    letter = mail.get(answer_name(question)) if kind in ("ask", "approval") else None
    verdict = mail.get(verdict_name(name)) or mail.get(verdict_name(shown_name(name)))
    if letter:
        answer = Answer(**json.loads(letter))
        masking = masking_of_answer(call)
        by = answer.by
        value = json.dumps(masking.mask(answer.value) if masking else answer.value)
        if answer.declined:
            outcome = "denied"
        elif kind == "approval":
            outcome = "approved" if answer.value["approved"] is True else "denied"
    elif verdict:
        by = Verdict.model_validate_json(verdict).by
        outcome = outcome if call.order else "done"  # an undo that was done by hand keeps its last failure
    started = call.child if kind in ("run", "start") else ""
    if started:
        ending, result = ending_of(call, mail), result_of(call, mail)
        ended_as: CallOutcome = "done" if result else "failed"
        outcome = ended_as if ending else "waiting"
        value = result and as_json(result)
        call = call.model_copy(update={"failure": ending and ending.failure})
    error = traceback = None
    if call.failure:
        error, traceback = f"{call.failure.error_type}: {call.failure.message}", call.failure.traceback
    elif call.doubt and call.value is None:
        error, traceback = _last_error(call.doubt), call.doubt
    until = call.until if outcome in ("waiting", "retrying") else None
    reference = key_of_action(call.origin or header.task.key, call.instead_of or name) if call.order else None
    return CallReport(
        shown_name(name),
        kind,
        outcome,
        call.attempts,
        until,
        by,
        error,
        traceback,
        reference,
        value if values else None,
        started or None,
        call.used or {},
        call.spans,
    )


def _outcome(header: Header, call: CallRecord) -> CallOutcome:
    if call.expired:
        return "timed out"
    if call.is_settled or call.turn or call.kind == "attach":
        return "failed" if call.failure else "done"
    if call.is_cancelled or header.task.status.state.is_terminal:
        return "abandoned"
    if call.order and call.until is None:
        return "in flight" if header.lease and not call.doubt else "in doubt"
    return "retrying" if call.order or call.kind == "step" else "waiting"


def _last_error(traceback: str) -> str:
    """Return the line that follows a traceback's last frame."""
    return re.split(r"(?m)(?:^ .*\n)+", traceback.strip())[-1].partition("\n")[0]
