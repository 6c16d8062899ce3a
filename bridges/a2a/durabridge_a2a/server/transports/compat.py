"""Puts right what the SDK's 0.3 layer gets wrong, on all three transports."""

from collections.abc import AsyncIterable, AsyncIterator
from typing import Any, Final

from a2a.compat.v0_3 import types as v03
from a2a.compat.v0_3.request_handler import RequestHandler03
from a2a.compat.v0_3.rest_handler import REST03Handler
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler
from starlette.requests import Request

from durabridge_a2a.server.caller import caller_of
from durabridge_a2a.server.errors import reading

_INTERRUPTED: Final = (v03.TaskState.input_required, v03.TaskState.auth_required)
Streamed = AsyncIterable[v03.SendStreamingMessageSuccessResponse]


class Handler03(RequestHandler03):
    """A `historyLength` of 0 means no history, and a status that asks for input is `final`."""

    async def on_message_send(
        self, request: v03.SendMessageRequest, context: ServerCallContext
    ) -> v03.Task | v03.Message:
        with reading(caller_of(context)):
            result = await super().on_message_send(request, context)
        _trim(result, request.params.configuration)
        return result

    async def on_get_task(self, request: v03.GetTaskRequest, context: ServerCallContext) -> v03.Task:
        with reading(caller_of(context)):
            task = await super().on_get_task(request, context)
        _trim(task, request.params)
        return task

    async def on_cancel_task(self, request: v03.CancelTaskRequest, context: ServerCallContext) -> v03.Task:
        with reading(caller_of(context)):
            return await super().on_cancel_task(request, context)

    async def on_message_send_stream(self, request: v03.SendMessageRequest, context: ServerCallContext) -> Streamed:
        async for response in _marked(super().on_message_send_stream(request, context), context):
            _trim(response.result, request.params.configuration)
            yield response

    async def on_subscribe_to_task(
        self, request: v03.TaskResubscriptionRequest, context: ServerCallContext
    ) -> Streamed:
        async for response in _marked(super().on_subscribe_to_task(request, context), context):
            yield response


class RestHandler03(REST03Handler):
    """A body that cannot be read is the client's mistake."""

    def __init__(self, handler: RequestHandler) -> None:
        self.handler03 = Handler03(handler)

    async def on_message_send(self, request: Request, context: ServerCallContext) -> dict[str, Any]:
        with reading(caller_of(context)):
            return await super().on_message_send(request, context)

    async def on_message_send_stream(
        self, request: Request, context: ServerCallContext
    ) -> AsyncIterator[dict[str, Any]]:
        with reading(caller_of(context)):
            async for event in super().on_message_send_stream(request, context):
                yield event

    async def set_push_notification(self, request: Request, context: ServerCallContext) -> dict[str, Any]:
        with reading(caller_of(context)):
            return await super().set_push_notification(request, context)


async def _marked(responses: Streamed, context: ServerCallContext) -> Streamed:
    with reading(caller_of(context)):
        async for response in responses:
            if isinstance(response.result, v03.TaskStatusUpdateEvent) and response.result.status.state in _INTERRUPTED:
                response.result.final = True
            yield response


def _trim(result: object, asked: v03.MessageSendConfiguration | v03.TaskQueryParams | None) -> None:
    if isinstance(result, v03.Task) and asked and asked.history_length == 0:
        result.history = None
