"""What every request passes before a bridge sees it: who is calling, and how much they may send."""

from functools import partial
from typing import Final

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from durabridge import telemetry
from durabridge.contract import Credentials, Identity, RequestError
from durabridge.gateway import INTERNAL_ERROR
from durabridge.logs import logger
from durabridge.server.bodies import Body
from durabridge.server.bridges import Bridge
from durabridge.server.doorkeeper import Doorkeeper, credentials_in
from durabridge.server.refusals import Refusal
from durabridge.server.replies import Reply
from durabridge.server.shares import Share, Shares

_IDENTITY: Final = "durabridge.identity"
_REPLY: Final = "durabridge.reply"


def identity_of(scope: Scope) -> Identity:
    """The caller of a request on one of a bridge's guarded routes."""
    identity: Identity = scope[_IDENTITY]
    return identity


def headers_of(scope: Scope) -> dict[str, str]:
    """Of a header that is repeated, the first."""
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in reversed(list(scope["headers"]))}


def is_guarded(scope: Scope) -> bool:
    return _IDENTITY in scope


def keep_alive(scope: Scope) -> None:
    """Say that the reply to this request will be JSON with status 200, and may be long in coming."""
    if _REPLY in scope:
        scope[_REPLY].may_start_early = True


class Guard:
    def __init__(
        self, app: ASGIApp, doorkeeper: Doorkeeper, shares: Shares, bridge: Bridge, *, takes_files: bool
    ) -> None:
        self._app = app
        self._doorkeeper = doorkeeper
        self._shares = shares
        self._settings = shares.settings
        self._bridge = bridge
        self._takes_files = takes_files

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply = Reply(send)
        try:
            await self._serve(scope, receive, reply)
        except ClientDisconnect:
            pass
        except RequestError as error:
            await reply.fail(self._response(scope, Refusal.of(error)))
        except Exception:
            logger.exception("A request failed.")
            await reply.fail(self._response(scope, Refusal(500, INTERNAL_ERROR)))

    async def _serve(self, scope: Scope, receive: Receive, reply: Reply) -> None:
        headers = headers_of(scope)
        credentials = credentials_in(headers)
        identity = await self._doorkeeper.identify(credentials)
        if identity is None:
            return await reply.fail(self._unauthorized(credentials, scope))
        with Share(self._shares, identity) as share:
            body = Body(receive, self._settings, share, is_file=self._takes_files)
            body.expect(int(headers.get("content-length", 0)))
            if not self._takes_files:
                await body.read_json()
            served = self._app({**scope, _IDENTITY: identity, _REPLY: reply}, body.receive, reply.send)
            with telemetry.joining(headers):
                has_ended = await self._doorkeeper.attend(
                    served,
                    identity,
                    credentials,
                    until_gone=None if self._takes_files else body.until_gone,  # whoever reads a file notices
                    is_over=reply.has_ended,
                    meanwhile=partial(reply.keep_alive, self._settings.keep_alive_seconds),
                )
        if not has_ended:
            await reply.stop(self._unauthorized(credentials, scope))
        return None

    def _unauthorized(self, credentials: Credentials, scope: Scope) -> Response:
        parameters = [
            'error="invalid_token"' if credentials.token else "",
            self._bridge.challenge(scope) if self._bridge.challenge else "",
        ]
        challenge = f"Bearer {', '.join(filter(None, parameters))}".strip()
        refusal = Refusal(401, "The credentials are missing or not valid.", {"WWW-Authenticate": challenge})
        return self._response(scope, refusal)

    def _response(self, scope: Scope, refusal: Refusal) -> Response:
        return refusal.response(self._bridge.error_body(scope, refusal))
