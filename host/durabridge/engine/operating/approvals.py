"""The audit export: every approval that the store still has, across all owners."""

import math
from collections.abc import AsyncIterator

from durabridge.engine.operating import survey
from durabridge.engine.operating.inspection import ApprovalReport, read_approvals
from durabridge.stores import Store


async def export_approvals(
    store: Store, *, tenant: str | None = None, since: float | None = None, until: float | None = None
) -> AsyncIterator[ApprovalReport]:
    """Yield the approvals that were asked at or after `since` and before `until`, task by task in no order.

    They include their details and reasons. One whose time is unknown counts as asked when its task was created.
    """
    start = -math.inf if since is None else since
    end = math.inf if until is None else until
    async for header in survey.each_once(store, tenant, start):
        for approval in await read_approvals(store, header, values=True):
            asked_at = header.task.created_at if approval.asked_at is None else approval.asked_at
            if start <= asked_at < end and not approval.child:  # a child's approval is exported with the child
                yield approval
