"""Gives a worker the bridges' sinks. A bridge is imported when its first delivery is due."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial

from durabridge.contract import Delivery
from durabridge.server.bridges import Plugins, Sink, SinkPlugin, Site, load


class Sinks:
    def __init__(self, site: Site, plugins: Plugins) -> None:
        self.by_name: Mapping[str, Callable[[Delivery], Awaitable[bool | None]]] = {
            name: partial(self._deliver, name) for name in plugins.usable
        }
        self._site = site
        self._plugins = plugins
        self._open: dict[str, Sink] = {}
        self._opening = asyncio.Lock()
        self._stack = AsyncExitStack()

    async def aclose(self) -> None:
        await self._stack.aclose()

    async def _deliver(self, name: str, delivery: Delivery) -> bool | None:
        async with self._opening:
            if name not in self._open:
                plugin = await asyncio.to_thread(load, self._plugins.usable[name])
                if not isinstance(plugin, SinkPlugin):
                    raise TypeError(f"The {name} bridge has no sink.")
                self._open[name] = await self._stack.enter_async_context(plugin.sink(self._site))
        return await self._open[name](await self._site.gateway.notification(delivery))
