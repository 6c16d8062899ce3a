"""The plugin that makes each `LlmAgent` durable as it starts, wherever the user's code has kept it."""

from collections.abc import Collection
from typing import Any

from google.adk.agents import BaseAgent, Context, InvocationContext, LlmAgent
from google.adk.events import Event
from google.adk.models import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.plugins import BasePlugin

from durabridge import TaskError
from durabridge_adapters.adk import survey
from durabridge_adapters.adk.models import durable_model
from durabridge_adapters.adk.tools import NO_CREDENTIALS, durable_executor, make_tools_durable
from durabridge_adapters.agents import Turn
from durabridge_adapters.agents.wrapping import stand_in


class Durability(BasePlugin):
    """It comes first among the plugins, and answers no callback, so that all of the user's still run."""

    def __init__(self, turn: Turn, speakers: Collection[str]) -> None:
        super().__init__("durabridge")
        self._turn = turn
        self._speakers = speakers

    async def before_agent_callback(self, *, agent: BaseAgent, callback_context: Context) -> None:
        if reason := survey.why_not_durable(agent):
            raise TaskError(reason)
        if not isinstance(agent, LlmAgent):
            return
        # The agent's loop takes its model from here. `get_invocation_context()` would give a copy.
        invocation = callback_context._invocation_context

        async def model(context: Any) -> BaseLlm:
            chosen = await agent.canonical_model_async(context)
            return durable_model(self._turn, chosen, invocation, is_heard=agent.name in self._speakers)

        executor = durable_executor(self._turn, agent.code_executor)
        invocation.agent = stand_in(agent, canonical_model_async=model, code_executor=executor)

    async def before_model_callback(self, *, callback_context: Context, llm_request: LlmRequest) -> None:
        make_tools_durable(self._turn, llm_request)  # a callback may call one in the model's place

    async def on_event_callback(self, *, invocation_context: InvocationContext, event: Event) -> None:
        for call in event.get_function_calls():
            if call.name == "adk_request_credential":
                raise TaskError(NO_CREDENTIALS)
            if call.id in (event.long_running_tool_ids or ()):  # nobody would ever answer it
                raise TaskError(f"The agent paused for {call.name!r}, outside any tool or node that could wait.")
