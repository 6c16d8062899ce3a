"""durabridge as one of Pydantic AI's durable engines.

The framework's base class knows how to carry a tool's outcome across a step: its files, a `ModelRetry`, the events that
it emitted, the messages that it enqueued. It also finds the `@durable_operation`s of capabilities, and workspaces.

But it wants each toolset and model registered beforehand, under an id, which most agents do not have. So it is shown
one toolset, a `_Relay`, through which we send the calls of all the others. Models are left to `ModelCalls`.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final

from pydantic import JsonValue
from pydantic_ai import AbstractToolset, FunctionToolset, ModelResponse, RunContext, ToolsetTool
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    CapabilityOperationId,
    CapabilityOperationParams,
    DurabilityEngineSpec,
    DurableOperation,
    DurableOperationBackend,
    ToolsetCallToolParams,
    durable_unit_scope,
)
from pydantic_ai.models import ModelRequestContext

from durabridge_adapters.agents import current_turn
from durabridge_adapters.agents.turn import this_turn
from durabridge_adapters.agents.wrapping import setting
from durabridge_adapters.pydantic_ai.running import reported
from durabridge_adapters.pydantic_ai.tools import current_call, recorded

ENGINE: Final = "durabridge"


class Durability(BaseDurabilityCapability[Any]):
    engine_spec = DurabilityEngineSpec(
        engine_name=ENGINE,
        durable_unit_noun="step",
        durable_container_noun="task",
        codec=JSON_CODEC,
        wrapped_toolset_kinds=frozenset({"function"}),
    )

    @property
    def in_durable_context(self) -> bool:
        return current_turn() is not None

    def get_durable_operation_backend(self) -> DurableOperationBackend[Any]:
        return _Steps()

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")  # to see the toolsets that other capabilities add

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        return super().for_agent(_AsRegistered(agent))

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        relay = super().get_wrapper_toolset(_RELAY)
        if relay is None or not self.in_durable_context:
            return None
        return recorded(toolset, partial(_through, relay))

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        with setting(current_call, call):
            return await handler(args)

    async def wrap_model_request(self, ctx: RunContext[Any], *, request_context: Any, handler: Any) -> ModelResponse:
        response: ModelResponse = await handler(request_context)
        return response

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return request_context

    prepare_model_request = before_model_request


class _Relay(FunctionToolset[Any]):
    """The arguments of its one call are the work, and the way to record it."""

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: Any) -> Any:
        return await tool_args["work"](ctx)


_RELAY: Final = _Relay(id=ENGINE)


async def _through(
    relay: AbstractToolset[Any], ctx: RunContext[Any], tool: ToolsetTool[Any], record: Any, work: Any
) -> Any:
    tool = replace(tool, tool_def=replace(tool.tool_def, durable=None))  # or a replay would run it again
    return await relay.call_tool(tool.tool_def.name, {"record": record, "work": work}, ctx, tool)


class _AsRegistered(WrapperAgent[Any, Any]):
    """The agent as the base class is shown it."""

    @property
    def toolsets(self) -> Sequence[AbstractToolset[Any]]:
        return [_RELAY]

    @property
    def model(self) -> Any:
        return self.wrapped.model or "given to the run"

    @property
    def name(self) -> str | None:
        return self.wrapped.name or "agent"

    @name.setter
    def name(self, value: str | None) -> None:
        raise AttributeError("The user's agent is not changed.")


class _Steps(DurableOperationBackend[None]):
    def bind(self, operation: DurableOperation[Any, Any, Any]) -> Any:
        return _Step(operation)

    def config_for_tool(self, operation: Any, *, tool: object | None, tool_name: str) -> None:
        return None

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


@dataclass(frozen=True)
class _Step:
    operation: DurableOperation[Any, Any, Any]

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        async def work() -> Any:
            with durable_unit_scope():
                return self.operation.result_codec.dump(await self.operation.handler(params))

        return self.operation.result_codec.load(await reported(self._recorder(params), work))

    def _recorder(self, params: Any) -> Callable[[Any], Awaitable[Any]]:
        if isinstance(params, ToolsetCallToolParams):
            record: Callable[[Any], Awaitable[Any]] = params.tool_args["record"]
            return record
        id, ctx = self.operation.operation_id, params.run_context
        label = f"{id.capability_id} {id.operation}" if isinstance(id, CapabilityOperationId) else "workspace"
        arguments = params.arguments if isinstance(params, CapabilityOperationParams) else {}
        plain = [it for it in arguments.values() if isinstance(it, str | int)]  # the others may hold times and ids
        return partial(this_turn().step, label, about=(ctx.run_step, ctx.tool_call_id, plain), returns=JsonValue)
