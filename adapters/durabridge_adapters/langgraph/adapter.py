"""`LangGraphAgent`: the checks at start-up, and one turn of a graph."""

import asyncio
from typing import Any, Final

from langchain.agents.middleware import PIIDetectionError, ShellToolMiddleware
from langchain.agents.middleware.model_call_limit import ModelCallLimitExceededError
from langchain.agents.middleware.tool_call_limit import ToolCallLimitExceededError
from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages, messages_from_dict
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import BaseTool
from langgraph.constants import END
from langgraph.errors import GraphRecursionError
from langgraph.pregel import Pregel

from durabridge import SetupError, TaskError
from durabridge_adapters.agents import Adapter, Outcome, Rules, Tools, Turn, fingerprint
from durabridge_adapters.langgraph import memory, shapes
from durabridge_adapters.langgraph.bodies import CANNOT_RESUME
from durabridge_adapters.langgraph.running import Frame, TwinOwner, within
from durabridge_adapters.langgraph.strays import Strays
from durabridge_adapters.langgraph.twins import Twins

_LIMITS: Final[dict[type[Exception], str]] = {
    GraphRecursionError: "The agent reached its limit of steps without an answer.",
    ModelCallLimitExceededError: "The agent reached its limit of model calls.",
    ToolCallLimitExceededError: "The agent reached its limit of tool calls.",
    PIIDetectionError: "The agent stopped because it found personal data.",
}


class LangGraphAgent(Adapter):
    def __init__(self, graph: Any) -> None:
        _check_compiled(graph)
        twins = Twins(graph)
        for it in twins.targets:
            if isinstance(it, Pregel):
                _check_durable(it)
        self._graph = graph
        self._tools = {it.name for it in twins.targets if isinstance(it, BaseTool)}
        self._entrypoint = shapes.entrypoint_of(graph)
        if self._entrypoint:
            self.name = next(iter(graph.nodes))
        elif graph.name != "LangGraph":  # the default, which says nothing about the agent
            self.name = graph.name
        self.parameters = None if shapes.takes_messages(graph) else shapes.parameters_of(graph)
        self._gives_messages = self.parameters is None and (self._entrypoint or "messages" in graph.output_channels)
        if self._gives_messages:
            self.output_type = shapes.response_format(graph) or str
        else:
            self.output_type = shapes.output_type_of(graph)

    def tools(self) -> Tools:
        return Tools(self._tools, complete=True)

    def check(self, rules: Rules) -> None:
        schema = self._graph.context_schema
        if shapes.required_fields(schema) and rules.deps is None and rules.config is None:
            raise SetupError(f"The graph needs a context. Pass deps=lambda ctx: {schema.__name__}(...) to app.add().")

    async def run(self, turn: Turn) -> Outcome:
        if self.parameters is not None:
            return Outcome(await self._invoke(turn, shapes.input_from(self._graph, turn.arguments)), [])
        messages = [*messages_from_dict(turn.history), memory.user_message(turn)]
        if self._entrypoint:
            return await self._converse_with_entrypoint(turn, messages)
        values = await self._invoke(turn, {"messages": messages}, self._graph.stream_channels_list)
        messages = convert_to_messages(values["messages"])
        state = memory.lasting_state(self._graph, values)
        return Outcome(self._output(values, messages), memory.stored_messages(messages), state)

    def _output(self, values: dict[str, Any], messages: list[BaseMessage]) -> Any:
        if not self._gives_messages:
            return {name: it for name, it in values.items() if name in self._graph.output_channels}
        output = memory.last_text(messages) if self.output_type is str else values.get("structured_response")
        if output is None:
            raise TaskError("The agent ended without its structured response.")
        return output

    async def _converse_with_entrypoint(self, turn: Turn, messages: list[BaseMessage]) -> Outcome:
        assert self._entrypoint
        if "previous" in self._entrypoint.parameters:  # it keeps the earlier messages itself
            values = await self._invoke(turn, messages[-1:], [END, memory.PREVIOUS])
            answer = _messages_of(values.get(END))
            return Outcome(memory.last_text(answer), [], memory.lasting_state(self._graph, values))
        answer = _messages_of(await self._invoke(turn, list(messages)))
        has_all = any(it.id == messages[-1].id for it in answer)
        return Outcome(memory.last_text(answer), memory.stored_messages(answer if has_all else messages + answer))

    async def _invoke(self, turn: Turn, input: Any, output_keys: list[str] | None = None) -> Any:
        ctx = turn.ctx
        owner = TwinOwner(ctx.identity)
        graph = Twins(self._graph, owner).copy(self._graph)
        graph.checkpointer = memory.EarlierState(turn.state)
        # A client chooses the conversation's id, and nodes may use the thread's as a key.
        thread = f"{fingerprint([ctx.identity.tenant_id, ctx.identity.actor_id])}-{ctx.conversation_id}"
        config = merge_configs(turn.config, {"callbacks": [Strays(turn)], "configurable": {"thread_id": thread}})
        is_heard = self.parameters is None and self.output_type is str
        try:
            with within(Frame(turn, asyncio.get_running_loop(), hears_graphs=is_heard)):
                values = await graph.ainvoke(
                    input, config, context=turn.deps, output_keys=output_keys, durability="exit"
                )
        except tuple(_LIMITS) as error:
            raise TaskError(next(text for kind, text in _LIMITS.items() if isinstance(error, kind))) from error
        finally:
            owner.is_running = False
        if isinstance(values, dict) and "__interrupt__" in values:
            raise TaskError(CANNOT_RESUME)
        return values


def _messages_of(answer: Any) -> list[BaseMessage]:
    if isinstance(answer, dict) and "messages" in answer:
        answer = answer["messages"]
    if answer is None or isinstance(answer, str):
        return [AIMessage(answer or "")]
    return convert_to_messages(answer if isinstance(answer, list) else [answer])


def _check_compiled(graph: Any) -> None:
    if hasattr(graph, "compile"):
        raise SetupError("This graph is not compiled. Serve what its compile() returns.")
    if not isinstance(graph, Pregel):
        raise SetupError(
            f"A {type(graph).__name__} cannot be served. Serve a compiled graph that runs in this process."
        )
    is_entrypoint = len(graph.nodes) == 1 and graph.output_channels == END
    if not (hasattr(graph, "builder") or is_entrypoint):
        raise SetupError("A bare Pregel has no schemas to serve. Build it with StateGraph or @entrypoint.")


def _check_durable(graph: Any) -> None:
    if graph.checkpointer is True:
        raise SetupError(
            f"The subgraph {graph.name!r} has checkpointer=True, but only the top graph's state is kept between turns. "
            "Keep what it must remember in that state."
        )
    for node in graph.nodes.values():
        if isinstance(getattr(getattr(node.bound, "func", None), "__self__", None), ShellToolMiddleware):
            raise SetupError("ShellToolMiddleware cannot be made durable: its shell would not survive a restart.")
