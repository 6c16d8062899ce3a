"""`App` ties the parts together: tasks, a store, a host, an authenticator and the bridges."""

import os
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, Literal, TypeVar, Unpack, overload
from urllib.parse import unquote

from starlette.types import ASGIApp, Receive, Scope, Send

from durabridge.contract import Authenticator, DurableProtocolHost, SetupError, TaskKey
from durabridge.engine.actions import Done
from durabridge.engine.definition import Definition, Registry, TaskFunction, TaskOptions
from durabridge.engine.errors import ActionFailed
from durabridge.engine.host import Host
from durabridge.engine.supervisor import StoreSupervisor
from durabridge.gateway import Gateway, wake
from durabridge.server import Plugin, Service, Sinks, Site, find_plugins, refusal, serving
from durabridge.settings import Settings
from durabridge.stores import DEFAULT_URL, Clock, open_store

Function = TypeVar("Function", bound=TaskFunction)

_NOT_RUNNING: Final = (
    "This durabridge app is not running. A mounted app gets no lifespan, so enter "
    "`async with app.running():` in the lifespan of the application that mounts it."
)


@dataclass(frozen=True, slots=True)
class Running:
    """The live parts of an app, as `app.running()` yields them."""

    supervisor: StoreSupervisor
    host: DurableProtocolHost
    gateway: Gateway
    service: Service


class App:
    """A set of durable tasks. `docs/configuration.md` explains each argument."""

    def __init__(
        self,
        name: str,
        *,
        description: str = "",
        version: str = "1.0.0",
        store: str | None = None,
        auth: Authenticator | None = None,
        host: Callable[[StoreSupervisor], DurableProtocolHost] = Host,
        lifespan: Callable[[], AbstractAsyncContextManager[Any]] = nullcontext,
        bridges: Sequence[str | Plugin] | None = None,
        public_url: str | None = None,
        settings: Settings | None = None,
        clock: Clock | None = None,
    ) -> None:
        if auth is not None and not callable(auth):
            raise SetupError("auth must be an authenticator, such as StaticTokens({...}).")
        self.name = name
        self.description = description
        self.version = version
        self.store = store or os.environ.get("DURABRIDGE_STORE") or DEFAULT_URL
        self.public_url = public_url or os.environ.get("DURABRIDGE_PUBLIC_URL")
        self.auth = auth
        self.bridges = bridges
        self.settings = settings or Settings.from_environment()
        self._make_host = host
        self._lifespan = lifespan
        self._clock = clock
        self._registry = Registry()
        self._entered = False
        self._host: DurableProtocolHost | None = None
        self._supervisor: StoreSupervisor | None = None
        self._service: Service | None = None

    @overload
    def task(self, fn: Function, /) -> Function: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> Callable[[Function], Function]: ...
    def task(
        self, fn: Function | None = None, /, **options: Unpack[TaskOptions]
    ) -> Function | Callable[[Function], Function]:
        """Register `async def fn(ctx, ...)` as one MCP tool and one A2A skill.

        `docs/tasks.md` explains the options.
        """

        def register(fn: Function) -> Function:
            self._registry.add(Definition(fn, **options))
            return fn

        return register if fn is None else register(fn)

    @property
    def supervisor(self) -> StoreSupervisor:
        if self._supervisor is None:
            raise RuntimeError(_NOT_RUNNING)
        return self._supervisor

    @property
    def site(self) -> Site | None:
        """What a bridge gets, while the app is running."""
        return self._service.site if self._service else None

    async def send(self, key: TaskKey, name: str, value: Any = None) -> None:
        """Deliver a value to the task's `ctx.receive(name)`. It is on disk when this returns."""
        await self.supervisor.send(key, name, value)
        await self._wake(key)

    async def resume(self, key: TaskKey) -> None:
        """Let a blocked task try again."""
        await self.supervisor.resume(key)
        await self._wake(key)

    async def resolve(self, key: TaskKey, action: str, outcome: Done | ActionFailed, *, by: str) -> None:
        """Settle an action whose outcome is unknown, so that its blocked task goes on. `by` is recorded."""
        await self.supervisor.resolve(key, action, outcome, by=by)
        await self._wake(key)

    @asynccontextmanager
    async def running(self, *, worker: bool | Literal["wake"] = True, bridges: bool = True) -> AsyncIterator[Running]:
        """Open the store and serve. With `worker`, also run tasks, and hand them back on leaving.

        With `worker="wake"`, call the host's `wake` for each task that comes due, and leave the running to its queue.
        """
        if self._entered:
            raise SetupError(f"The app {self.name!r} is already running in this process.")
        if self.public_url and not re.fullmatch(r"https?://[^/?#\s]+[^?#\s]*", self.public_url):
            raise SetupError(f"The public URL must look like https://agents.example/shop, not {self.public_url!r}.")
        plugins = find_plugins(self.bridges, to_serve=bridges)
        async with AsyncExitStack() as stack:
            self._entered = True
            stack.callback(self._stopped)
            store = await stack.enter_async_context(open_store(self.store, self._clock))
            state = await stack.enter_async_context(self._lifespan())
            self._supervisor = supervisor = StoreSupervisor(store, self._registry, self.settings, state)
            self._host = host = self._make_host(supervisor)
            gateway = Gateway(host, self.settings)
            site = Site(self.name, self.description, self.version, self.auth, gateway, self.public_url)
            sinks = await stack.enter_async_context(aclosing(Sinks(site, plugins)))
            wake_due = partial(wake, host) if worker == "wake" else None
            await stack.enter_async_context(supervisor.running(worker=bool(worker), sinks=sinks.by_name, wake=wake_due))
            self._service = await stack.enter_async_context(serving(site, plugins if bridges else find_plugins(())))
            stack.callback(setattr, self, "_service", None)
            yield Running(supervisor, host, site.gateway, self._service)

    def asgi(self, prefix: str | None = None, *, otherwise: ASGIApp | None = None) -> ASGIApp:
        """The bridges as an ASGI application, to mount in another or to give to an ASGI server.

        `prefix` says where it is mounted, for a framework that does not. What is outside that prefix goes
        to `otherwise`, for a framework that cannot mount at all.
        """
        root = (prefix or "").rstrip("/")

        async def application(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "lifespan":
                return await self._follow_lifespan(receive, send)
            if prefix is not None:
                path = unquote(scope["raw_path"].partition(b"?")[0].decode("latin-1"))
                if otherwise and not path.startswith(f"{root}/"):
                    return await otherwise(scope, receive, send)
                scope = {**scope, "path": path, "root_path": root, "path_params": {}}
            if scope["type"] != "http":
                return await send({"type": "websocket.close"})
            return await (self._service or refusal(503, _NOT_RUNNING))(scope, receive, send)

        if otherwise and not root:
            raise SetupError('otherwise needs a prefix, such as app.asgi("/agents", otherwise=...).')
        return application

    async def _follow_lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        async with AsyncExitStack() as stack:
            try:
                if not self._entered:
                    await stack.enter_async_context(self.running())
            except Exception as error:
                await send({"type": "lifespan.startup.failed", "message": f"{type(error).__name__}: {error}"})
                return
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})

    async def _wake(self, key: TaskKey) -> None:
        if self._host:
            await wake(self._host, key)

    def _stopped(self) -> None:
        self._entered = False
        self._host = self._supervisor = None
