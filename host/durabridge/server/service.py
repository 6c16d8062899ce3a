"""Puts the bridges in front of a host, as one ASGI application."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Final

from starlette.datastructures import Headers
from starlette.routing import Match, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from durabridge.logs import logger
from durabridge.server import loopback, origins
from durabridge.server.bridges import Bridge, Plugins, Site, installed, load
from durabridge.server.doorkeeper import Doorkeeper
from durabridge.server.guard import Guard
from durabridge.server.health import Probes
from durabridge.server.operators import AUDIENCE, OperatorsOnly
from durabridge.server.refusals import Refusal
from durabridge.server.shares import Shares

_NO_BRIDGE: Final = Bridge(())


@dataclass(frozen=True, slots=True)
class _Target:
    """A route, and the bridge whose protocol its errors are in."""

    route: Route
    app: ASGIApp
    bridge: Bridge = _NO_BRIDGE
    is_public: bool = False


class Service:
    def __init__(self, site: Site, bridges: Mapping[str, Bridge], missing: Mapping[str, str]) -> None:
        self.site = site
        self.missing = missing
        self.bridges = bridges
        self.paths = site.paths
        self.paths.update(path for bridge in bridges.values() for path in bridge.paths.items())
        self.probes = Probes(site.gateway)
        self._origins = site.gateway.settings.allowed_origins
        self.shares = Shares(site.gateway.settings)
        self._targets = [target for name, bridge in bridges.items() for target in self._targets_of(name, bridge)]
        # The busiest first.
        self._targets.sort(key=lambda it: (len(it.route.param_convertors) > 0, it.route.path.count("/") > 1))
        self._probe_targets = [_Target(route, route.app) for route in self.probes.routes]
        self._targets += self._probe_targets
        self._router = Router([it.route for it in self._targets])  # for `request.url_for`
        if site.operators and not any(bridge.operator_routes for bridge in bridges.values()):
            # Not an error, since another process of the same app may serve it.
            logger.warning("The app has operators, but their view is not served here. It needs the control bridge.")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope.setdefault("router", self._router)
        target, app = self._find(scope)
        await self._screened(scope, target, app)(scope, receive, send)

    def _targets_of(self, name: str, bridge: Bridge) -> list[_Target]:
        users, operators = Doorkeeper(self.site, name), self._doorkeeper_for_operators()

        def guarded(route: Route, doorkeeper: Doorkeeper, *, takes_files: bool = False) -> _Target:
            return _Target(route, Guard(route.app, doorkeeper, self.shares, bridge, takes_files=takes_files), bridge)

        return [
            *(_Target(route, route.app, bridge, is_public=True) for route in bridge.public_routes),
            *(guarded(route, users, takes_files=True) for route in bridge.file_routes),
            *(guarded(route, users) for route in bridge.routes),
            *(guarded(route, operators) for route in bridge.operator_routes if operators),
        ]

    def _doorkeeper_for_operators(self) -> Doorkeeper | None:
        site = self.site
        if site.operators is None:
            return None
        # Another process may serve the bridges that this one does not.
        auth = OperatorsOnly(site.operators.auth, site.auth, {*self.bridges, *installed()})
        return Doorkeeper(replace(site, auth=auth), AUDIENCE)

    def _find(self, scope: Scope) -> tuple[_Target, ASGIApp]:
        """What is at the request's path, and what answers its method. The route's parameters are put in `scope`."""
        for_other_methods = []
        for target in self._targets:
            match, parameters = target.route.matches(scope)
            if match is Match.FULL:
                scope.update(parameters)
                return target, target.app
            if match is Match.PARTIAL:
                for_other_methods.append(target)
        if for_other_methods:
            allowed = ", ".join(sorted({method for it in for_other_methods for method in it.route.methods or ()}))
            refusal = Refusal(405, f"This path takes {allowed}.", {"Allow": allowed})
            return for_other_methods[0], _response(scope, for_other_methods[0], refusal)
        # Clients join URLs carelessly. A redirect would be no help, since few of them follow one with a POST.
        tidy = re.sub("/+", "/", scope["path"]).removesuffix("/") or "/"
        if tidy != scope["path"]:
            scope["path"] = tidy
            return self._find(scope)
        return self._nothing(scope)

    def _nothing(self, scope: Scope) -> tuple[_Target, ASGIApp]:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        below = (it for it in self.bridges.values() if any(path.startswith(f"{own}/") for own in it.paths.values()))
        served = ", ".join(f"{label} at {self._shown(scope, path)}" for label, path in self.paths.items())
        lacking = "".join(f" {reason}" for reason in self.missing.values())
        refusal = Refusal(404, f"Nothing is at this path. This server has: {served}.{lacking}")
        response = refusal.response(next(below, _NO_BRIDGE).error_body(scope, refusal))
        return _Target(Route("/", response), response), response

    def _shown(self, scope: Scope, path: str) -> str:
        return self.site.base_path(scope) + path if path.startswith("/") else path

    def _screened(self, scope: Scope, target: _Target, app: ASGIApp) -> ASGIApp:
        """`app`, if the request comes from a place that may reach the target."""
        headers = Headers(scope=scope)
        origin = headers.get("origin")
        if self.site.auth is None and target not in self._probe_targets:
            address = (scope.get("client") or (None,))[0]
            objection = loopback.objection(address, headers, self._origins)
            if objection:
                return _response(scope, target, Refusal(403, objection))
        if target.is_public:
            return origins.readable_from_anywhere(app)
        if origin in self._origins:
            return origins.readable_from(self._origins, app)
        # With no authenticator, any page on this machine has been let in above.
        if origin is None or self.site.auth is None or origins.is_own(origin, headers, self.site.public_url):
            return app
        reason = f"Pages of the origin {origin[:200]!r} may not call this server. It is not listed in allowed_origins."
        return _response(scope, target, Refusal(403, reason))


def _response(scope: Scope, target: _Target, refusal: Refusal) -> ASGIApp:
    return refusal.response(target.bridge.error_body(scope, refusal))


@asynccontextmanager
async def serving(site: Site, plugins: Plugins) -> AsyncIterator[Service]:
    async with AsyncExitStack() as stack:
        bridges = {}
        for name, entry in plugins.usable.items():
            # The SDKs take seconds to import, and interrupted tasks should not wait for that to resume.
            bridges[name] = (await asyncio.to_thread(load, entry))(site)
            await stack.enter_async_context(_apart(bridges[name].lifespan()))
        stack.callback(site.gateway.close)
        yield Service(site, bridges, plugins.missing)


@asynccontextmanager
async def _apart(lifespan: AbstractAsyncContextManager[object]) -> AsyncIterator[None]:
    """Hold a lifespan open in a task of its own.

    An SDK's task group would otherwise wrap the caller's exceptions, and tie its exit to the entering task.
    """
    entered, leave = asyncio.Event(), asyncio.Event()

    async def hold() -> None:
        async with lifespan:
            entered.set()
            await leave.wait()

    holder = asyncio.create_task(hold())
    holder.add_done_callback(lambda _: entered.set())
    try:
        await entered.wait()
        if not holder.done():
            yield
    finally:
        leave.set()
        await holder
