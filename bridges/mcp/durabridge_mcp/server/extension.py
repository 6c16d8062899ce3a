"""`DurableTasks`: all of the bridge, as an extension for any server of the official SDK."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Protocol, TypeVar

import anyio
from mcp.server import CallNext, ExtensionMiddleware, HandleNext, HandlerResult, MethodBinding, ResourceProvider
from mcp_types import CallToolRequestParams, ReadResourceRequestParams, ReadResourceResult, Result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from durabridge.contract import Identity, InvalidInput, TaskSpec, WrongState
from durabridge.server import Site
from durabridge_mcp import additions, wire
from durabridge_mcp.server import links, results
from durabridge_mcp.server.call import Call, Request, Unwelcome, attend, identify
from durabridge_mcp.server.calls import calling, forms, tasks_2025
from durabridge_mcp.server.catalogue import tools
from durabridge_mcp.server.catalogue.helpers import HELPERS
from durabridge_mcp.server.errors import as_mcp_errors
from durabridge_mcp.server.listen import listen

T = TypeVar("T")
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
        """Some transports enter this once for each connection."""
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
        def bind(method: Any, serve: Callable[[Call, Any], Awaitable[Any]]) -> MethodBinding:
            async def handle(request: Request, params: Any) -> Any:
                return await self._attend(request, lambda call: serve(call, params))

            binding: MethodBinding = method.server_binding(
                handle, protocol_versions=frozenset(MODERN_PROTOCOL_VERSIONS)
            )
            return binding

        return [bind(wire.GET, _get), bind(wire.UPDATE, _update), bind(wire.CANCEL, _cancel)]

    def middleware_layers(self) -> Sequence[ExtensionMiddleware]:
        return [self._list_and_listen]

    async def intercept_tool_call(
        self, params: CallToolRequestParams, ctx: Request, call_next: CallNext
    ) -> HandlerResult:
        spec = await self._spec(ctx, params.name)
        if spec is None and params.name not in HELPERS:
            return await call_next(ctx)
        return await self._attend(ctx, lambda call: calling.call_tool(call, spec, params))

    async def read_resource(self, ctx: Request, params: ReadResourceRequestParams) -> ReadResourceResult | None:
        if not additions.is_link(params.uri):
            return None
        return await self._attend(ctx, lambda call: links.read(call, params.uri))

    async def tasks_2025(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        """A `Server.middleware`."""
        params = ctx.params or {}
        if ctx.method == "initialize" and ctx.request_id is not None:
            greeting: Any = await call_next(ctx)
            if greeting["protocolVersion"] == tasks_2025.VERSION:
                greeting["capabilities"]["tasks"] = tasks_2025.CAPABILITY
            return dict(greeting)
        if ctx.protocol_version != tasks_2025.VERSION or ctx.request_id is None:
            return await call_next(ctx)
        if ctx.method in tasks_2025.METHODS:
            return await self._attend(ctx, lambda call: tasks_2025.serve(call, params))
        spec = await self._spec(ctx, params.get("name")) if ctx.method == "tools/call" else None
        if spec and (spec.background or params.get("task") is not None):
            return await self._attend(ctx, lambda call: tasks_2025.create(call, spec, params))
        result: Any = await call_next(ctx)
        if ctx.method == "tools/list":
            specs = self._site.gateway.catalogue(await self._caller(ctx))
            support = {it.name: tasks_2025.SUPPORT[it.background] for it in specs}
            for tool in result["tools"]:
                if tool["name"] in support:
                    tool["execution"] = {"taskSupport": support[tool["name"]]}
        return dict(result)

    async def listen(self, ctx: Request, params: object = None) -> dict[str, Any]:
        return await self._attend(ctx, lambda call: listen(call, _task_ids(ctx)))

    async def _list_and_listen(self, ctx: Request, call_next: HandleNext) -> HandlerResult:
        if ctx.method == "subscriptions/listen" and _task_ids(ctx) is not None:
            return await self.listen(ctx)
        result = await call_next(ctx)
        if ctx.method != "tools/list" or result.get("nextCursor"):
            return result

        async def ours(call: Call) -> list[dict[str, Any]]:
            return tools.listing(call)

        added = await self._attend(ctx, ours)
        names = {tool["name"] for tool in added}
        # The list differs by the caller and the kind of client, so no shared cache may keep it.
        return result | {
            "tools": [it for it in result["tools"] if it["name"] not in names] + added,
            "cacheScope": "private",
        }

    @property
    def _site(self) -> Site:
        site = self._app if isinstance(self._app, Site) else self._app.site
        if site is None:
            raise RuntimeError("The durabridge app is not running, because the MCP server's lifespan is not.")
        return site

    async def _spec(self, request: Request, name: object) -> TaskSpec | None:
        """A task that the caller may not see is as one that does not exist."""
        gateway = self._site.gateway
        if not isinstance(name, str):
            return None
        if spec := gateway.offered(name):
            return spec
        if any(spec.name == name for spec in gateway.scoped_tasks()):
            with suppress(InvalidInput):
                return gateway.spec(name, await self._caller(request))
        return None

    async def _caller(self, request: Request) -> Identity | None:
        with as_mcp_errors(), suppress(Unwelcome):
            return await identify(request, self._site)
        return None

    async def _attend(self, request: Request, serve: Callable[[Call], Awaitable[T]]) -> T:
        return await attend(request, self._site, self._inline_seconds, serve)


def _task_ids(request: Request) -> Any:
    return (request.params or {}).get("notifications", {}).get("taskIds")


async def _get(call: Call, params: wire.TaskParams) -> wire.DetailedTask:
    call.require_extension()
    view = await call.gateway.get(call.identity, params.task_id, content="ended")
    return wire.DetailedTask.model_validate(await results.detail(call, view))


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
