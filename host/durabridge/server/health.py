"""Liveness and readiness, for anyone to ask: a probe has no credentials, and learns nothing else."""

import asyncio
from typing import Final

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from durabridge.gateway import Gateway

LIVE: Final = "/livez"
READY: Final = "/readyz"


class Probes:
    """A server that `is_draining` still serves, and asks to be sent no more."""

    def __init__(self, gateway: Gateway) -> None:
        self.is_draining = False
        self.routes = [Route(LIVE, self._live), Route(READY, self._ready)]
        self._gateway = gateway
        self._check: asyncio.Task[str | None] | None = None

    async def _live(self, _: Request) -> Response:
        """Not about the store, since a restart would not mend that."""
        return _reply(None)

    async def _ready(self, _: Request) -> Response:
        if self.is_draining:
            return _reply("The server is stopping.")
        # Probes that overlap share one check, so that a flood of them takes one of the store's connections at most.
        if self._check is None or self._check.done():
            self._check = asyncio.create_task(self._gateway.why_not_ready())
        return _reply(await asyncio.shield(self._check))


def _reply(problem: str | None) -> Response:
    return PlainTextResponse(problem or "ok", 503 if problem else 200, {"Cache-Control": "no-store"})
