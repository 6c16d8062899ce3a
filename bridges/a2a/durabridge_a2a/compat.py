"""Puts right what the SDK's 0.3 layer gets wrong, on all three transports."""

from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager
from typing import Final

from a2a.compat.v0_3 import types as v03
from a2a.compat.v0_3.request_handler import RequestHandler03
from a2a.server.context import ServerCallContext
from a2a.utils.errors import InvalidParamsError
from google.protobuf.json_format import ParseError

_INTERRUPTED: Final = (v03.TaskState.input_required, v03.TaskState.auth_required)
Streamed = AsyncIterable[v03.SendStreamingMessageSuccessResponse]


class Handler03(RequestHandler03):
    """A `historyLength` of 0 means no history, and a status that asks for input is `final`."""

    async def on_message_send(
        self, request: v03.SendMessageRequest, context: ServerCallContext
    ) -> v03.Task | v03.Message:
        with _conversion_errors():
            result = await super().on_message_send(request, context)
        _trim(result, request.params.configuration)
        return result

    async def on_get_task(self, request: v03.GetTaskRequest, context: ServerCallContext) -> v03.Task:
        with _conversion_errors():
            task = await super().on_get_task(request, context)
        _trim(task, request.params)
        return task

    async def on_message_send_stream(self, request: v03.SendMessageRequest, context: ServerCallContext) -> Streamed:
        async for response in _marked(super().on_message_send_stream(request, context)):
            _trim(response.result, request.params.configuration)
            yield response

    async def on_subscribe_to_task(
        self, request: v03.TaskResubscriptionRequest, context: ServerCallContext
    ) -> Streamed:
        async for response in _marked(super().on_subscribe_to_task(request, context)):
            yield response


async def _marked(responses: Streamed) -> Streamed:
    with _conversion_errors():
        async for response in responses:
            if isinstance(response.result, v03.TaskStatusUpdateEvent) and response.result.status.state in _INTERRUPTED:
                response.result.final = True
            yield response


@contextmanager
def _conversion_errors() -> Iterator[None]:
    """Our handler raises only A2A's errors, so these come from the SDK's reading of the request."""
    try:
        yield
    except (ValueError, KeyError, ParseError) as error:
        raise InvalidParamsError(f"The request cannot be read: {error}") from None


def _trim(result: object, asked: v03.MessageSendConfiguration | v03.TaskQueryParams | None) -> None:
    if isinstance(result, v03.Task) and asked and asked.history_length == 0:
        result.history = None
