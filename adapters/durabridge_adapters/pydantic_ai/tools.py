"""Records the calls of a toolset that runs tools itself, and does not only wrap another."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final

from jsonschema import Draft202012Validator
from pydantic import JsonValue, TypeAdapter, ValidationError
from pydantic_ai import (
    AbstractToolset,
    ModelRetry,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai.exceptions import ToolFailed

from durabridge_adapters.agents import ToolAnswer
from durabridge_adapters.pydantic_ai.running import reported, this_turn

_DEFINITIONS: Final = TypeAdapter(list[ToolDefinition])
_call: Final[ContextVar[ToolCallPart]] = ContextVar("call")


@contextmanager
def serving(call: ToolCallPart) -> Iterator[None]:
    """By the time that a call reaches its toolset, it has lost its prefix, and its arguments are no longer JSON."""
    token = _call.set(call)
    try:
        yield
    finally:
        _call.reset(token)


def call_id(ctx: RunContext[Any], call: ToolCallPart) -> str:
    """Some providers number the calls of each response from the start."""
    return f"{ctx.run_step} {call.tool_call_id}"


@dataclass
class RecordedToolset(WrapperToolset[Any]):
    """`relay(ctx, tool, record, work)` has the framework encode what `work(ctx)` did, for `record` to keep."""

    relay: Callable[..., Awaitable[Any]]
    listed: list[ToolDefinition] | None = field(default=None, init=False)

    @property
    def id(self) -> str | None:
        return self.wrapped.id

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        if _is_mcp(self.wrapped):
            return await self._mcp_tools(self.wrapped, ctx)
        tools = await self.wrapped.get_tools(ctx)
        return {
            name: replace(tool, args_validator_func=partial(self._check, tool)) if tool.args_validator_func else tool
            for name, tool in tools.items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        turn, call = this_turn(), _call.get()
        # The options may name a tool with its toolset's prefix, or without.
        known_as = name if turn.is_action(name) and not turn.is_action(call.tool_name) else call.tool_name
        is_action = ctx.tool_call_approved or turn.is_action(known_as)
        if tool.tool_def.durable is False and not is_action:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)

        async def work(ctx: RunContext[Any]) -> Any:
            try:
                return await self.wrapped.call_tool(name, tool_args, ctx, tool)
            except (ModelRetry, ToolFailed, ValidationError) as error:
                if is_action and self._is_accident(error, tool, tool_args):
                    raise RuntimeError(f"The tool {known_as} failed, and may have taken effect: {error}") from error
                raise

        options = {"call_id": call_id(ctx, call), "is_action": is_action, "deps": ctx.deps}
        record = partial(turn.tool, known_as, call.args_as_dict(), returns=JsonValue, **options)
        try:
            return await self.relay(ctx, tool, record, work)
        except ToolAnswer as answer:
            if answer.is_error:
                raise ToolFailed(answer.text) from None
            return answer.text

    def _is_accident(self, error: Exception, tool: ToolsetTool[Any], arguments: dict[str, Any]) -> bool:
        """The framework tells the model of these, as it does of a tool's own refusal. The model would try again."""
        if isinstance(error, ValidationError) or isinstance(error.__context__, TimeoutError):
            return True
        leaves: list[AbstractToolset[Any]] = []
        tool.toolset.apply(leaves.append)
        is_from_a_server = any(map(_is_mcp, leaves))
        return is_from_a_server and Draft202012Validator(tool.tool_def.parameters_json_schema).is_valid(arguments)

    async def _check(self, tool: ToolsetTool[Any], ctx: RunContext[Any], /, **arguments: Any) -> None:
        """An `args_validator` may look at what the call then changes, and would refuse it in a replay."""

        async def work(ctx: RunContext[Any]) -> None:
            assert tool.args_validator_func
            if inspect.isawaitable(checking := tool.args_validator_func(ctx, **arguments)):
                await checking

        about = ctx.run_step, ctx.tool_call_id
        record = partial(this_turn().step, f"check {tool.tool_def.name}", about=about, returns=JsonValue)
        await self.relay(ctx, tool, record, work)

    async def _mcp_tools(self, server: Any, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """A replay must find the tools that the model was offered, whatever the server has by then."""

        async def work() -> Any:
            tools = await server.get_tools(ctx)
            return _DEFINITIONS.dump_python([it.tool_def for it in tools.values()], mode="json")

        if self.listed is None or not server.cache_tools:
            record = partial(this_turn().step, "list tools", about=server.id or server.label, returns=JsonValue)
            self.listed = _DEFINITIONS.validate_python(await reported(record, work))
        return {it.name: server.tool_for_tool_def(it, ctx=ctx) for it in self.listed}


def _is_mcp(toolset: AbstractToolset[Any]) -> bool:
    mcp = sys.modules.get("pydantic_ai.mcp")  # it needs an extra, which only its users have
    return mcp is not None and isinstance(toolset, mcp.MCPToolset)
