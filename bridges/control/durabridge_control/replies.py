"""Replies that may be large. They are made or sent a piece at a time, so that they do not block the event loop."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing
from typing import Final
from urllib.parse import quote

from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from durabridge.contract import RequestError
from durabridge.logs import logger

TURN_SECONDS: Final = 0.01
_BYTES: Final = "application/octet-stream"


async def gathered(pieces: Iterable[bytes], media_type: str) -> Response:
    made, turn_ends = [], 0.0
    for piece in pieces:
        made.append(piece)
        if time.monotonic() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = time.monotonic() + TURN_SECONDS
    return Response(b"".join(made), media_type=media_type)


def saved(name: str, content: bytes) -> Response:
    return Response(content, media_type=_BYTES, headers=_to_be_saved(name))


async def streamed(name: str, size: int, pieces: AsyncGenerator[bytes]) -> ASGIApp:
    """The first piece is read now, so that a refusal still gets its status."""
    first = await anext(pieces, b"")
    headers = _to_be_saved(name)
    if size or not first:  # a size of 0 with some content means that the size is unknown
        headers["Content-Length"] = str(size)

    async def body() -> AsyncIterator[bytes]:
        yield first
        async for piece in pieces:
            yield piece

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        content = () if scope["method"] == "HEAD" else body()
        async with aclosing(pieces):
            try:
                await StreamingResponse(content, media_type=_BYTES, headers=headers)(scope, receive, send)
            except RequestError as error:  # the reply stays unfinished, so the server cuts the connection
                logger.warning("A download broke off. %s", error)

    return respond


def _to_be_saved(name: str) -> dict[str, str]:
    """Headers that make a browser save the reply and never render it, whatever it holds."""
    return {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
