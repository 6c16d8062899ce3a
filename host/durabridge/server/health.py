"""Liveness and readiness, for anyone to ask: a probe has no credentials, and learns nothing else."""

from typing import Final

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from durabridge.gateway import Gateway

LIVE: Final = "/livez"
READY: Final = "/readyz"


def routes(gateway: Gateway) -> list[Route]:
    async def live(_: Request) -> Response:
        """Not about the store, since a restart would not mend that."""
        return _reply(None)

    async def ready(_: Request) -> Response:
        return _reply(await gateway.why_not_ready())

    return [Route(LIVE, live), Route(READY, ready)]


def _reply(problem: str | None) -> Response:
    return PlainTextResponse(problem or "ok", 503 if problem else 200, {"Cache-Control": "no-store"})
