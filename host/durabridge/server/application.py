"""What every app has, whatever runs its tasks: a name, an authenticator, bridges, and a life as an ASGI application."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Final, TypedDict, Unpack
from urllib.parse import unquote

from starlette.types import ASGIApp, Receive, Scope, Send

from durabridge.contract import Authenticator, DurableProtocolHost, SetupError
from durabridge.gateway import Gateway
from durabridge.logs import type_and_message
from durabridge.server.bridges import Plugin, Plugins, Site, find_plugins
from durabridge.server.operators import Operators
from durabridge.server.refusals import Refusal
from durabridge.server.service import Service, serving
from durabridge.settings import Settings

NOT_RUNNING: Final = (
    "This durabridge app is not running. Enter `async with app.running():` first. "
    "A mounted app gets no lifespan, so do that in the lifespan of the application that mounts it."
)


class AppOptions(TypedDict, total=False):
    """`docs/reference/configuration.md` explains each."""

    description: str
    version: str
    auth: Authenticator | None
    bridges: Sequence[str | Plugin] | None
    public_url: str | None
    settings: Settings | None


class Application(ABC):
    def __init__(self, name: str, **options: Unpack[AppOptions]) -> None:
        if unknown := options.keys() - AppOptions.__optional_keys__:
            raise TypeError(f"{type(self).__name__} has no argument {min(unknown)!r}.")
        self.name = name
        self.description = options.get("description", "")
        self.version = options.get("version", "1.0.0")
        self.public_url = options.get("public_url") or os.environ.get("DURABRIDGE_PUBLIC_URL")
        self.auth = options.get("auth")
        self.bridges = options.get("bridges")
        self.settings = options.get("settings") or Settings.from_environment()
        if self.auth is not None and not callable(self.auth):
            raise SetupError("auth must be an authenticator, such as StaticTokens({...}).")
        self._entered = False
        self._service: Service | None = None

    @property
    def site(self) -> Site | None:
        """What a bridge gets, while the app is running."""
        return self._service.site if self._service else None

    @abstractmethod
    def running(self) -> AbstractAsyncContextManager[object]: ...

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
            return await (self._service or Refusal(503, NOT_RUNNING).response())(scope, receive, send)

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
                await send({"type": "lifespan.startup.failed", "message": type_and_message(error)})
                return
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})

    @asynccontextmanager
    async def _starting(self, *, bridges: bool) -> AsyncIterator[tuple[AsyncExitStack, Plugins]]:
        """Refuses a wrong set-up before anything is opened."""
        if self._entered:
            raise SetupError(f"The app {self.name!r} is already running in this process.")
        if self.public_url and not re.fullmatch(r"https?://[^/?#\s]+[^?#\s]*", self.public_url):
            raise SetupError(f"The public URL must look like https://agents.example/shop, not {self.public_url!r}.")
        plugins = find_plugins(self.bridges, to_serve=bridges)
        async with AsyncExitStack() as stack:
            self._entered = True
            stack.callback(setattr, self, "_entered", False)
            yield stack, plugins

    def _site_of(self, host: DurableProtocolHost, operators: Operators | None = None) -> Site:
        gateway = Gateway(host, self.settings)
        return Site(self.name, self.description, self.version, self.auth, gateway, self.public_url, operators=operators)

    async def _serve(self, stack: AsyncExitStack, site: Site, plugins: Plugins) -> Service:
        self._service = await stack.enter_async_context(serving(site, plugins))
        stack.callback(setattr, self, "_service", None)
        return self._service
