"""What one caller has been asked by a task. It is all that an approver learns of it."""

from dataclasses import replace

from durabridge.contract import ApprovalOutcome, Identity, KeepsApprovals, Supervisor, Task
from durabridge.gateway.views import Waiting, is_for, project_waiting, questions_for


async def asked_of(identity: Identity, task: Task, supervisor: Supervisor) -> list[Waiting]:
    """Their approvals, also those that are over if the supervisor keeps them, and then their other open questions."""
    asked: dict[str, Waiting] = {}
    if isinstance(supervisor, KeepsApprovals) and identity.tenant_id == task.owner.tenant_id:
        for approval in await supervisor.approvals(task.key):
            if is_for(identity, task, approval.question):
                outcome = approval.outcome and _project_outcome(approval.outcome)
                asked[approval.question.id] = replace(project_waiting(task, approval.question), outcome=outcome)
    for question in questions_for(identity, task):
        asked.setdefault(question.id, project_waiting(task, question))
    return list(asked.values())


def _project_outcome(outcome: ApprovalOutcome) -> ApprovalOutcome:
    """Why a task withdrew its approval would tell how the task stands."""
    if outcome.state in ("approved", "denied"):
        return ApprovalOutcome(outcome.state, outcome.at, outcome.by, outcome.reason)
    return ApprovalOutcome(outcome.state, outcome.at)
