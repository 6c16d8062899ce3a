"""Puts the bridge together: one handler behind HTTP and gRPC, and a sink for webhooks."""

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import ClassVar

from a2a.utils import telemetry
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH

from durabridge.extras import require_extra
from durabridge.server import Bridge, Sink, Site
from durabridge_a2a.server import sdk_log
from durabridge_a2a.server.cards import PATH, Cards
from durabridge_a2a.server.handler import Handler
from durabridge_a2a.server.options import Options
from durabridge_a2a.server.push import webhooks
from durabridge_a2a.server.transports import routes


class A2ABridge(Options):
    name: ClassVar[str] = "a2a"

    def __call__(self, site: Site) -> Bridge:
        sdk_log.add_filter()
        cards = Cards(site, self)
        handler = Handler(site.gateway, cards, self)
        paths = {"A2A": PATH, "A2A card": AGENT_CARD_WELL_KNOWN_PATH}

        @asynccontextmanager
        async def lifespan() -> AsyncIterator[None]:
            if self.grpc_port is None:
                yield
                return
            require_extra("gRPC", "grpc")
            from durabridge_a2a.server.transports.grpc_server import serving

            async with serving(site, handler, self) as cards.grpc_port:
                paths["A2A gRPC"] = cards.grpc_address(site.public_url)
                yield

        return Bridge(
            routes.protocol_routes(site, handler),
            public_routes=routes.card_routes(site, cards),
            paths=paths,
            lifespan=lifespan,
            error_body=routes.error_body,
            tune_process=_turn_off_tracing,
        )

    def sink(self, site: Site) -> AbstractAsyncContextManager[Sink]:
        return webhooks.sink(site.gateway, self.webhook_networks, self.webhook_proxy)


def _turn_off_tracing() -> None:
    """The SDK's deprecated spans cost a tenth of a request, even with no exporter."""
    if telemetry.ENABLED_ENV_VAR not in os.environ:
        telemetry.disable_tracing()
