"""`PydanticAgent`: what is checked at start-up, and how a turn runs."""

import inspect
from collections.abc import Mapping
from types import NoneType
from typing import Any, Final, get_args

from pydantic_ai import Agent, AgentRunResult, BinaryContent, ModelMessagesTypeAdapter, exceptions
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.durable_exec import BaseDurabilityCapability, replay_scope

from durabridge import SetupError, TaskError
from durabridge_adapters.agents import Adapter, Outcome, Rules, Tools, Turn
from durabridge_adapters.pydantic_ai import output, sub_agents
from durabridge_adapters.pydantic_ai.durability import ENGINE, Durability
from durabridge_adapters.pydantic_ai.names import tool_names

_NOT_CONFIG: Final = {"user_prompt", "message_history", "conversation", "deferred_tool_results", "deps", "output_type"}
_CONFIG: Final = inspect.signature(Agent.run).parameters.keys() - _NOT_CONFIG - {"self"}

# The framework's own texts for these can quote the model's answer.
_REASONS: Final[dict[type[Exception], str]] = {
    exceptions.ContentFilterError: "The model's provider filtered the answer.",
    exceptions.OutputTokenLimitExceeded: "The model's answer was cut off at its limit of tokens.",
    exceptions.ToolRetriesExceeded: "The model could not use a tool correctly within its limit of retries.",
    exceptions.OutputRetriesExceeded: "The model gave no valid answer within its limit of retries.",
    exceptions.UnexpectedModelBehavior: "The model's answer could not be used.",
    exceptions.ConcurrencyLimitExceeded: "The agent is too busy. Try again later.",
    exceptions.RunTimedOut: "The agent ran out of time.",
    exceptions.RunCancelled: "The agent canceled its own run.",
}


class PydanticAgent(Adapter):
    def __init__(self, agent: Any) -> None:
        self._agent, self._inner = agent, _unwrapped(agent)
        self.name, self.description = agent.name, agent.description
        self.output_type = output.result_type(agent.output_type)
        _check_capabilities(self._inner)
        sub_agents.record_their_runs()

    def tools(self) -> Tools:
        return Tools(tool_names(self._agent), complete=False)  # any tool may run an agent that has more

    def check(self, rules: Rules) -> None:
        agent = self._inner
        kinds = get_args(agent.deps_type) or (agent.deps_type,)
        if rules.deps is None and not any(kind in (NoneType, object, Any) for kind in kinds):
            wanted = getattr(agent.deps_type, "__name__", agent.deps_type)
            raise SetupError(f"The agent needs deps of the type {wanted}: app.add(agent, deps=lambda ctx: ...).")
        config = {"model": "made for each turn"} if callable(rules.config) else _checked(rules.config)
        if not (agent.model or config.get("model") or agent.root_capability.get_model()):
            raise SetupError('The agent has no model. Give it one, or pass config={"model": ...}.')

    async def run(self, turn: Turn) -> Outcome:
        prompt = [it if isinstance(it, str) else BinaryContent(it.data, media_type=it.media_type) for it in turn.prompt]
        options = {"conversation_id": turn.ctx.conversation_id, **_checked(turn.config), "infer_name": False}
        is_heard = turn.rules.stream and output.may_be_plain_text(self._agent.output_type)
        ours = [*sub_agents.recorders(self._inner, options, is_heard=is_heard), output.RecordedOutput()]
        options["capabilities"] = [*(options.get("capabilities") or ()), *ours]
        try:
            with replay_scope():  # so that the framework exports no span and no metric twice
                result = await self._agent.run(
                    prompt[0] if len(prompt) == 1 and isinstance(prompt[0], str) else prompt,
                    message_history=ModelMessagesTypeAdapter.validate_python(turn.history),
                    deps=turn.deps,
                    **options,
                )
        except (exceptions.AgentRunError, exceptions.UserError) as error:
            if reason := _reason(error):
                raise TaskError(reason) from error
            raise
        return Outcome(result.output, _transcript(result, turn.history))


def _transcript(result: AgentRunResult[Any], history: list[Any]) -> list[Any]:
    """The transcript to store. If the framework has only merged neighbouring requests, the stored history is kept."""
    whole: list[Any] = ModelMessagesTypeAdapter.dump_python(result.all_messages(), mode="json")
    known = len(whole) - len(result.new_messages())
    return [*history, *whole[known:]] if _parts(whole[:known]) == _parts(history) else whole


def _parts(messages: list[Any]) -> list[Any]:
    return [part for message in messages for part in message["parts"]]


def _unwrapped(agent: Any) -> Agent[Any, Any]:
    while isinstance(agent, WrapperAgent):
        if any(kind.__module__.startswith("pydantic_ai.durable_exec.") for kind in type(agent).__mro__):
            raise SetupError(f"A {type(agent).__name__} runs on another durable engine. Serve the agent that it wraps.")
        agent = agent.wrapped
    if not isinstance(agent, Agent):
        raise SetupError(f"Of Pydantic AI's objects, only an Agent can be served, not a {type(agent).__name__}.")
    return agent


def _check_capabilities(agent: Agent[Any, Any]) -> None:
    engine = BaseDurabilityCapability.from_agent(agent)
    if isinstance(engine, Durability):
        return
    if engine:
        raise SetupError(f"The agent runs on {engine.engine_name}. Serve one without {type(engine).__name__}.")
    try:  # binding asks each capability whether it can be durable
        with agent.override(capabilities=[*agent.root_capability.capabilities, Durability()]):
            pass
    except exceptions.UserError as error:
        raise SetupError(str(error)) from None


def _checked(config: Any) -> Mapping[str, Any]:
    if config is None:
        return {}
    if not isinstance(config, Mapping):
        raise SetupError('config= holds arguments of Agent.run(), as in {"usage_limits": UsageLimits(...)}.')
    if unknown := config.keys() - _CONFIG:
        raise SetupError(f"config= cannot set {min(unknown)!r}. It takes: {', '.join(sorted(_CONFIG))}.")
    return config


def _reason(error: Exception) -> str | None:
    if isinstance(error, exceptions.UsageLimitExceeded):
        return f"The agent reached its usage limit. {error}"
    if isinstance(error, exceptions.UserError):
        if ENGINE in str(error):  # the framework has refused something that it cannot record
            return str(error)
        if str(error).startswith("`submit_output` cannot be called from a tool"):
            return "A tool called submit_output(), which a replay would lose. Use an output function."
    return next((reason for kind, reason in _REASONS.items() if isinstance(error, kind)), None)
