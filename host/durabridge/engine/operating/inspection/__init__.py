"""What an operator sees of one task, private parts included. It needs none of the task's code.

Times are Unix seconds.
"""

from durabridge.engine.operating.inspection.approvals import ApprovalReport, read_approvals
from durabridge.engine.operating.inspection.calls import CallReport
from durabridge.engine.operating.inspection.redaction import read_redaction
from durabridge.engine.operating.inspection.report import (
    TaskReport,
    TaskSummary,
    inspect_task,
    read_summary,
    read_trouble,
    read_waits,
)
from durabridge.engine.operating.inspection.timeline import Moment, moment_of, read_events
from durabridge.engine.operating.inspection.waiting import ReportedWait
from durabridge.engine.operating.inspection.webhooks import WebhookReport

__all__ = [
    "ApprovalReport",
    "CallReport",
    "Moment",
    "ReportedWait",
    "TaskReport",
    "TaskSummary",
    "WebhookReport",
    "inspect_task",
    "moment_of",
    "read_approvals",
    "read_events",
    "read_redaction",
    "read_summary",
    "read_trouble",
    "read_waits",
]
