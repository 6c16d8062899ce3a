"""Records the calls of each toolset that may run tools itself, and does not only pass them on to another."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final, Self

from jsonschema import Draft202012Validator
from pydantic import JsonValue, TypeAdapter, ValidationError
from pydantic_ai import (
    AbstractToolset,
    CombinedToolset,
    ModelRetry,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai.exceptions import ToolFailed

from durabridge_adapters.agents import ToolAnswer
from durabridge_adapters.agents.turn import this_turn
from durabridge_adapters.agents.wrapping import awaited, setting
from durabridge_adapters.pydantic_ai.guards import is_users_own
from durabridge_adapters.pydantic_ai.running import leaves_of, reported

_DEFINITIONS: Final = TypeAdapter(list[ToolDefinition])
current_call: Final[ContextVar[ToolCallPart]] = ContextVar("call")
"""The call as the model made it. When it reaches its toolset, its prefix is gone and its arguments are not JSON."""
_being_recorded: Final[ContextVar[tuple[ToolCallPart, str] | None]] = ContextVar("being_recorded", default=None)


def call_id(ctx: RunContext[Any], call: ToolCallPart) -> str:
    """An id that is unique within the run. Some providers number the calls of each response from the start."""
    return f"{ctx.run_step} {call.tool_call_id}"


@dataclass
class RecordedToolset(WrapperToolset[Any]):
    """`relay(ctx, tool, record, work)` has the framework encode what `work(ctx)` did, for `record` to keep."""

    relay: Callable[..., Awaitable[Any]]

    @property
    def id(self) -> str | None:
        return self.wrapped.id

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        return {
            name: replace(tool, args_validator_func=partial(self._check, tool)) if tool.args_validator_func else tool
            for name, tool in tools.items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        turn, call = this_turn(), current_call.get()
        # The options may name a tool with its toolset's prefix, or without.
        known_as = name if turn.is_action(name) and not turn.is_action(call.tool_name) else call.tool_name
        is_action = ctx.tool_call_approved or turn.is_action(known_as)

        async def work(ctx: RunContext[Any]) -> Any:
            try:
                with setting(_being_recorded, (call, known_as)):
                    return await self.wrapped.call_tool(name, tool_args, ctx, tool)
            except (ModelRetry, ToolFailed, ValidationError) as error:
                if is_action and self._is_accident(error, tool, tool_args):
                    raise RuntimeError(f"The tool {known_as} failed, and may have taken effect: {error}") from error
                raise

        outer = _being_recorded.get()
        if outer and outer[0] is call and outer[1] == known_as:  # by a wrapper of the user's, around this toolset
            return await work(ctx)
        options = {"call_id": call_id(ctx, call), "is_action": is_action, "deps": ctx.deps}
        record = partial(turn.tool, known_as, call.args_as_dict(), returns=JsonValue, **options)
        try:
            return await self.relay(ctx, tool, record, work)
        except ToolAnswer as answer:
            if answer.is_error:
                raise ToolFailed(answer.text) from None
            return answer.text

    def _is_accident(self, error: Exception, tool: ToolsetTool[Any], arguments: dict[str, Any]) -> bool:
        """Whether the error may have come after the tool took effect.

        The framework would report it to the model as it does a tool's own refusal, and the model would try again.
        """
        if isinstance(error, ValidationError) or isinstance(error.__context__, TimeoutError):
            return True
        is_from_a_server = any(map(_is_mcp, leaves_of(tool.toolset)))
        return is_from_a_server and Draft202012Validator(tool.tool_def.parameters_json_schema).is_valid(arguments)

    async def _check(self, tool: ToolsetTool[Any], ctx: RunContext[Any], /, **arguments: Any) -> None:
        """Records an `args_validator`. It may read what the call then changes, and so would refuse the call in a
        replay.
        """

        async def work(ctx: RunContext[Any]) -> None:
            assert tool.args_validator_func
            await awaited(tool.args_validator_func(ctx, **arguments))

        about = ctx.run_step, ctx.tool_call_id
        record = partial(this_turn().step, f"check {tool.tool_def.name}", about=about, returns=JsonValue)
        await self.relay(ctx, tool, record, work)


@dataclass
class RecordedServer(RecordedToolset):
    """A run connects when it starts, but fails for a server that is down only if it needs it. A replay may not."""

    wrapped: Any
    listed: list[ToolDefinition] | None = field(default=None, init=False)
    is_connected: bool = field(default=False, init=False)
    connecting: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    async def __aenter__(self) -> Self:
        with suppress(Exception):
            await self._connect()
        return self

    async def __aexit__(self, *error: Any) -> None:
        if self.is_connected:
            self.is_connected = False
            await self.wrapped.__aexit__(*error)

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """A replay must find the tools that the model was offered, whatever the server has by then."""

        async def work() -> Any:
            await self._connect()
            tools = await self.wrapped.get_tools(ctx)
            return _DEFINITIONS.dump_python([it.tool_def for it in tools.values()], mode="json")

        if self.listed is None or not self.wrapped.cache_tools:
            self.listed = _DEFINITIONS.validate_python(await self._reach(work, self.id or self.wrapped.label))
        return {it.name: self.wrapped.tool_for_tool_def(it, ctx=ctx) for it in self.listed}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        await self._reach(self._connect, call_id(ctx, current_call.get()))  # the call itself could not be tried again
        return await super().call_tool(name, tool_args, ctx, tool)

    async def _reach(self, work: Callable[[], Awaitable[Any]], about: str) -> Any:
        name = getattr(self.wrapped, "_explicit_id", None)  # any other id is its host
        return await reported(partial(this_turn().reach, name, about=about, returns=JsonValue), work)

    async def _connect(self) -> None:
        async with self.connecting:
            if not self.is_connected:
                await self.wrapped.__aenter__()
                self.is_connected = True


def recorded(toolset: AbstractToolset[Any], relay: Callable[..., Awaitable[Any]]) -> AbstractToolset[Any]:
    def leaf(it: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return RecordedServer(it, relay) if _is_mcp(it) else RecordedToolset(it, relay)

    def with_wrappers(it: AbstractToolset[Any]) -> AbstractToolset[Any]:
        """A wrapper with a `call_tool` of the user's may have tools of its own, or do the work in another's place."""
        if isinstance(it, CombinedToolset):
            return replace(it, toolsets=[with_wrappers(member) for member in it.toolsets])
        if isinstance(it, RecordedToolset) or not isinstance(it, WrapperToolset):
            return it
        it = replace(it, wrapped=with_wrappers(it.wrapped))
        return RecordedToolset(it, relay) if is_users_own(type(it).call_tool) else it

    return with_wrappers(toolset.visit_and_replace(leaf))


def _is_mcp(toolset: AbstractToolset[Any]) -> bool:
    mcp = sys.modules.get("pydantic_ai.mcp")  # it needs an extra, which only its users have
    return mcp is not None and isinstance(toolset, mcp.MCPToolset)
