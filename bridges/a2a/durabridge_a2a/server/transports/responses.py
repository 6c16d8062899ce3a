"""The SDK's HTTP responses, finished: their inserts are filled in, and their streams kept alive."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any, Final

from a2a.utils.error_handlers import build_rest_error_payload
from a2a.utils.errors import A2AError
from sse_starlette import EventSourceResponse
from sse_starlette.event import ensure_bytes
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from durabridge_a2a.inserts import PIECE_BYTES, Inserts
from durabridge_a2a.server.caller import Caller

_SEPARATOR: Final = EventSourceResponse.DEFAULT_SEPARATOR


async def finished(response: Response, caller: Caller) -> Response:
    """Await this straight after the SDK's dispatcher, since a stream's first event is still to be converted."""
    if isinstance(response, EventSourceResponse):
        events = aiter(response.body_iterator)
        first = await anext(events)
        # The JSON-RPC adapter of 0.3 starts a stream before it knows whether the request is good.
        if not caller.has_replied:
            return Response(first["data"], media_type="application/json")  # type: ignore[index,call-overload]
        return EventStream(ensure_bytes(first, _SEPARATOR), events, caller)
    inserts, body = caller.inserts, bytes(response.body)
    assert inserts is not None
    if len(body) > PIECE_BYTES or not inserts.are_small:
        return StreamingResponse(inserts.stream(body), response.status_code, media_type=response.media_type)
    return Response(inserts.fill(body), response.status_code, media_type=response.media_type) if inserts else response


class EventStream(EventSourceResponse):
    def __init__(self, first: bytes, rest: AsyncIterator[Any], caller: Caller) -> None:
        assert caller.inserts is not None
        self._inserts: Inserts = caller.inserts
        super().__init__(_frames(first, rest, caller))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        whole_frames = asyncio.Lock()  # a ping must not land in the middle of a long event

        async def send_filled(message: Message) -> None:
            body = message.get("body", b"")
            async with whole_frames:
                if not body or (len(body) <= PIECE_BYTES and not self._inserts):
                    return await send(message)
                async with aclosing(self._inserts.stream(body)) as pieces:
                    async for piece in pieces:
                        await send({**message, "body": piece})
            return None

        await super().__call__(scope, receive, send_filled)


async def _frames(first: bytes, rest: AsyncIterator[Any], caller: Caller) -> AsyncIterator[Any]:
    async def next_frame() -> bytes | None:
        event = await anext(rest, None)
        return None if event is None else ensure_bytes(event, _SEPARATOR)

    yield first
    try:
        while frame := await caller.run(next_frame()):
            yield frame
    except A2AError as error:  # only the REST adapter of 0.3 lets one through
        yield {"event": "error", "data": json.dumps(build_rest_error_payload(error))}
