"""JSON-RPC's envelope, and the choice between the SDK's dispatchers for the two versions."""

import re
from collections.abc import Awaitable, Callable
from typing import Any, Final

from a2a.compat.v0_3.jsonrpc_adapter import JSONRPC03Adapter
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from durabridge_a2a.server.cards import PATH
from durabridge_a2a.server.handler import Handler
from durabridge_a2a.server.transports.compat import Handler03
from durabridge_a2a.server.transports.refusals import json_rpc_body
from durabridge_a2a.server.transports.requests import A2ARequest, ContextBuilder

_METHODS: Final = JsonRpcDispatcher.METHOD_TO_MODEL


class JsonRpc:
    def __init__(self, handler: Handler) -> None:
        [route] = create_jsonrpc_routes(handler, PATH, ContextBuilder())
        self._dispatch: Callable[[Request], Awaitable[Response]] = route.endpoint
        self._adapter03 = JSONRPC03Adapter(handler, ContextBuilder())
        self._adapter03.handler = Handler03(handler)

    async def serve(self, request: A2ARequest) -> Response:
        try:
            document = request.read_json()
        except ValueError as error:
            return _error(None, -32700, f"The body is not JSON: {error}.")
        id = document.get("id") if isinstance(document, dict) else None
        if problem := _malformation(document):
            return _error(id if type(id) in (str, int) else None, -32600, problem)
        caller, method, params = request.caller, document["method"], document.get("params")
        caller.speaks_0_3 = self._adapter03.supports_method(method)
        caller.status_filter = params.get("status") if isinstance(params, dict) else None
        caller.wants_reply = "id" in document
        if caller.speaks_0_3 and not _is_0_3(request.versioned_headers.get("a2a-version") or "0.3"):
            # The SDK would call this an internal error, since 0.3 has no code for it.
            response = _error(id, -32009, f"{method} is a method of A2A 0.3. Send that version, or none.")
        elif caller.speaks_0_3:
            # Its models require an id, even of a notification.
            response = await request.answer(
                lambda it: self._adapter03.handle_request(id, method, {"id": 0} | document, it)
            )
        elif method in _METHODS and not request.versioned_headers.get("a2a-version"):
            response = _error(id, -32009, f"{method} is a method of A2A 1.0. Send the header A2A-Version: 1.0.")
        else:
            response = await request.answer(self._dispatch)
        if caller.refusal:  # even to a notification, which has no other way to hear of it
            return caller.refusal.response(json_rpc_body(caller.refusal, id, speaks_0_3=caller.speaks_0_3))
        return response if caller.wants_reply else Response(status_code=204)


def _malformation(document: Any) -> str | None:
    if not isinstance(document, dict):
        return "A request is one JSON object. Batches are not supported."
    if document.get("jsonrpc") != "2.0":
        return 'A request must have "jsonrpc": "2.0".'
    if not isinstance(document.get("method"), str) or not document["method"]:
        return "A request must name a method."
    if type(document.get("id")) not in (str, int, type(None)):
        return "A request's id must be a string or an integer."
    return None if isinstance(document.get("params", {}), dict | list) else "A request's params must be an object."


def _is_0_3(version: str) -> bool:
    return re.fullmatch(r"0(\.[0-9]{1,4}){0,2}", version) is not None


def _error(id: str | int | None, code: int, message: str) -> Response:
    return JSONResponse({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
