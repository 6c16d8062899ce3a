"""Answers a repeated GetTask with what the SDK rendered last time, for as long as the task has not changed.

Most reads are polls that find nothing new, and rendering is most of their cost. Each one still passes the gateway.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Final

import pydantic_core
from starlette.responses import Response, StreamingResponse

from durabridge.gateway import Gateway
from durabridge_a2a.server.transports.requests import A2ARequest

KEPT: Final = 1024
SMALL_BYTES: Final = 8192


class Polls:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._rendered: dict[str, tuple[int, bytes] | None] = {}  # by task, oldest first. None if it was read once

    async def serve(
        self, request: A2ARequest, document: dict[str, Any], render: Callable[[], Awaitable[Response]]
    ) -> Response:
        params = document.get("params")
        key = params.get("id") if isinstance(params, dict) and len(params) == 1 else None
        if not isinstance(key, str) or len(key) > 128 or request.versioned_headers.get("a2a-version") != "1.0":
            return await render()
        if key not in self._rendered:
            self._keep(key, None)
            return await render()
        revision = None
        with suppress(Exception):  # the SDK's way will meet it too, and say it properly
            revision = (await self._gateway.get(request.caller.identity, key, content=False)).revision
        if (kept := self._rendered.get(key)) and kept[0] == revision:
            body = b'{"result":%b,"id":%b,"jsonrpc":"2.0"}' % (kept[1], pydantic_core.to_json(document.get("id")))
            return Response(body, media_type="application/json")
        response = await render()  # perhaps of a later revision, and then this one is never asked for again
        if (
            revision
            and not isinstance(response, StreamingResponse)
            and len(response.body) <= SMALL_BYTES
            and (task := pydantic_core.from_json(bytes(response.body)).get("result"))
        ):
            self._keep(key, (revision, pydantic_core.to_json(task)))
        return response

    def _keep(self, key: str, rendered: tuple[int, bytes] | None) -> None:
        self._rendered[key] = rendered
        if len(self._rendered) > KEPT:
            del self._rendered[next(iter(self._rendered))]
