"""A deployment in the test's own process, which a fault can be put into."""

import itertools
import re
from contextlib import AsyncExitStack

from durabridge import App, HostApp, Settings, StaticTokens
from durabridge_a2a import A2ABridge
from durabridge_conformance.fixtures import add_fixtures
from durabridge_conformance.target import Target
from examples.own_host import app as example
from examples.own_host import host
from tests.hosts.opener import Opener
from tests.redises import free_ports
from tests.support import TOKENS, served


class Deployment:
    """Two URLs for one host. A restart closes the host and opens it again.

    The host is the example, or with `has_engine` our own, which has the fixtures that the example lacks.
    """

    def __init__(self, folder, monkeypatch):
        self.folder, self.patch = folder, monkeypatch.setattr
        self.auth, self.shares_store, self.rewrites = StaticTokens(TOKENS), True, []
        self.after_stop, self.openers = bool, {}
        self.has_engine, self.has_grpc, self.grpc_ports = False, False, free_ports(2)
        self._running, self._restarts = AsyncExitStack(), itertools.count()

    async def start(self, stack, timeout):
        await stack.enter_async_context(self._running)
        await self._open()
        urls = [await stack.enter_async_context(served(self._replica(it), lifespan="off")) for it in (0, -1)]
        self.target = Target(
            dict.fromkeys(("a2a", "mcp", "control"), urls),
            "ann-token",
            "bob-token",
            None,
            self.restart,
            timeout,
            timeout,
            other_name="bob",
            receiver="127.0.0.1:0" if self.has_engine else None,
        )
        return self.target

    async def restart(self):
        await self._running.aclose()
        self.after_stop()
        self.patch(example, "PROCESS", f"process{next(self._restarts)}")
        await self._open()

    def sql(self, statement):
        with host.closing(host.sqlite3.connect(self.folder / "0.db")) as db:
            db.executescript(statement)

    def wrap(self, owner, name, wrapper):
        """`wrapper` gets the original, and then the arguments."""
        original = getattr(owner, name)
        self.patch(owner, name, lambda *args, **options: wrapper(original, *args, **options))

    def job(self, name, fn):
        self.patch(example, "FUNCTIONS", example.FUNCTIONS | {name: fn})

    def rewrite(self, pattern, replacement, side="response"):
        self.rewrites.append((side, pattern.encode(), replacement.encode()))

    async def _open(self):
        self.apps = [self._app(index) for index in range(1 if self.shares_store else 2)]
        for app in self.apps:
            await self._running.enter_async_context(app.running())

    def _app(self, index):
        a2a = A2ABridge(grpc_port=self.grpc_ports[index] if self.has_grpc else None, webhook_networks=["127.0.0.1/32"])
        settings = Settings(cancel_wait_seconds=0.2, recheck_seconds=0.1, shutdown_seconds=0)
        options = {"auth": self.auth, "settings": settings, "bridges": [a2a, "mcp", "control"]}
        file = self.folder / f"{index}.db"
        if self.has_engine:
            return add_fixtures(App("broken", store=f"sqlite:///{file}", **options))
        self.openers[index] = Opener(file, example.SPECS, example.work)
        return HostApp("broken", self.openers[index], **options)

    def _replica(self, index):
        async def asgi(scope, receive, send):
            await self.serve(index, scope, receive, send)

        return asgi

    async def serve(self, replica, scope, receive, send):
        def rewritten(side, message):
            for _, pattern, replacement in (it for it in self.rewrites if it[0] == side and "body" in message):
                message = message | {"body": re.sub(pattern, replacement, message["body"])}
            if "headers" in message:
                message = message | {"headers": [it for it in message["headers"] if it[0] != b"content-length"]}
            return message

        async def hear():
            return rewritten("request", await receive())

        await self.apps[replica].asgi()(scope, hear, lambda message: send(rewritten("response", message)))
