"""The bridge's URLs, and the HTTP manners that the SDK's dispatchers leave out.

JSON-RPC is at `/a2a`, and REST below it. All of that is there again at `/a2a/<task>`.
"""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final, TypeAlias

from a2a.compat.v0_3.rest_adapter import REST03Adapter
from a2a.server.routes import create_agent_card_routes, create_rest_routes
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Scope

from durabridge.contract import Identity, InvalidInput, Unavailable
from durabridge.server import Doorkeeper, Refusal, Site, credentials_in, headers_of, schemes_of
from durabridge_a2a.numbers import from_wire
from durabridge_a2a.server import sdk_log
from durabridge_a2a.server.cards import PATH, Cards
from durabridge_a2a.server.handler import Handler
from durabridge_a2a.server.transports import refusals
from durabridge_a2a.server.transports.compat import RestHandler03
from durabridge_a2a.server.transports.json_rpc import JsonRpc
from durabridge_a2a.server.transports.requests import A2ARequest, ContextBuilder, headers_with_version
from durabridge_a2a.server.transports.responses import EventStream

Endpoint: TypeAlias = Callable[[Request], Awaitable[Response]]

BASES: Final = (PATH, PATH + "/{a2a_skill}")
CARD_PATHS: Final = (AGENT_CARD_WELL_KNOWN_PATH, "/.well-known/agent.json")
CARD_SECONDS: Final = 300


def error_body(scope: Scope, refusal: Refusal) -> dict[str, Any]:
    """For a request whose body was not read. JSON-RPC is at the bases, and all else is REST."""
    path = scope["path"].rstrip("/")
    skill = scope.get("path_params", {}).get("a2a_skill")
    if not path.endswith(f"{PATH}/{skill}" if skill else PATH):
        return refusals.rest_body(refusal)
    speaks_0_3 = not headers_with_version(scope).get("a2a-version", "").startswith("1")
    return refusals.json_rpc_body(refusal, None, speaks_0_3=speaks_0_3)


def card_routes(site: Site, cards: Cards) -> list[Route]:
    doorkeeper = Doorkeeper(site, "a2a")
    credential_headers = {(it.header or "authorization").lower() for it in schemes_of(site.auth)}

    async def reader_of(scope: Scope, skill: str | None) -> Identity | None:
        """Asked only where there is no public card, and whether or not a task of that name exists."""
        headers = headers_of(scope)
        is_public = skill is None or any(spec.name == skill for spec in site.gateway.catalogue())
        if is_public or (site.auth and not credential_headers & headers.keys()):
            return None
        return await doorkeeper.identify(credentials_in(headers))

    async def serve(request: Request) -> Response:
        skill = request.path_params.get("a2a_skill")
        try:
            reader = await reader_of(request.scope, skill)
            # Built for each request, because the URL in it is the one that this client came by.
            card = cards.plain(site.base_url(request.scope), skill, reader)
        except (InvalidInput, Unavailable) as error:
            unknown = Refusal(404, str(error), {"Cache-Control": "no-store"})
            refusal = Refusal.of(error) if isinstance(error, Unavailable) else unknown
            return refusal.response(refusals.rest_body(refusal))
        cache_control = "private, no-cache" if reader else f"public, max-age={CARD_SECONDS}"
        if not site.public_url:  # a shared cache must not hand on the URL that one client's headers asked for
            cache_control = cache_control.replace("public", "private")
        with sdk_log.in_request(None):  # the SDK warns of a card that has no public skill
            [route] = create_agent_card_routes(card, cache_control=cache_control)
        response: Response = await route.endpoint(request)
        if not response.body:
            return response
        # Or a schema would say "maxLength": 3.0.
        headers = {name: response.headers[name] for name in ("ETag", "Cache-Control")}
        return JSONResponse(from_wire(json.loads(bytes(response.body))), headers=headers)

    return [Route(base + path, serve) for base in ("", *BASES) for path in CARD_PATHS]


def protocol_routes(site: Site, handler: Handler) -> list[Route]:
    rest03 = REST03Adapter(handler, ContextBuilder())
    rest03.handler = RestHandler03(handler)
    # Not the SDK's catch-all mount for tenants: a client's word for its tenant means nothing here.
    rest = [it for it in create_rest_routes(handler, ContextBuilder()) if isinstance(it, Route)]
    endpoints = [
        *((path, [method], partial(_rest, it, speaks_0_3=True)) for (path, method), it in rest03.routes().items()),
        *((it.path, list(it.methods or ()), partial(_rest, it.endpoint, speaks_0_3=False)) for it in rest),
    ]
    json_rpc = _mannered(site, JsonRpc(handler).serve)
    return [
        Route(PATH, json_rpc, methods=["POST"]),
        *(
            Route(base + path, _mannered(site, it), methods=methods)
            for base in BASES
            for path, methods, it in endpoints
        ),
        Route(BASES[1], json_rpc, methods=["POST"]),  # last, or it would take `message:send` for a task's name
    ]


def _mannered(site: Site, endpoint: Callable[[A2ARequest], Awaitable[Response]]) -> Endpoint:
    async def serve(request: Request) -> Response:
        request = A2ARequest(request, await request.body(), site)
        if refusal := _objection(request):
            return refusal.response(error_body(request.scope, refusal))
        response = await endpoint(request)
        if isinstance(response, EventStream):
            response.ping_interval = site.gateway.settings.keep_alive_seconds
        return response

    return serve


def _objection(request: A2ARequest) -> Refusal | None:
    media_type = request.versioned_headers.get("content-type", "").partition(";")[0].strip().lower()
    if request.content and media_type not in ("application/json", "application/a2a+json"):
        return Refusal(415, "Send the body with Content-Type: application/json.")
    return None


async def _rest(dispatch: Endpoint, request: A2ARequest, *, speaks_0_3: bool) -> Response:
    caller = request.caller
    caller.speaks_0_3 = speaks_0_3
    caller.status_filter = request.query_params.get("status")
    if problem := _malformation(request):
        refusal = Refusal(400, problem)
        return refusal.response(refusals.rest_body(refusal))
    response = await request.answer(dispatch)
    return caller.refusal.response(refusals.rest_body(caller.refusal)) if caller.refusal else response


def _malformation(request: A2ARequest) -> str | None:
    try:
        is_fine = not request.content.strip() or isinstance(request.read_json(), dict)
    except ValueError as error:
        return f"The body is not JSON: {error}."
    return None if is_fine else "The body must be a JSON object."
