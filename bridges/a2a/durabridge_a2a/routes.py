"""The bridge's URLs: JSON-RPC at `/a2a` and `/a2a/<task>`, and a card for each."""

from typing import Final

from a2a.server.context import ServerCallContext
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.routes.common import DefaultServerCallContextBuilder
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH as CARD
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from durabridge.contract import InvalidInput
from durabridge.server import Bridge, Site, identity_of, refusal
from durabridge_a2a.cards import build_card
from durabridge_a2a.errors import log_bad_requests_briefly
from durabridge_a2a.handler import Handler

PATH: Final = "/a2a"


class _ContextBuilder(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state["identity"] = identity_of(request.scope)
        context.state["skill"] = request.path_params.get("a2a_skill")
        return context


class A2ABridge:
    name = "a2a"

    def __call__(self, site: Site) -> Bridge:
        return _bridge(site)


def _bridge(site: Site) -> Bridge:
    log_bad_requests_briefly()
    handler = Handler(site.gateway)
    paths = (PATH, PATH + "/{a2a_skill}")

    async def card(request: Request) -> Response:
        skill = request.path_params.get("a2a_skill")
        try:
            only = site.gateway.spec(skill) if skill else None
        except InvalidInput as error:
            return refusal(404, str(error))
        path = request.scope.get("root_path", "") + PATH + (f"/{skill}" if skill else "")
        # Built for each request, because the URL in it is the one that this client came by.
        [route] = create_agent_card_routes(build_card(site, str(request.url.replace(path=path, query="")), only))
        response: Response = await route.endpoint(request)
        return response

    return Bridge(
        routes=[route for path in paths for route in create_jsonrpc_routes(handler, path, _ContextBuilder())],
        public_routes=[Route(path + CARD, card) for path in ("", *paths)],
        paths={"A2A": PATH, "A2A card": CARD},
    )
