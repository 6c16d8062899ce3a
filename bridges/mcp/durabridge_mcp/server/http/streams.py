"""The event stream of one reply, shared by the SDK, the pings that keep it alive, and our questions to the client.

The SDK pings at a fixed interval, and in protocol 2026-07-28 sends not even headers before its first ping. So we
open the stream ourselves when a reply is slow. If the SDK then answers with plain JSON, that becomes the last event.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Final

from starlette.datastructures import Headers
from starlette.types import Message, Send

MEDIA_TYPE: Final = "text/event-stream"
FIRST_PING_SECONDS: Final = 1.5
_HEADERS: Final = (
    (b"content-type", MEDIA_TYPE.encode()),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
)


class SharedStream:
    def __init__(self, send: Send) -> None:
        self._send = send
        self._lock = asyncio.Lock()
        self._is_open = False
        self._takes_no_more = False
        self._sdk_sends_json = False

    async def send(self, message: Message) -> None:
        """The SDK's ASGI `send`."""
        async with self._lock:
            if message["type"] == "http.response.start":
                self._sdk_sends_json = MEDIA_TYPE not in Headers(raw=message["headers"]).get("content-type", "")
                self._takes_no_more = self._sdk_sends_json
                if self._is_open:
                    return
                self._is_open = not self._sdk_sends_json
            else:
                self._takes_no_more |= not message.get("more_body")
                if self._is_open and self._sdk_sends_json and message.get("body"):
                    message = {**message, "body": _event(message["body"])}
            await self._send(message)

    async def write(self, document: bytes) -> None:
        await self._write(_event(document))

    async def ping(self, seconds: float) -> None:
        await asyncio.sleep(min(FIRST_PING_SECONDS, seconds / 2))
        while not self._takes_no_more:
            await self._write(b": ping\r\n\r\n")
            await asyncio.sleep(seconds)

    async def _write(self, frame: bytes) -> None:
        async with self._lock:
            if self._takes_no_more:
                return
            if not self._is_open:
                self._is_open = True
                await self._send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
            await self._send({"type": "http.response.body", "body": frame, "more_body": True})


@asynccontextmanager
async def kept_alive(send: Send, seconds: float) -> AsyncIterator[SharedStream]:
    stream = SharedStream(send)
    pinging = asyncio.create_task(stream.ping(seconds))
    try:
        yield stream
    finally:
        pinging.cancel()


def _event(document: bytes) -> bytes:
    return b"event: message\r\ndata: " + document + b"\r\n\r\n"
