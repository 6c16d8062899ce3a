"""What an operator sees of one task: private things too, and with none of its code. Times are Unix seconds."""

from durabridge.engine.inspection.calls import CallReport
from durabridge.engine.inspection.deliveries import WebhookReport
from durabridge.engine.inspection.report import Report, Summary, inspect_task, read_trouble, read_waits
from durabridge.engine.inspection.timeline import Moment, moment_of, read_events
from durabridge.engine.inspection.waiting import Waiting

__all__ = [
    "CallReport",
    "Moment",
    "Report",
    "Summary",
    "Waiting",
    "WebhookReport",
    "inspect_task",
    "moment_of",
    "read_events",
    "read_trouble",
    "read_waits",
]
