"""`DurableTasks`: all of the bridge, as an extension for any server of the official SDK."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Protocol, TypeVar, TypeVarTuple

import anyio
from mcp import Method
from mcp.server import CallNext, ExtensionMiddleware, HandleNext, HandlerResult, MethodBinding, ResourceProvider
from mcp_types import CallToolRequestParams, ReadResourceRequestParams, ReadResourceResult, Result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from durabridge.contract import Identity, InvalidInput, TaskSpec, WrongState
from durabridge.server import Doorkeeper, Site, credentials_in, headers_of, is_guarded
from durabridge_mcp import additions, wire
from durabridge_mcp.server import links, results
from durabridge_mcp.server.call import Call, RequestContext, Unauthenticated, identify
from durabridge_mcp.server.calls import calling, forms, tasks_2025
from durabridge_mcp.server.calls.wait_limits import WaitLimits
from durabridge_mcp.server.catalogue import tools
from durabridge_mcp.server.catalogue.helpers import HELPERS
from durabridge_mcp.server.errors import as_mcp_errors
from durabridge_mcp.server.listen import listen

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
INLINE_SECONDS = 25.0


class Startable(Protocol):
    """What this needs of an `App`."""

    @property
    def site(self) -> Site | None: ...

    def running(self, *, bridges: bool) -> AbstractAsyncContextManager[Any]: ...


class DurableTasks(ResourceProvider):
    """`MCPServer("shop", extensions=[DurableTasks(app)])` serves the app's tasks beside the server's own tools.

    The app runs while the server does, unless it is running already. For the tasks of 2025-11-25, also pass
    `middleware=[extension.tasks_2025]`.
    """

    identifier = wire.EXTENSION

    def __init__(self, app: Startable | Site, *, inline_seconds: float = INLINE_SECONDS) -> None:
        self._app = app
        self._inline_seconds = inline_seconds
        self._users = 0
        self._started = AsyncExitStack()
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def extension_lifespan(self) -> AsyncIterator[None]:
        """Some transports enter this once for each connection, so the app stops only when the last one leaves."""
        async with self._lock:
            if not isinstance(self._app, Site) and self._app.site is None:
                await self._started.enter_async_context(self._app.running(bridges=False))
            if not self._users:
                tools.warn_of_names([*self._site.gateway.catalogue(), *self._site.gateway.scoped_tasks()])
            self._users += 1
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                async with self._lock:
                    self._users -= 1
                    if not self._users:
                        await self._started.aclose()

    def methods(self) -> Sequence[MethodBinding]:
        def bind(method: Method[Any, Any], serve: Callable[[Call, Any], Awaitable[Any]]) -> MethodBinding:
            return method.server_binding(
                lambda ctx, params: self._attend(ctx, serve, params),
                protocol_versions=frozenset(MODERN_PROTOCOL_VERSIONS),
            )

        return [bind(wire.GET, _get), bind(wire.UPDATE, _update), bind(wire.CANCEL, _cancel)]

    def middleware_layers(self) -> Sequence[ExtensionMiddleware]:
        return [self._list_and_listen]

    async def intercept_tool_call(
        self, params: CallToolRequestParams, ctx: RequestContext, call_next: CallNext
    ) -> HandlerResult:
        spec = await self._spec(ctx, params.name)
        if spec is None and params.name not in HELPERS:
            return await call_next(ctx)
        return await self._attend(ctx, calling.call_tool, spec, params)

    async def read_resource(self, ctx: RequestContext, params: ReadResourceRequestParams) -> ReadResourceResult | None:
        if not additions.is_link(params.uri):
            return None
        return await self._attend(ctx, links.read, params.uri)

    async def tasks_2025(self, ctx: RequestContext, call_next: CallNext) -> HandlerResult:
        """A `Server.middleware` that adds the tasks of protocol 2025-11-25."""
        params = ctx.params or {}
        if ctx.method == "initialize" and ctx.request_id is not None:
            greeting: Any = await call_next(ctx)
            if greeting["protocolVersion"] == tasks_2025.VERSION:
                greeting["capabilities"]["tasks"] = tasks_2025.CAPABILITY
            return dict(greeting)
        if ctx.protocol_version != tasks_2025.VERSION or ctx.request_id is None:
            return await call_next(ctx)
        if ctx.method in tasks_2025.METHODS:
            return await self._attend(ctx, tasks_2025.serve, params)
        spec = await self._spec(ctx, params.get("name")) if ctx.method == "tools/call" else None
        if spec and (spec.background or params.get("task") is not None):
            return await self._attend(ctx, tasks_2025.create, spec, params)
        result: Any = await call_next(ctx)
        if ctx.method == "tools/list":
            specs = self._site.gateway.catalogue(await self._caller(ctx))
            support = {it.name: tasks_2025.SUPPORT[it.background] for it in specs}
            for tool in result["tools"]:
                if tool["name"] in support:
                    tool["execution"] = {"taskSupport": support[tool["name"]]}
        return dict(result)

    async def listen(self, ctx: RequestContext, params: object = None) -> dict[str, Any]:
        return await self._attend(ctx, listen, _task_ids(ctx))

    async def add_tools(self, ctx: RequestContext, page: dict[str, Any]) -> dict[str, Any]:
        """Adds this caller's tools to the last page of `tools/list`. They replace any that have the same names."""
        added = await self._attend(ctx, tools.listing)
        names = {tool["name"] for tool in added}
        others = [tool for tool in page["tools"] if tool["name"] not in names]
        # The list differs by the caller and the kind of client, so no shared cache may keep it.
        return page | {"tools": others + added, "cacheScope": "private"}

    async def _list_and_listen(self, ctx: RequestContext, call_next: HandleNext) -> HandlerResult:
        if ctx.method == "subscriptions/listen" and _task_ids(ctx) is not None:
            return await self.listen(ctx)
        result = await call_next(ctx)
        if ctx.method == "tools/list" and not result.get("nextCursor"):
            return await self.add_tools(ctx, result)
        return result

    @property
    def _site(self) -> Site:
        site = self._app if isinstance(self._app, Site) else self._app.site
        if site is None:
            raise RuntimeError("The durabridge app is not running, because the MCP server's lifespan is not.")
        return site

    async def _spec(self, request: RequestContext, name: object) -> TaskSpec | None:
        """The task of that name. One that the caller may not see is treated as if it did not exist."""
        gateway = self._site.gateway
        if not isinstance(name, str):
            return None
        if spec := gateway.offered(name):
            return spec
        if any(spec.name == name for spec in gateway.scoped_tasks()):
            with suppress(InvalidInput):
                return gateway.spec(name, await self._caller(request))
        return None

    async def _caller(self, request: RequestContext) -> Identity | None:
        with as_mcp_errors(), suppress(Unauthenticated):
            return await identify(request, self._site)
        return None

    async def _attend(
        self, request: RequestContext, serve: Callable[[Call, *Arguments], Awaitable[T]], *arguments: *Arguments
    ) -> T:
        """Serves a request on behalf of its caller, for as long as the caller's credentials stay valid."""
        site = self._site
        scope = None if request.request is None else request.request.scope
        with as_mcp_errors():
            identity = await identify(request, site)
            call = Call(request, scope, site, identity, WaitLimits.of(self._inline_seconds, scope))
            if scope is None or is_guarded(scope) or not site.auth:
                return await serve(call, *arguments)
            # In someone else's server, no guard of ours is watching the credentials.
            results: list[T] = []

            async def keep_result() -> None:
                results.append(await serve(call, *arguments))

            if await Doorkeeper(site, "mcp").attend(keep_result(), identity, credentials_in(headers_of(scope))):
                return results[0]
            raise Unauthenticated


def _task_ids(request: RequestContext) -> Any:
    return (request.params or {}).get("notifications", {}).get("taskIds")


async def _get(call: Call, params: wire.TaskParams) -> dict[str, Any]:
    """The SDK validates the result against `wire.DetailedTask`, so building that model here would do it twice."""
    call.require_extension()
    view = await call.gateway.get(call.identity, params.task_id, content="ended")
    return await results.detail(call, view)


async def _update(call: Call, params: wire.UpdateParams) -> Result:
    call.require_extension()
    view = await call.gateway.get(call.identity, params.task_id, content=False)
    await call.gateway.answer(call.identity, view.key, forms.read_responses(view, params.input_responses))
    return Result()


async def _cancel(call: Call, params: wire.TaskParams) -> Result:
    call.require_extension()
    with suppress(WrongState):  # the extension acknowledges the cancel of a finished task
        await call.gateway.cancel(call.identity, params.task_id)
    return Result()
