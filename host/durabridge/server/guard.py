"""What every request passes before a bridge sees it: who is calling, and how much they may send."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Final

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from durabridge.contract import Authenticator, Credentials, Identity
from durabridge.server.loopback import LOCAL
from durabridge.settings import Settings

logger = logging.getLogger("durabridge")

_IDENTITY: Final = "durabridge.identity"


def identity_of(scope: Scope) -> Identity:
    """The caller of a request on one of a bridge's guarded routes."""
    identity: Identity = scope[_IDENTITY]
    return identity


def refusal(status: int, reason: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": reason}, status, headers)


class Guard:
    def __init__(self, app: ASGIApp, auth: Authenticator | None, audience: str, settings: Settings) -> None:
        self._app = app
        self._auth = auth
        self._audience = audience
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        credentials = _credentials(Headers(scope=scope))
        identity = await self._identify(credentials)
        if identity is None:
            challenge = 'Bearer error="invalid_token"' if credentials.token else "Bearer"
            reason = "The credentials are missing or not valid."
            return await refusal(401, reason, {"WWW-Authenticate": challenge})(scope, receive, send)
        try:
            body = await self._read_body(Request(scope, receive))
        except ClientDisconnect:
            return None
        if body is None:
            return await refusal(413, self._settings.over("max_body_bytes", "The request body"))(scope, receive, send)
        return await self._serve({**scope, _IDENTITY: identity}, body, receive, send)

    async def _identify(self, credentials: Credentials) -> Identity | None:
        if self._auth is None:
            return LOCAL
        try:
            identity = await self._auth(credentials, self._audience)
        except Exception:
            logger.exception("The authenticator raised, which denies the request.")
            return None
        return identity if isinstance(identity, Identity) else None

    async def _read_body(self, request: Request) -> bytes | None:
        limit = self._settings.max_body_bytes
        if int(request.headers.get("content-length", 0)) > limit:
            return None
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                return None
        return bytes(body)

    async def _serve(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        """Run the bridge, and stop it if the client leaves: a blocking call can otherwise wait for days."""
        unread: list[Message] = [{"type": "http.request", "body": body}]
        watchdog: asyncio.Task[None] | None = None

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            request.reschedule(0)

        def start_watching() -> None:
            nonlocal watchdog
            watchdog = asyncio.create_task(watch())

        # Most requests are over long before the timer, and so cost no extra task.
        timer = asyncio.get_running_loop().call_later(self._settings.recheck_seconds, start_watching)
        try:
            async with asyncio.timeout(None) as request:
                await self._app(scope, replay, send)
        except TimeoutError:
            if not request.expired():
                raise
        finally:
            timer.cancel()
            if watchdog:
                watchdog.cancel()


def _credentials(headers: Headers) -> Credentials:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return Credentials((token.strip() or None) if scheme.lower() == "bearer" else None, dict(headers))
