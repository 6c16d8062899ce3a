"""The bridges in front of a host that has a supervisor of its own."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import Final, Unpack

from durabridge.contract import DurableProtocolHost, KeepsBookmarks, SetupError, Supervisor
from durabridge.server.application import Application, AppOptions
from durabridge.server.bridges import find_plugins
from durabridge.server.service import Service
from durabridge.server.sinks import Sinks
from durabridge.server.webhooks import Webhooks

_OF_A_HOST: Final = ("supervisor", "admit", "authorize", "wake")
_OF_A_SUPERVISOR: Final = ("catalogue", "create", "get", "list", "events", "answer", "cancel")
_FOR_WEBHOOKS: Final = ("subscriptions", "subscribe", "due_bookmarks", "move_bookmark")


class HostApp(Application):
    """`open_host` is entered while it runs. `clock` times the retries and leases of webhooks, and is for tests."""

    def __init__(
        self,
        name: str,
        open_host: Callable[[], AbstractAsyncContextManager[DurableProtocolHost]],
        *,
        clock: Callable[[], float] = time.time,
        **options: Unpack[AppOptions],
    ) -> None:
        super().__init__(name, **options)
        self._open_host = open_host
        self._clock = clock

    @asynccontextmanager
    async def running(self, *, bridges: bool = True) -> AsyncIterator[Service]:
        """Without `bridges` it serves no routes, and still delivers webhooks."""
        async with self._starting(bridges=bridges) as (stack, plugins):
            host = await stack.enter_async_context(self._open_host())
            _check(host)
            site = self._site_of(host)
            if isinstance(host.supervisor, KeepsBookmarks):
                sinks = await stack.enter_async_context(aclosing(Sinks(site, plugins)))
                webhooks = Webhooks(host.supervisor, sinks.by_name, self.settings, self._clock)
                await stack.enter_async_context(webhooks.delivering())
            yield await self._serve(stack, site, plugins if bridges else find_plugins(()))


def _check(host: DurableProtocolHost) -> None:
    _require(host, _OF_A_HOST, "host")
    _require(host.supervisor, _OF_A_SUPERVISOR, "supervisor")
    if hasattr(host.supervisor, "due_bookmarks") or hasattr(host.supervisor, "move_bookmark"):
        _require(host.supervisor, _FOR_WEBHOOKS, "supervisor")  # or it would take webhooks that nobody delivers


def _require(part: object, names: tuple[str, ...], what: str) -> None:
    """A method that is only inherited from the protocol does nothing, and would pass for one that found nothing."""

    def lacks(name: str) -> bool:
        member = getattr(part, name, None)
        return member is None or getattr(member, "__module__", None) == Supervisor.__module__

    if missing := [name for name in names if lacks(name)]:
        raise SetupError(f"The {what} ({type(part).__name__}) lacks {', '.join(missing)}. See docs/guides/hosts.md.")
