"""The driver of one kind of Temporal workflow."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Final, Unpack

from temporalio.client import (
    Client,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowUpdateFailedError,
)
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, FailureError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from durabridge import Retry, SetupError
from durabridge.drivers import InDoubt, Lost, Order, Refusal, Reply, Report, as_json
from durabridge.logs import logger
from durabridge_adapters.temporal import channel, requests
from durabridge_adapters.temporal.asks import Ask, Handler, check_kind
from durabridge_adapters.temporal.reader import RunReader, by_id
from durabridge_adapters.workflows.bindings import checked
from durabridge_adapters.workflows.channel import answering
from durabridge_adapters.workflows.driver import CANCELED, WorkflowDriver, WorkflowOptions, description_of
from durabridge_adapters.workflows.shapes import Parameters

Status = WorkflowExecutionStatus

OPEN: Final = (Status.RUNNING, Status.PAUSED, Status.CONTINUED_AS_NEW)
REFUSALS: Final = (RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.NOT_FOUND, RPCStatusCode.PERMISSION_DENIED)
NOT_FOR_USERS: Final = {
    *("self", "workflow", "arg", "args", "result_type", "id", "id_reuse_policy", "id_conflict_policy"),
    *("cron_schedule", "start_signal", "start_signal_args"),
}
"""Options of `start_workflow` that the driver sets, or that would break a start that is sent again or never end."""


class TemporalWorkflow(WorkflowDriver):
    retry = Retry(attempts=1200, max_delay=60)  # about a day, since an update waits for a worker

    def __init__(
        self,
        connected: Callable[[], Awaitable[Client]],
        run: Handler,
        asks: Sequence[Ask],
        status: Handler | None,
        cleanup_seconds: float,
        start: Mapping[str, Any],
        **options: Unpack[WorkflowOptions],
    ) -> None:
        if unknown := start.keys() - (inspect.signature(Client.start_workflow).parameters.keys() - NOT_FOR_USERS):
            raise SetupError(f"`start` cannot have {', '.join(sorted(unknown))}.")
        if isinstance(run, str):
            super().__init__(run, "", None, **options)
        elif inspect.iscoroutinefunction(run) and "." in run.__qualname__:
            name = run.__qualname__.split(".")[-2]
            description = description_of(run, getattr(inspect.getmodule(run), name, None))
            super().__init__(name, description, Parameters.of(run, without_self=True), **options)
        else:
            raise SetupError(f"Give the workflow's run method, as in Refund.run, or its name, and not {run!r}.")
        check_kind(status, "query")
        self.address = f"temporal:{self.name}"
        self.reuses_question_ids = bool(asks)
        self._connected = connected
        self._run = run
        self._asks = by_id(checked(asks, Ask))
        self._cleanup_seconds = cleanup_seconds
        self._start = start
        self._reader = RunReader(asks, status, self._has_channel)

    async def start(self, order: Order) -> Report:
        client = await self._connected()
        id = f"durabridge-{order.id}"
        try:
            given = self._arguments_for(order)
            handle = await client.start_workflow(
                self._run,
                args=_sendable(given[0]) if given else [as_json(order.arguments)],
                id=id,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                **self._start_options(order),
            )
            first_run = handle.first_execution_run_id
        except WorkflowAlreadyStartedError as error:
            first_run = error.first_run_id or error.run_id
        except (TypeError, ValueError, LookupError, RPCError) as error:
            if isinstance(error, RPCError) and error.status not in REFUSALS:
                raise
            raise self._not_started(error) from error
        return Report(task_id=id, cursor=[first_run, 0])

    def _start_options(self, order: Order) -> dict[str, Any]:
        """Temporal's own timeout skips the workflow's cleanup, so it is set well after our deadline, which sends a
        cancel.
        """
        options = dict(self._start)
        if order.timeout is not None:
            limit = timedelta(seconds=max(1, order.timeout + self._cleanup_seconds))
            options["execution_timeout"] = min(limit, options.get("execution_timeout") or limit)
        return options

    async def observe(self, last: Report) -> Report:
        client = await self._connected()
        try:
            latest = await client.get_workflow_handle(f"{last.task_id}").describe()
        except RPCError as error:
            if requests.is_gone(error):
                raise Lost(f"Temporal no longer has the workflow {last.task_id}.") from error
            raise
        run_id, offset = last.cursor
        if run_id != latest.run_id and self._has_channel:
            return await self._rest_of_earlier_run(client, latest, run_id, offset)
        if latest.status in OPEN:
            run = client.get_workflow_handle(latest.id, run_id=latest.run_id)
            return await self._reader.running(run, latest, offset)
        self._reader.forget(latest.id)
        rest, has_more = await self._rest_of(client, latest, offset)
        if has_more:
            return rest
        return replace(await self._ending(client, latest), new_text=rest.new_text, cursor=rest.cursor)

    async def _rest_of_earlier_run(
        self, client: Client, latest: WorkflowExecutionDescription, run_id: str, offset: int
    ) -> Report:
        run = client.get_workflow_handle(latest.id, run_id=run_id)
        with requests.unless_gone():
            rest, has_more = await self._rest_of(client, await run.describe(), offset)
            if has_more:
                return rest
            next_run = await requests.next_run(run) or latest.run_id
            return replace(rest, cursor=[next_run, 0])
        logger.warning("Temporal removed a run of %s before its text was read.", latest.id)
        return Report(cursor=[latest.run_id, 0])

    async def _rest_of(self, client: Client, closed: WorkflowExecutionDescription, offset: int) -> tuple[Report, bool]:
        """The unread text of a closed run. After a bad ending it may be skipped, since no worker may be able to replay
        it.
        """
        try:
            run = client.get_workflow_handle(closed.id, run_id=closed.run_id)
            page, has_more = await self._reader.page(run, offset)
        except (InDoubt, RPCError):
            if closed.status in (Status.COMPLETED, Status.CONTINUED_AS_NEW):
                raise
            return Report(), False
        return replace(page, questions=()), has_more

    async def _ending(self, client: Client, closed: WorkflowExecutionDescription) -> Report:
        returns = self._parameters.returns if self._parameters else Any
        run = client.get_workflow_handle(closed.id, run_id=closed.run_id, result_type=returns)
        try:
            return self._completed(await run.result(follow_runs=False))
        except WorkflowFailureError as error:
            if closed.status == Status.CANCELED:
                return CANCELED
            return self._failed(_causes(error))
        except Exception as error:
            raise self._unreadable(error) from error

    async def answer(self, reply: Reply) -> None:
        """Sends the answer to the run that asked, since Temporal recognises a repeated request only within one run."""
        [answer] = reply.answers
        ask = self._asks.get(answer.question.id)
        handler, arguments = ask.call_for(answer) if ask else (channel.SIGNAL, [answering(answer)])
        client = requests.signalling_once(await self._connected(), answer.id)
        run = client.get_workflow_handle(f"{reply.to.task_id}", run_id=reply.to.cursor[0])
        try:
            if ask and ask.update:
                await requests.update(run, handler, _sendable(arguments), answer.id)
            else:
                await run.signal(handler, args=_sendable(arguments))
        except WorkflowUpdateFailedError as error:
            raise Refusal(self._public_text(_causes(error)) or "The workflow did not accept this answer.") from error
        except RPCError as error:
            if error.status == RPCStatusCode.INVALID_ARGUMENT:
                raise Refusal("Temporal did not accept this answer. It may be too large.") from error
            if not requests.is_gone(error):
                raise

    async def cancel(self, last: Report) -> bool:
        client = await self._connected()
        with requests.unless_gone():
            await client.get_workflow_handle(f"{last.task_id}").cancel()
        return True


def _sendable(arguments: Sequence[Any]) -> list[Any]:
    """Temporal's converters write a pydantic secret as asterisks, or refuse it. So what holds one goes as JSON data."""
    return [as_json(it) if _has_secret(it) else it for it in arguments]


def _has_secret(value: Any) -> bool:
    try:
        return repr(as_json(value, keep_secrets=True)) != repr(as_json(value))
    except ValueError:  # a type that only the client's converter knows
        return False


def _causes(error: BaseException) -> list[tuple[str, str]]:
    cause = error.__cause__
    if cause is None:
        return []
    name = cause.type if isinstance(cause, ApplicationError) and cause.type else type(cause).__name__
    return [(name, cause.message if isinstance(cause, FailureError) else str(cause)), *_causes(cause)]
