"""What has become of an approval."""

from dataclasses import dataclass
from typing import Literal

from durabridge.contract.tasks import Question


@dataclass(frozen=True, slots=True)
class ApprovalOutcome:
    """`reason` is the decider's, or says why the task withdrew it. What is None is not known, or does not apply."""

    state: Literal["approved", "denied", "expired", "withdrawn", "unknown"]
    at: float | None = None
    by: str | None = None
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class AskedApproval:
    """The question as it was shown. It has no `outcome` for as long as it can be decided."""

    question: Question
    asked_at: float | None = None
    outcome: ApprovalOutcome | None = None
