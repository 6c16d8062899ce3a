"""Work that runs elsewhere. A `Driver` speaks to one kind of engine, and one durable follower does the rest.

`docs/guides/drivers.md` is the manual. All of this is written on the public `ctx` API.
"""

from durabridge.contract import Question
from durabridge.drivers.data import as_json
from durabridge.drivers.driver import Driver
from durabridge.drivers.errors import InDoubt, Lost, Refusal, Refused, RemoteFailed, Unreachable
from durabridge.drivers.follower import Follower, asked_pause
from durabridge.drivers.messages import Answer, Order, RemoteFile, Reply, Report, stable_id
from durabridge.drivers.questions import approval, question
from durabridge.drivers.serving import Description, add_task, attach_files, failing_in_public

__all__ = [
    "Answer",
    "Description",
    "Driver",
    "Follower",
    "InDoubt",
    "Lost",
    "Order",
    "Question",
    "Refusal",
    "Refused",
    "RemoteFailed",
    "RemoteFile",
    "Reply",
    "Report",
    "Unreachable",
    "add_task",
    "approval",
    "as_json",
    "asked_pause",
    "attach_files",
    "failing_in_public",
    "question",
    "stable_id",
]
