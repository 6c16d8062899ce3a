"""The children that a task waits for."""

from collections.abc import Sequence

from durabridge.contract import State
from durabridge.engine.operating.inspection.calls import CallReport
from durabridge.engine.operating.inspection.waiting import ReportedWait
from durabridge.engine.task.header import read_header
from durabridge.stores import Store


async def waits_for_children(store: Store, calls: Sequence[CallReport]) -> list[ReportedWait]:
    """Blocked ones come first. One with no state has been ordered, and a worker has yet to create it."""
    waits = []
    for call in calls:
        if call.child and call.outcome == "waiting":
            header = await read_header(store, call.child)
            state = header.task.status.state if header else None
            waits.append(ReportedWait("child", call.name, text=state, child=call.child))
    return sorted(waits, key=lambda it: it.text != State.BLOCKED)
