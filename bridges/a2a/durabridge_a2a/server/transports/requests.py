"""An HTTP request on its way through one of the SDK's dispatchers."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final

import pydantic_core
from a2a.server.context import ServerCallContext
from a2a.server.routes.common import ServerCallContextBuilder
from a2a.utils.constants import VERSION_HEADER
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from durabridge.server import Site, headers_of, identity_of, keep_alive
from durabridge_a2a.inserts import Inserts
from durabridge_a2a.server import sdk_log
from durabridge_a2a.server.caller import Caller
from durabridge_a2a.server.transports.responses import finished
from durabridge_a2a.server.weights import HEAVY_REQUEST_BYTES

_VERSION: Final = VERSION_HEADER.lower()


def headers_with_version(scope: Scope) -> dict[str, str]:
    """A client that cannot set a header may give the version in the query."""
    headers = headers_of(scope)
    version = headers.get(_VERSION, "")
    if scope.get("query_string") and not version:
        version = QueryParams(scope["query_string"]).get(VERSION_HEADER, "")
    headers[_VERSION] = version[:32]  # the SDK fails on a number of thousands of digits
    return headers


class A2ARequest(Request):
    def __init__(self, request: Request, content: bytes, site: Site) -> None:
        super().__init__(request.scope, request.receive)
        self.content = content
        self.versioned_headers = headers_with_version(request.scope)
        self.caller = Caller(
            identity_of(request.scope),
            is_heavy=len(content) > HEAVY_REQUEST_BYTES,
            inserts=Inserts(),
            base_url=partial(site.base_url, request.scope),
            keep_alive=partial(keep_alive, request.scope),
            skill=request.path_params.get("a2a_skill"),
        )
        self._document: Any = None

    async def body(self) -> bytes:
        return self.content

    async def json(self) -> Any:
        return self._document

    def read_json(self) -> Any:
        """Raises `ValueError` for NaN and lone surrogates too, which the SDK's parsers take and then trip over."""
        self._document = pydantic_core.from_json(self.content, allow_inf_nan=False)
        return self._document

    async def answer(self, dispatch: Callable[[Request], Awaitable[Response]]) -> Response:
        async def respond() -> Response:
            await self.caller.step_aside_if_heavy()
            return await finished(await dispatch(self), self.caller)

        with sdk_log.in_request(self.caller):
            return await self.caller.run(respond())


class ContextBuilder(ServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        assert isinstance(request, A2ARequest)
        return ServerCallContext(state={"headers": request.versioned_headers, "caller": request.caller})
