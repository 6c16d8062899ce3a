"""`DurableTasks`: all of the bridge, as an extension for any server of the official SDK."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Protocol, TypeVar

import anyio
from mcp.server import CallNext, ExtensionMiddleware, HandleNext, HandlerResult, MethodBinding, ResourceProvider
from mcp_types import CallToolRequestParams, ReadResourceRequestParams, ReadResourceResult, Result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from durabridge.contract import InvalidInput, NotFound, Refused, TaskSpec, WrongState
from durabridge.server import Site
from durabridge_mcp import forms, no_tasks, results, tasks_2025, tools, wire
from durabridge_mcp.call import Call, Request, attend
from durabridge_mcp.listen import listen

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
        spec = self._spec(params.name)
        if spec is None and params.name not in no_tasks.HELPERS:
            return await call_next(ctx)
        return await self._attend(ctx, lambda call: _call_tool(call, spec, params))

    async def read_resource(self, ctx: Request, params: ReadResourceRequestParams) -> ReadResourceResult | None:
        if not results.is_link(params.uri):
            return None
        return await self._attend(ctx, lambda call: results.read_link(call, params.uri))

    async def tasks_2025(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        """A `Server.middleware`."""
        params = ctx.params or {}
        if ctx.method == "initialize":
            greeting: Any = await call_next(ctx)
            if greeting["protocolVersion"] == tasks_2025.VERSION:
                greeting["capabilities"]["tasks"] = tasks_2025.CAPABILITY
            return dict(greeting)
        if ctx.protocol_version != tasks_2025.VERSION or ctx.request_id is None:
            return await call_next(ctx)
        if ctx.method in tasks_2025.METHODS:
            return await self._attend(ctx, lambda call: tasks_2025.serve(call, params))
        spec = self._spec(params.get("name")) if ctx.method == "tools/call" else None
        if spec and (spec.background or params.get("task") is not None):
            return await self._attend(ctx, lambda call: tasks_2025.create(call, spec, params))
        result: Any = await call_next(ctx)
        for tool in result["tools"] if ctx.method == "tools/list" else ():
            if listed := self._spec(tool["name"]):
                tool["execution"] = {"taskSupport": tasks_2025.SUPPORT[listed.background]}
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
            listed = [tools.describe(call, spec) for spec in call.gateway.catalogue()]
            helpers = [it.describe(name) for name, it in no_tasks.HELPERS.items() if not self._spec(name)]
            # A quick tool that turns out slow is waited for with the helpers too.
            needed = not call.has_extension or any(spec.background is False for spec in call.gateway.catalogue())
            return listed + (helpers if needed else [])

        added = await self._attend(ctx, ours)
        names = {tool["name"] for tool in added}
        # The list differs by the kind of client, so no shared cache may keep it.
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

    def _spec(self, name: object) -> TaskSpec | None:
        return next((spec for spec in self._site.gateway.catalogue() if spec.name == name), None)

    async def _attend(self, request: Request, serve: Callable[[Call], Awaitable[T]]) -> T:
        return await attend(request, self._site, self._inline_seconds, serve)


def _task_ids(request: Request) -> Any:
    return (request.params or {}).get("notifications", {}).get("taskIds")


async def _call_tool(call: Call, spec: TaskSpec | None, params: CallToolRequestParams) -> dict[str, Any]:
    if spec and spec.background:
        call.require_extension()
    try:
        if params.request_state:
            return await no_tasks.resume(call, params)
        if spec is None:
            return await no_tasks.HELPERS[params.name].call(call, params.arguments or {})
        view = await tools.start(call, spec, params)
        if call.has_extension and spec.background is not False:
            return {"resultType": "task", **results.summary(call, view)}
        return await no_tasks.outcome(call, view.key)
    except tools.InputFirst as needed:
        return needed.result
    except (InvalidInput, Refused, NotFound) as error:  # a result, so that the model can read it and try again
        return results.text_result(call, str(error), is_error=True)


async def _get(call: Call, params: wire.TaskParams) -> wire.DetailedTask:
    call.require_extension()
    view = await call.gateway.get(call.identity, params.task_id, content="ended")
    return wire.DetailedTask.model_validate(results.detail(call, view))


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
