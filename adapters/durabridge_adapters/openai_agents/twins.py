"""The twins of the agents that one call of `Runner.run` reaches, and of its options."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from agents import Agent, AgentHooks, FunctionTool, Handoff, Model, RunConfig, RunContextWrapper, RunHooks, Tool

from durabridge import TaskError
from durabridge_adapters.agents import Turn
from durabridge_adapters.openai_agents.builtin_tools import BuiltinTool
from durabridge_adapters.openai_agents.callbacks import (
    RecordedSession,
    original_of,
    recorded_guardrails,
    recorded_hooks,
    twin_of,
)
from durabridge_adapters.openai_agents.models import DurableModel, DurableProvider, Speaker
from durabridge_adapters.openai_agents.servers import DurableServer
from durabridge_adapters.openai_agents.survey import why_not_durable
from durabridge_adapters.openai_agents.tools import DurableTool
from durabridge_adapters.openai_agents.unpublished import agent_behind


class Twins:
    """`options` are those of `Runner.run`. Close `resources` when the run has ended.

    `message` is given for the turn's own run, and is the part of its input that is new.
    """

    def __init__(self, turn: Turn, options: Mapping[str, Any], message: Any = None) -> None:
        self.resources = AsyncExitStack()
        self._turn = turn
        self._options = options
        self._message = message
        self._speaker = Speaker()
        self._has_begun = False
        self._twins: dict[int, Any] = {}  # by the id of the original, which each twin keeps alive
        config = options.get("run_config")
        self._config: RunConfig = config if isinstance(config, RunConfig) else RunConfig(**config or {})
        if config is None:
            self.resources.push_async_callback(self._config.model_provider.aclose)

    def options(self) -> dict[str, Any]:
        turn, config, session = self._turn, self._config, self._options.get("session")
        provider = DurableProvider(config.model_provider, self._model)
        return {
            **self._options,
            "run_config": twin_of(config, model_provider=provider, **self._common_fields("run", config)),
            "hooks": recorded_hooks(turn, self._options.get("hooks"), RunHooks),
            "session": None if session is None else RecordedSession(turn, session),
        }

    def agent(self, agent: Agent[Any]) -> Agent[Any]:
        agent = original_of(agent)
        if id(agent) not in self._twins:
            if reason := why_not_durable(agent):
                raise TaskError(reason)
            servers = [DurableServer(self._turn, self.resources, it, n).twin for n, it in enumerate(agent.mcp_servers)]
            self._twins[id(agent)] = twin_of(
                agent,
                tools=[self._tool(tool) for tool in agent.tools],
                hooks=recorded_hooks(self._turn, agent.hooks, AgentHooks),
                get_all_tools=partial(self._all_tools, twin_of(agent, mcp_servers=servers) if servers else agent),
                get_system_prompt=agent.get_system_prompt,
                get_prompt=agent.get_prompt,
                **self._common_fields(agent.name, agent),
            )
            self._twins[id(agent)].handoffs = [self._handoff(it) for it in agent.handoffs]  # they may lead back here
        twin: Agent[Any] = self._twins[id(agent)]
        return twin

    def _common_fields(self, owner: str, holder: Agent[Any] | RunConfig) -> dict[str, Any]:
        guardrails = recorded_guardrails(self._turn, f"{owner} input", holder.input_guardrails)
        for guardrail in guardrails:
            guardrail.run_in_parallel = False  # or text would go out, and tools run, before it has passed
            guardrail.guardrail_function = partial(self._check_input, guardrail.guardrail_function)
        settings = holder.model_settings
        return {
            "model": self._model(holder.model) if isinstance(holder.model, Model) else holder.model,
            # The timeout is for each try, and not for the pauses between tries.
            "model_settings": replace(settings, timeout=None) if settings and settings.timeout else settings,
            "input_guardrails": guardrails,
            "output_guardrails": recorded_guardrails(self._turn, f"{owner} output", holder.output_guardrails),
        }

    async def _check_input(self, check: Any, context: RunContextWrapper[Any], agent: Agent[Any], given: Any) -> Any:
        """Shows an input guardrail only the new message. Earlier turns have passed, and many guardrails expect plain
        text.
        """
        if self._message is not None and not self._has_begun:
            wants_items = self._config.input_guardrail_input_format == "input_items"
            given = given[-1:] if wants_items or not isinstance(self._message, str) else self._message
        return await check(context, agent, given)

    def _model(self, model: Model) -> Model:
        return DurableModel(self._turn, self._speaker, model)

    async def _all_tools(self, agent: Agent[Any], context: RunContextWrapper[Any]) -> list[Tool]:
        """The twins of an agent's tools. The SDK calls this before each model call, so it also notes whose call comes
        next.
        """
        config, speaker = self._config, self._speaker
        is_checked = bool(agent.output_guardrails or config.output_guardrails)
        is_streamed = self._message is not None and self._turn.rules.stream
        speaker.name = agent.name
        speaker.is_heard = is_streamed and agent.output_type in (None, str) and not is_checked
        speaker.timeout = agent.model_settings.resolve(config.model_settings).timeout
        self._has_begun = True
        return [self._tool(tool) for tool in await agent.get_all_tools(context)]

    def _tool(self, tool: Tool) -> Tool:
        if id(tool) not in self._twins:
            if isinstance(tool, FunctionTool):
                self._twins[id(tool)] = DurableTool(self._turn, self._config, tool).twin()
            else:
                self._twins[id(tool)] = BuiltinTool(self._turn, self._speaker, tool).twin()
        twin: Tool = self._twins[id(tool)]
        return twin

    def _handoff(self, handoff: Any) -> Any:
        if isinstance(handoff, Handoff):
            return twin_of(handoff, on_invoke_handoff=partial(self._hand_over, handoff))
        return self.agent(handoff) if isinstance(handoff, Agent) else handoff

    async def _hand_over(self, handoff: Handoff[Any, Any], context: RunContextWrapper[Any], arguments: str) -> Any:
        """`on_handoff` runs once. A handoff that chooses its own agent has to choose again in a replay."""
        agent = expected = agent_behind(handoff)
        has_run = False

        async def invoke() -> bool:
            nonlocal agent, has_run
            agent = await handoff.on_invoke_handoff(context, arguments)
            has_run = True
            return agent is expected

        is_as_expected = await self._turn.step(
            "handoff", invoke, about=handoff.tool_name, returns=bool, deps=context.context
        )
        if not (is_as_expected or has_run):
            await invoke()
        assert agent is not None
        return self.agent(agent)
