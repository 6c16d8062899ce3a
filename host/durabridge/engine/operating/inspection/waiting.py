"""Why an unfinished task is not finished."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final, Literal, TypeAlias

from durabridge.contract import State, TaskKey
from durabridge.engine.limits.line import rule_awaited
from durabridge.engine.operating.inspection.calls import CallReport
from durabridge.engine.task.header import Header, read_header
from durabridge.stores import Store

WaitKind: TypeAlias = Literal[
    "operator",
    "question",
    "sign-in",
    "approval",
    "signal",
    "child",
    "limit",
    "turn",
    "timer",
    "retry",
    "poll",
    "run",
    "takeover",
    "budget",
    "worker",
]
_TIMERS: Final[dict[str, WaitKind]] = {
    "sleep": "timer",
    "timer": "timer",
    "timeout": "timer",
    "poll": "poll",
    "step": "retry",
    "action": "retry",
}


@dataclass(frozen=True, slots=True)
class ReportedWait:
    """`name` is the call's. `at` is when the wait ends by itself or, for a worker or a takeover, when it began.

    `run` is a worker that holds the lease, and `takeover` one that has stopped renewing it. `who` can answer.
    """

    kind: WaitKind
    name: str | None = None
    at: float | None = None
    who: tuple[str, ...] = ()
    text: str | None = None
    child: TaskKey | None = None


def waits_of(header: Header, calls: Sequence[CallReport], now: float) -> Iterator[ReportedWait]:
    task, due_at = header.task, header.due_at
    if task.status.state.is_terminal:
        return
    is_due = due_at is not None and due_at <= now
    if header.lease:
        yield ReportedWait("takeover" if is_due else "run", at=due_at)
    elif is_due:
        yield ReportedWait("worker", at=due_at)
    if task.status.state == State.BLOCKED:
        yield from [ReportedWait("operator", name) for name in to_resolve(calls)] or [ReportedWait("operator")]
        return
    for question in task.status.questions:
        kind: WaitKind = "approval" if question.approval else "sign-in" if question.auth else "question"
        who = question.approvers or (task.owner.actor_id,)
        yield ReportedWait(kind, question.id, question.expires_at, who, question.prompt)
    if is_due or (header.cancel_requested and not header.closing):  # the next run will see what is still to wait for
        return
    if header.spending and header.spending.waiting_since is not None:
        yield ReportedWait("budget", at=header.spending.waiting_since)
    timeouts = {call.name: call.until for call in calls if call.kind == "receive"}
    if header.awaits_turn and header.awaited_signals:
        yield ReportedWait("turn", text=task.status.text)
        return
    for name in header.awaited_signals:
        rule = rule_awaited(name)
        yield ReportedWait("limit", rule.name) if rule else ReportedWait("signal", name, timeouts.get(name))
    timers = [call for call in calls if call.kind in _TIMERS and call.until is not None and call.until > now]
    for call in sorted(timers, key=lambda call: call.until or 0):
        yield ReportedWait(_TIMERS[call.kind], call.name, call.until, text=call.error)


async def waits_for_children(store: Store, calls: Sequence[CallReport]) -> list[ReportedWait]:
    """List the awaited children, blocked ones first. One with no state has yet to be created by a worker."""
    waits = []
    for call in calls:
        if call.child and call.outcome == "waiting":
            header = await read_header(store, call.child)
            state = header.task.status.state if header else None
            waits.append(ReportedWait("child", call.name, text=state, child=call.child))
    return sorted(waits, key=lambda it: it.text != State.BLOCKED)


def to_resolve(calls: Sequence[CallReport]) -> list[str]:
    """Name the actions in doubt, and the undos that failed."""
    undos = {f"undo:{call.name}" for call in calls if call.kind == "action"}
    return [it.name for it in calls if it.outcome == "in doubt" or (it.outcome == "failed" and it.name in undos)]
