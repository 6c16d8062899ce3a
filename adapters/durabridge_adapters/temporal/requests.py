"""The requests to Temporal that take more than one call of its client."""

import asyncio
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Final, TypeVar

from temporalio.api.common.v1 import Payloads, WorkflowExecution
from temporalio.api.errordetails.v1 import NamespaceNotFoundFailure
from temporalio.api.workflowservice.v1 import SignalWorkflowExecutionRequest
from temporalio.client import (
    Client,
    Interceptor,
    OutboundInterceptor,
    SignalWorkflowInput,
    WorkflowHandle,
    WorkflowHistoryEventFilterType,
    WorkflowUpdateStage,
)
from temporalio.common import HeaderCodecBehavior
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

T = TypeVar("T")

REQUEST_SECONDS: Final = 20
"""Queries and updates need a worker. This is long enough for one to take over from another that has died."""
OUTCOME_SECONDS: Final = 2


def is_gone(error: BaseException) -> bool:
    """Whether the run does not exist, or has ended. A namespace that is not found proves neither."""
    if not (isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND):
        return False
    return not any(it.Is(NamespaceNotFoundFailure.DESCRIPTOR) for it in error.grpc_status.details)


@contextmanager
def unless_gone() -> Iterator[None]:
    """Skips the rest of the block if the run does not exist, or has ended."""
    try:
        yield
    except RPCError as error:
        if not is_gone(error):
            raise


async def next_run(run: WorkflowHandle[Any, Any]) -> str | None:
    """The run that continues or retries a closed one."""
    async for event in run.fetch_history_events(event_filter_type=WorkflowHistoryEventFilterType.CLOSE_EVENT):
        ending = getattr(event, event.WhichOneof("attributes") or "")
        return getattr(ending, "new_execution_run_id", None) or None
    return None


async def update(run: WorkflowHandle[Any, Any], handler: Any, arguments: Sequence[Any], id: str) -> None:
    """Raises `WorkflowUpdateFailedError`, unless the handler accepts it and is still at work after a moment."""
    starting = run.start_update(handler, args=arguments, id=id, wait_for_stage=WorkflowUpdateStage.ACCEPTED)
    started = await _within(REQUEST_SECONDS, starting)
    with suppress(TimeoutError):
        await _within(OUTCOME_SECONDS, started.result())


async def _within(seconds: float, call: Coroutine[Any, Any, T]) -> T:
    """Awaits the call with a timeout. It runs in its own task, since the client turns a cancellation into another
    error.
    """
    task = asyncio.create_task(call)
    try:
        return await asyncio.wait_for(asyncio.shield(task), seconds)
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def signalling_once(client: Client, request_id: str) -> Client:
    """The same client, but Temporal takes its signal only once. `WorkflowHandle.signal` has no option for that."""
    config = client.config(active_config=True)
    config["plugins"] = []  # they have done their part of this configuration already
    config["interceptors"] = [*config["interceptors"], _Once(client, request_id)]
    return Client(**config)


class _Once(Interceptor, OutboundInterceptor):
    """The last interceptor, which sends the request itself."""

    def __init__(self, client: Client, request_id: str) -> None:
        self._client = client
        self._request_id = request_id

    def intercept_client(self, next: OutboundInterceptor) -> OutboundInterceptor:
        self.next = next
        return self

    async def signal_workflow(self, input: SignalWorkflowInput) -> None:
        client = self._client
        context = WorkflowSerializationContext(namespace=client.namespace, workflow_id=input.id)
        converter = client.data_converter.with_context(context)
        request = SignalWorkflowExecutionRequest(
            namespace=client.namespace,
            workflow_execution=WorkflowExecution(workflow_id=input.id, run_id=input.run_id or ""),
            signal_name=input.signal,
            input=Payloads(payloads=await converter.encode(input.args)),
            identity=client.identity,
            request_id=self._request_id,
        )
        encodes_headers = client.config(active_config=True)["header_codec_behavior"] == HeaderCodecBehavior.CODEC
        codec = client.data_converter.payload_codec if encodes_headers else None
        for name, header in input.headers.items():
            [header] = await codec.encode([header]) if codec else [header]
            request.header.fields[name].CopyFrom(header)
        await client.workflow_service.signal_workflow_execution(
            request, retry=True, metadata=input.rpc_metadata, timeout=input.rpc_timeout
        )
