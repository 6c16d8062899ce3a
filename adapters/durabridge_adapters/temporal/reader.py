"""Reads a workflow's text, status and questions, with as few queries as it can.

Temporal Cloud bills each query, and each needs a worker. But what a query returns changes only when the history
grows, so a workflow that waits is queried once by each of our processes, however long it waits.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, Final

from temporalio.api.enums.v1 import PendingWorkflowTaskState
from temporalio.client import (
    WorkflowExecutionDescription,
    WorkflowHandle,
    WorkflowQueryFailedError,
    WorkflowQueryRejectedError,
)

from durabridge.drivers import InDoubt, Report
from durabridge.logs import warn_seldom
from durabridge_adapters.temporal import channel
from durabridge_adapters.temporal.asks import Ask, Handler, name_of
from durabridge_adapters.temporal.requests import REQUEST_SECONDS
from durabridge_adapters.workflows.channel import question_in

REMEMBERED: Final = 10_000
BEFORE_FIRST_TASK: Final = 2
"""The length of the history until a worker takes the workflow up."""
UNTAKEN: Final = timedelta(seconds=10)
FAILING_FROM: Final = 3
"""The attempt at a workflow task. A second one may only mean that a worker died."""


class RunReader:
    """A report's cursor is the id of a run, and how much of that run's text has been read."""

    def __init__(self, asks: Sequence[Ask], status: Handler | None, has_channel: bool) -> None:
        self._asks = asks
        self._status = status
        self._has_channel = has_channel
        self._latest: OrderedDict[str, tuple[object, Report]] = OrderedDict()

    async def running(self, run: WorkflowHandle[Any, Any], about: WorkflowExecutionDescription, offset: int) -> Report:
        cursor = [about.run_id, offset]
        _warn_if_stuck(about)
        if about.history_length <= BEFORE_FIRST_TASK:
            return Report(cursor=cursor)
        seen_at, report = self._latest.get(run.id, (None, Report()))
        if seen_at == (cursor, about.history_length):
            self._latest.move_to_end(run.id)
            return report
        report, has_more = await self.page(run, offset)
        report = await self._with_bindings(run, report)
        if not has_more:
            self._latest[run.id] = ((report.cursor, about.history_length), replace(report, new_text=""))
            if len(self._latest) > REMEMBERED:
                self._latest.popitem(last=False)
        return report

    async def page(self, run: WorkflowHandle[Any, Any], offset: int) -> tuple[Report, bool]:
        """What the channel shows, and whether it has more text."""
        if not self._has_channel:
            return Report(cursor=[run.run_id, 0]), False
        page = await _query(run, channel.QUERY, offset)
        questions = tuple(map(question_in, page["questions"]))
        cursor = [run.run_id, page["next"]]
        return Report(status=page["status"], questions=questions, new_text=page["text"], cursor=cursor), page["more"]

    def forget(self, workflow_id: str) -> None:
        self._latest.pop(workflow_id, None)

    async def _with_bindings(self, run: WorkflowHandle[Any, Any], report: Report) -> Report:
        queries = [it.query for it in self._asks] + ([self._status] if self._status else [])
        shown = {it: await _query(run, it) for it in dict.fromkeys(queries)}
        asked = [ask.question(id, shown[ask.query]) for id, ask in by_id(self._asks).items()]
        status = str(shown[self._status] or "") if self._status else report.status
        return replace(report, status=status, questions=(*report.questions, *filter(None, asked)))


def by_id(asks: Sequence[Ask]) -> dict[str, Ask]:
    """The asks by question id. Several may share a query, so a repeated name gets a number."""
    found: dict[str, Ask] = {}
    for number, ask in enumerate(asks, 1):
        found[f"{ask.name}-{number}" if ask.name in found else ask.name] = ask
    return found


def _warn_if_stuck(about: WorkflowExecutionDescription) -> None:
    """Temporal shows a workflow as running whatever keeps its workers from it, even a misspelled name or queue."""
    pending, name, queue = about.raw_description.pending_workflow_task, about.workflow_type, about.task_queue
    is_waiting = pending.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED
    if pending.attempt >= FAILING_FROM:
        causes = "Its code may raise an error that Temporal retries, or they may not have it"
        warn_seldom(f"The workers of the task queue {queue} fail to run {name}. {causes}. See their log.")
    elif is_waiting and datetime.now(UTC) - pending.scheduled_time.ToDatetime(UTC) >= UNTAKEN:
        warn_seldom(f"No worker takes the workflow {name}. Does one poll the task queue {queue}?")


async def _query(run: WorkflowHandle[Any, Any], query: Handler, *arguments: Any) -> Any:
    try:
        return await run.query(query, args=arguments, rpc_timeout=timedelta(seconds=REQUEST_SECONDS))
    except (WorkflowQueryFailedError, WorkflowQueryRejectedError) as error:  # its text may quote the workflow's data
        raise InDoubt(f"The query {name_of(query)} of {run.id} failed. Does the workflow have it?") from error
