"""Reads all that the store has on a task."""

from dataclasses import dataclass, replace

from durabridge.contract import NotFound, State, TaskKey, Tick
from durabridge.engine.budgets.reports import UsageReport, read_usage
from durabridge.engine.limits.line import rule_awaited
from durabridge.engine.operating import interventions
from durabridge.engine.operating.inspection.approvals import ApprovalReport, read_approvals
from durabridge.engine.operating.inspection.calls import CallReport, read_reports
from durabridge.engine.operating.inspection.redaction import read_redaction
from durabridge.engine.operating.inspection.timeline import Moment, read_timeline
from durabridge.engine.operating.inspection.waiting import ReportedWait, waits_for_children, waits_of
from durabridge.engine.operating.inspection.webhooks import WebhookReport, read_webhook
from durabridge.engine.operating.interventions import Intervention
from durabridge.engine.task.header import Header, require_header
from durabridge.engine.task.records import FAILURE, INPUT, PROBLEM, Input, read_problem
from durabridge.stores import Damaged, Store


@dataclass(frozen=True, slots=True)
class TaskSummary:
    """What the header alone says. `ending_as` is the state that it will have once its actions are in order."""

    id: TaskKey
    name: str
    title: str
    version: str
    state: State
    text: str
    tenant: str
    actor: str
    conversation: str
    created_at: float
    updated_at: float
    due_at: float | None
    deadline: float | None
    questions: tuple[str, ...]
    signals: tuple[str, ...]
    limits: tuple[str, ...]
    leased: bool
    runs: int
    crashes: int
    cancel_requested: bool
    ending_as: State | None
    tick: Tick | None
    parent: TaskKey | None
    retry_of: TaskKey | None
    retried_as: TaskKey | None

    @classmethod
    def of(cls, header: Header) -> "TaskSummary":
        task = header.task
        ending = State.CANCELED if header.cancel_requested else None
        if header.closing:
            ending = header.closing.state
        signals = () if task.status.state.is_terminal or header.awaits_turn else header.awaited_signals
        awaited = {it: rule_awaited(it) for it in signals}
        return cls(
            id=task.key,
            name=task.manifest.name,
            title=task.title,
            version=task.manifest.version,
            state=task.status.state,
            text=task.status.text,
            tenant=task.owner.tenant_id,
            actor=task.owner.actor_id,
            conversation=task.conversation_id,
            created_at=task.created_at,
            updated_at=task.updated_at,
            due_at=header.due_at,
            deadline=header.deadline,
            questions=tuple(it.id for it in task.status.questions),
            signals=tuple(signal for signal, rule in awaited.items() if not rule),
            limits=tuple(rule.name for rule in awaited.values() if rule),
            leased=header.lease is not None,
            runs=header.fence,
            crashes=header.crashes,
            cancel_requested=header.cancel_requested,
            ending_as=None if task.status.state.is_terminal else ending,
            tick=task.tick,
            retry_of=header.retry_of,
            retried_as=header.retried_as,
            parent=task.lineage[-1] if task.lineage else None,
        )


@dataclass(frozen=True, slots=True)
class TaskReport:
    """`problem` is why it is blocked, and `failure` its internal error. `arguments` is JSON text."""

    now: float
    task: TaskSummary
    waits: list[ReportedWait]
    problem: str | None
    failure: str | None
    arguments: str | None
    usage: UsageReport
    steps: list[CallReport]
    approvals: list[ApprovalReport]
    timeline: list[Moment]
    webhooks: list[WebhookReport]
    interventions: list[Intervention]


async def inspect_task(store: Store, key: TaskKey, *, values: bool = False) -> TaskReport:
    """Report on a task. Arguments, results and answers need `values`, and Pydantic secrets are always masked."""
    header = await require_header(store, key)
    now = store.now()
    steps = await read_reports(store, header, values=values)
    about = await store.records(key, "about")
    if INPUT not in about:  # retention removed it just now
        raise NotFound
    problem, failure = await read_trouble(store, header)
    redaction = await read_redaction(store, key)
    arguments = redaction.arguments or Input.model_validate_json(about[INPUT]).arguments
    report = TaskReport(
        now=now,
        task=TaskSummary.of(header),
        waits=await _waits(store, header, steps),
        problem=problem,
        failure=failure,
        arguments=arguments if values else None,
        usage=await read_usage(store, header),
        steps=steps,
        approvals=await read_approvals(store, header, values=values),
        timeline=await read_timeline(store, header.task, redaction, values=values),
        webhooks=[await read_webhook(store, header, it) for it in header.subscribed],
        interventions=[it if values else it.model_copy(update={"value": None}) for it in interventions.history(about)],
    )
    return redaction.of(report)


async def read_summary(store: Store, header: Header) -> TaskSummary:
    """Summarise a task with secrets masked. If its records are damaged, its free text is left out instead."""
    summary = TaskSummary.of(header)
    if not (summary.title or summary.text or summary.questions or summary.signals):
        return summary
    try:
        return (await read_redaction(store, summary.id)).of(summary)
    except Damaged as error:
        return replace(summary, title="", text=str(error), questions=(), signals=())


async def read_trouble(store: Store, header: Header) -> tuple[str | None, str | None]:
    """Return why a task is blocked, and its internal error. Records of an earlier block are ignored."""
    key, status = header.task.key, header.task.status
    problem = await read_problem(store, key) if status.state == State.BLOCKED else None
    if not (header.closing or status).internal:
        return problem, None
    return problem, await read_problem(store, key, FAILURE if header.closing else PROBLEM)


async def read_waits(store: Store, header: Header) -> list[ReportedWait]:
    return await _waits(store, header, await read_reports(store, header, values=False))


async def _waits(store: Store, header: Header, calls: list[CallReport]) -> list[ReportedWait]:
    return [*waits_of(header, calls, store.now()), *await waits_for_children(store, calls)]
