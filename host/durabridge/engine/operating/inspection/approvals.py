"""A task's approvals, as an auditor reads them."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from durabridge.contract import TaskKey
from durabridge.engine.approvals.history import PastApproval, read_history
from durabridge.engine.approvals.notes import CANCELED
from durabridge.engine.operating import interventions
from durabridge.engine.operating.inspection.redaction import without_secrets
from durabridge.engine.task.header import Header
from durabridge.stores import Store


@dataclass(frozen=True, slots=True)
class ApprovalReport:
    """`approvers` are those who could decide. `unknown` names the fields whose values the store no longer has.

    The approval of a task's `child` has the id under which the task showed it. One that a retry has kept is
    `inherited_from` the task that asked it.
    """

    task: TaskKey
    task_name: str
    tenant: str
    requester: str
    id: str
    tool: str | None
    prompt: str | None
    details: dict[str, Any] | None
    approvers: tuple[str, ...] | None
    asked_at: float | None
    expires_at: float | None
    outcome: Literal["open", "approved", "denied", "expired", "withdrawn", "unknown"]
    by: str | None
    closed_at: float | None
    reason: str | None
    parent: TaskKey | None
    child: TaskKey | None
    inherited_from: TaskKey | None
    unknown: tuple[str, ...]


async def read_approvals(store: Store, header: Header, *, values: bool) -> list[ApprovalReport]:
    """List a task's approvals, oldest first, with secrets masked. Details and deciders' reasons need `values`."""
    history = await without_secrets(store, header.task.key, await read_history(store, header))
    reports = [_report(header, it) for it in history]
    if any(_is_canceled(it) for it in reports):
        done = interventions.history(await store.records(header.task.key, "about"))
        operator = next((it.by for it in done if it.kind == "cancel"), None)
        reports = [replace(it, by=operator) if _is_canceled(it) else it for it in reports]
    if values:
        return reports
    return [replace(it, details=None, reason=it.reason if it.outcome == "withdrawn" else None) for it in reports]


def _is_canceled(report: ApprovalReport) -> bool:
    return report.outcome == "withdrawn" and report.reason == CANCELED


def _report(header: Header, past: PastApproval) -> ApprovalReport:
    task, question, outcome = header.task, past.question, past.outcome
    request = question.approval if question else None
    report = ApprovalReport(
        task=task.key,
        task_name=task.manifest.name,
        tenant=task.owner.tenant_id,
        requester=task.owner.actor_id,
        id=past.id,
        tool=request.tool if request else None,
        prompt=question.prompt if question else None,
        details=request.details if request else None,
        approvers=(question.approvers or (task.owner.actor_id,)) if question else None,
        asked_at=past.asked_at,
        expires_at=question.expires_at if question else None,
        outcome=outcome.state if outcome else "open",
        by=outcome.by if outcome else None,
        closed_at=outcome.at if outcome else None,
        reason=outcome.reason if outcome else None,
        parent=task.lineage[-1] if task.lineage else None,
        child=None if past.is_inherited or past.asker == task.key else past.asker,
        inherited_from=past.asker if past.is_inherited else None,
        unknown=(),
    )
    if report.outcome == "withdrawn" and not report.reason and header.notes_approvals:
        report = replace(report, reason="The task went on without it.")
    return replace(report, unknown=_unknown_in(report))


def _unknown_in(report: ApprovalReport) -> tuple[str, ...]:
    expected = ["tool", "prompt", "details", "approvers", "asked_at"]
    if report.prompt is None:
        expected += ["expires_at"]
    if report.outcome not in ("open", "expired"):
        expected += ["reason"]
    if report.outcome != "open":
        expected += ["closed_at"]
    missing = tuple(name for name in expected if getattr(report, name) is None)
    return ("outcome", "by", *missing) if report.outcome == "unknown" else missing
