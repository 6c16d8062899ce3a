"""The ASGI application at `/mcp`, which looks at each request and chooses what serves it.

Nearly all requests go on to the SDK's stateless transport, so that any replica can serve any of them. That transport
has no sessions, so it cannot take a client's answers or cancels. Those are served here, from the store.
"""

from typing import Any

from mcp.server.streamable_http import check_accept_headers
from mcp_types import INVALID_PARAMS, PARSE_ERROR
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from durabridge.contract import Identity, RequestError
from durabridge.gateway import Gateway
from durabridge.server import Refusal, identity_of, keep_alive
from durabridge_mcp import wire
from durabridge_mcp.server import links
from durabridge_mcp.server.calls import stopping
from durabridge_mcp.server.calls.wait_limits import WaitLimits
from durabridge_mcp.server.errors import bad_request, refuse
from durabridge_mcp.server.http import bulk, sessions, streams


class ServerEndpoint:
    """`streaming` serves the requests that may wait, and `unary` the others."""

    def __init__(self, gateway: Gateway, inline_seconds: float, unary: ASGIApp, streaming: ASGIApp) -> None:
        self._gateway = gateway
        self._inline_seconds = inline_seconds
        self._unary = unary
        self._streaming = streaming
        self._responses = sessions.Responses(gateway)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        if refusal := _objection(request):
            return await refuse(scope, refusal)(scope, receive, send)
        message = await receive()  # the guard has read the whole body, and gives it in one piece
        body = b""
        try:
            wait_limits = WaitLimits.of(self._inline_seconds, scope)
            document, body = await bulk.read(message["body"], scope)
            serve = await self._choose(request, document, wait_limits)
        except bulk.TooManyValues as error:
            serve = refuse(scope, Refusal(413, str(error)))
        except bulk.NotJSON:
            serve = bad_request(PARSE_ERROR, "Parse error")
        except RequestError as error:
            serve = refuse(scope, Refusal.of(error)) if error.retry_seconds else bad_request(INVALID_PARAMS, str(error))
        return await serve(scope, _replaying(body, receive), send)

    async def _choose(self, request: Request, document: Any, wait_limits: WaitLimits) -> ASGIApp:
        identity = identity_of(request.scope)
        match document:
            case {"method": "initialize"}:
                return lambda scope, receive, send: self._unary(scope, receive, sessions.opening(document, send))
            case {"method": "notifications/cancelled", "params": {"requestId": int() | str() as id}}:
                if "id" not in document and sessions.session_of(request.scope):
                    return await stopping.CancelNotification(self._gateway, request.scope, id, wait_limits).take()
            case {"method": "resources/read"}:
                return links.streaming_files(self._unary)
            case {"method": "subscriptions/listen"}:
                _, takes_streams = check_accept_headers(request)
                refusal = Refusal(406, f"To listen, a client must accept {streams.MEDIA_TYPE}.")
                return self._stream if takes_streams else refuse(request.scope, refusal)
            case {"method": "tools/call" | "tasks/result"} if not self._gives_a_task(identity, document):
                # A client that accepts anything, as curl does, gets plain JSON.
                if streams.MEDIA_TYPE in request.headers["accept"]:
                    return self._stream
                keep_alive(request.scope)
            case {"id": str()} if "method" not in document and document.keys() & {"result", "error"}:
                await self._responses.take(identity, document)
                return Response(status_code=202)
        return self._unary

    async def _stream(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with streams.kept_alive(send, self._gateway.settings.keep_alive_seconds) as stream:
            scope[sessions.CHANNEL] = sessions.QuestionChannel(stream, identity_of(scope), self._responses)
            await self._streaming(scope, receive, stream.send)

    def _gives_a_task(self, identity: Identity, request: dict[str, Any]) -> bool:
        match request:
            case {
                "method": "tools/call",
                "params": {"name": str(name), "_meta": {wire.CAPABILITIES_META: {"extensions": {wire.EXTENSION: _}}}},
            }:
                spec = self._gateway.offered(name, identity)
                return spec is not None and spec.background is not False
        return False


def _objection(request: Request) -> Refusal | None:
    """The SDK refuses these too, but with no JSON-RPC error."""
    takes_json, _ = check_accept_headers(request)
    if request.method != "POST":
        return Refusal(405, "This endpoint takes only POST.", {"Allow": "POST"})
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        return Refusal(415, "The Content-Type must be application/json.")
    if not takes_json:
        return Refusal(406, "The client must accept application/json.")
    return None


def _replaying(body: bytes, receive: Receive) -> Receive:
    """Gives the body again. It also repeats a disconnect, which both the SDK and `stopping` need to hear of."""
    unread: list[Message] = [{"type": "http.request", "body": body}]
    is_gone = False

    async def replay() -> Message:
        nonlocal is_gone
        if is_gone:
            return {"type": "http.disconnect"}
        message = unread.pop() if unread else await receive()
        is_gone = message["type"] == "http.disconnect"
        return message

    return replay
