"""What every request passes before a bridge sees it: who is calling, and how much they may send."""

import math
import time
from collections.abc import Mapping
from functools import partial
from typing import Final

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from durabridge.contract import Authenticator, Credentials, Identity
from durabridge.logs import logger
from durabridge.server.exchange import Exchange
from durabridge.server.loopback import LOCAL
from durabridge.settings import Settings

_IDENTITY: Final = "durabridge.identity"


def identity_of(scope: Scope) -> Identity:
    """The caller of a request on one of a bridge's guarded routes."""
    identity: Identity = scope[_IDENTITY]
    return identity


def refusal(status: int, reason: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": reason}, status, headers)


class Guard:
    def __init__(
        self, app: ASGIApp, auth: Authenticator | None, audience: str, settings: Settings, *, takes_files: bool
    ) -> None:
        self._app = app
        self._auth = auth
        self._audience = audience
        self._settings = settings
        self._takes_files = takes_files

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        credentials = _credentials(Headers(scope=scope))
        identity = await self._identify(credentials)
        if identity is None:
            return await _unauthorized(credentials)(scope, receive, send)
        settings = self._settings
        limit = "max_file_bytes" if self._takes_files else "max_body_bytes"
        try:
            body = await _read_body(Request(scope, receive), getattr(settings, limit))
        except ClientDisconnect:
            return None
        if body is None:
            return await refusal(413, settings.over(limit, "The request body"))(scope, receive, send)
        if not self._takes_files and settings.is_too_deep(body):
            return await refusal(400, settings.over("max_json_depth", "The depth of the JSON"))(scope, receive, send)
        exchange = Exchange(body, receive, send)
        is_welcome = partial(self._is_still, identity, credentials)
        served = self._app({**scope, _IDENTITY: identity}, exchange.receive, exchange.send)
        if not await exchange.run(served, is_welcome, settings.recheck_seconds, identity.expires_at):
            await exchange.cut_short(scope, _unauthorized(credentials))
        return None

    async def _is_still(self, identity: Identity, credentials: Credentials) -> bool:
        return await self._identify(credentials) == identity

    async def _identify(self, credentials: Credentials) -> Identity | None:
        if self._auth is None:
            return LOCAL
        try:
            identity = await self._auth(credentials, self._audience)
        except Exception:
            logger.exception("The authenticator raised, which denies the request.")
            return None
        if not isinstance(identity, Identity) or (identity.expires_at or math.inf) <= time.time():
            return None
        return identity


async def _read_body(request: Request, limit: int) -> bytes | None:
    if int(request.headers.get("content-length", 0)) > limit:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)


def _unauthorized(credentials: Credentials) -> JSONResponse:
    challenge = 'Bearer error="invalid_token"' if credentials.token else "Bearer"
    return refusal(401, "The credentials are missing or not valid.", {"WWW-Authenticate": challenge})


def _credentials(headers: Headers) -> Credentials:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return Credentials((token.strip() or None) if scheme.lower() == "bearer" else None, dict(headers))
