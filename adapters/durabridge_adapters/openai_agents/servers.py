"""An agent's MCP servers.

The SDK leaves it to the program to connect them, and a file that only defines an agent never has. So a run connects a
copy of its own when it first needs one, which a replay often does not, and closes it when it ends.
"""

import asyncio
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Final

from agents.mcp import MCPServer, MCPServerManager
from mcp import Tool

from durabridge_adapters.agents import Turn
from durabridge_adapters.openai_agents.callbacks import twin_of

_REACH: Final = "_durabridge_reach"


class Unreachable(Exception):
    """The server could not be connected, so nothing was sent to it."""


class DurableServer:
    """`index` tells it from the agent's other servers, since its name may hold a secret or a port."""

    def __init__(self, turn: Turn, resources: AsyncExitStack, server: MCPServer, index: int) -> None:
        self._turn = turn
        self._resources = resources
        self._index = index
        self._listed: list[Any] | None = None
        self._connecting = asyncio.Lock()
        self._is_connected = getattr(server, "session", None) is not None
        # A shallow copy would share these with the user's object, and so with every other run.
        own = {name: type(it)() for name, it in vars(server).items() if type(it) in (asyncio.Lock, AsyncExitStack)}
        self.twin: MCPServer = twin_of(server, list_tools=self._list_tools, call_tool=self._call_tool, **own)
        vars(self.twin)[_REACH] = self._reach
        self._list = server.list_tools if self._is_connected else partial(type(server).list_tools, self.twin)
        self._call = server.call_tool if self._is_connected else partial(type(server).call_tool, self.twin)

    async def _list_tools(self, run_context: Any = None, agent: Any = None) -> list[Tool]:
        """Lists the tools once for each run, unless a filter may choose differently for each model call."""

        async def listing() -> list[Any]:
            await self._connect()
            tools = await self._list(run_context, agent)
            return [tool.model_dump(mode="json", by_alias=True, exclude_unset=True) for tool in tools]

        if self._listed is None or callable(getattr(self.twin, "tool_filter", None)):
            about = (agent and agent.name, self._index)
            self._listed = await self._turn.reach(self.twin.name, listing, about=about, returns=list[Any])
        return [Tool.model_validate(it) for it in self._listed]

    async def _reach(self, call_id: str) -> None:
        await self._turn.reach(self.twin.name, self._connect, about=(self._index, call_id), returns=None)

    async def _call_tool(self, *args: Any, **keywords: Any) -> Any:
        await self._connect()
        return await self._call(*args, **keywords)

    async def _connect(self) -> None:
        async with self._connecting:
            if self._is_connected:
                return
            # In parallel means in a task of its own, which also closes it, as MCP's transports demand.
            manager = MCPServerManager([self.twin], strict=True, connect_in_parallel=True, connect_timeout_seconds=None)
            try:
                await self._resources.enter_async_context(manager)
            except Exception as error:
                raise Unreachable from error
            self._is_connected = True


async def reach(server: object, call_id: str) -> None:
    """Connects a server's twin before a tool call, since connecting can be retried and the call cannot."""
    if connect := getattr(server, _REACH, None):
        await connect(call_id)
