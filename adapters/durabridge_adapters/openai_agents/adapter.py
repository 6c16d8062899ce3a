"""`OpenAIAgent`: a turn as one run of the SDK's `Runner`, with the conversation so far as its input."""

import base64
import copy
from collections.abc import Mapping
from typing import Any, Final

import agents
from agents import Agent, RunConfig, RunResult
from pydantic_core import to_jsonable_python

from durabridge import Rejected, SetupError, TaskError
from durabridge_adapters.agents import Adapter, Attachment, Outcome, Rules, Tools, Turn
from durabridge_adapters.agents.failures import public_error
from durabridge_adapters.agents.prompt import Prompt
from durabridge_adapters.openai_agents import survey
from durabridge_adapters.openai_agents.runner import DurableRunner
from durabridge_adapters.openai_agents.twins import Twins

_RUN_OPTIONS: Final = ("max_turns", "hooks", "error_handlers", "run_config")

# What a guardrail found, and the SDK's own texts, may quote a prompt. So the client gets a sentence of ours.
_ENDINGS: Final[Mapping[type[Exception], tuple[type[TaskError], str]]] = {
    agents.InputGuardrailTripwireTriggered: (Rejected, "A guardrail of the agent rejected the message."),
    agents.OutputGuardrailTripwireTriggered: (Rejected, "A guardrail of the agent withheld its answer."),
    agents.ToolInputGuardrailTripwireTriggered: (Rejected, "A guardrail of the agent rejected a tool call."),
    agents.ToolOutputGuardrailTripwireTriggered: (Rejected, "A guardrail of the agent rejected a tool's result."),
    agents.ModelRefusalError: (Rejected, "The model refused to answer."),
    agents.MaxTurnsExceeded: (TaskError, "The agent reached its limit of model calls (max_turns) without an answer."),
    agents.ModelBehaviorError: (TaskError, "The model gave an answer that the agent could not use."),
    agents.ToolTimeoutError: (TaskError, "One of the agent's tools took too long."),
}


class OpenAIAgent(Adapter):
    def __init__(self, agent: object) -> None:
        if not isinstance(agent, Agent):
            raise SetupError(
                f"Of the OpenAI Agents SDK, only an Agent can be served, and this is a {type(agent).__name__}. "
                "Realtime and voice agents live on an open connection, which a restart would lose."
            )
        for reason in map(survey.why_not_durable, survey.reachable(agent)):
            if reason:
                raise SetupError(f"{reason} It cannot be made durable.")
        self._agent = agent
        self.name = agent.name
        self.description = agent.handoff_description
        self.output_type = survey.output_type_of(agent)

    def tools(self) -> Tools:
        return survey.tools_of(self._agent)

    def check(self, rules: Rules) -> None:
        needed = survey.context_needed_by(self._agent)
        if needed and rules.deps is None:
            raise SetupError(f"The agent needs a context. Give it one: app.add(agent, deps=lambda ctx: {needed}(...)).")
        if not callable(rules.config):
            _options_in(rules.config)

    async def run(self, turn: Turn) -> Outcome:
        content = _content(turn.prompt)
        message = {"role": "user", "content": content}
        options = _options_in(turn.config)
        twins = Twins(turn, options | {"context": turn.deps}, content)
        transcript = [*copy.deepcopy(turn.history), copy.deepcopy(message)]  # the user's filters may change it
        try:
            result = await DurableRunner.installed().run_twins(twins, self._agent, transcript)
        except tuple(_ENDINGS) as error:
            kind, reason = next(ending for cause, ending in _ENDINGS.items() if isinstance(error, cause))
            raise public_error(error) or kind(reason) from error
        return Outcome(result.final_output, [*turn.history, message, *_added(result, options["run_config"])])


def _options_in(config: Any) -> dict[str, Any]:
    """Those of `Runner.run`, from a `RunConfig` or from a dict of them."""
    options = dict(config) if isinstance(config, Mapping) else {"run_config": config}
    if unknown := options.keys() - _RUN_OPTIONS:
        raise SetupError(
            f"config= cannot have {min(unknown)!r}. It takes a RunConfig, or a dict with {', '.join(_RUN_OPTIONS)}. "
            "The context comes from deps=, and the conversation is remembered without a session."
        )
    run_config = options.setdefault("run_config", None)
    if not isinstance(run_config, RunConfig | None):
        raise SetupError(f"config= takes a RunConfig, not a {type(run_config).__name__}.")
    if run_config and (run_config.sandbox or run_config.input_queue):
        raise SetupError("A RunConfig with a sandbox or an input_queue cannot be durable: a restart would lose them.")
    return options


def _content(prompt: Prompt) -> Any:
    texts = [part for part in prompt if isinstance(part, str)]
    return "\n\n".join(texts) if len(texts) == len(prompt) else [_part(part) for part in prompt]


def _part(part: str | Attachment) -> dict[str, str]:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    url = f"data:{part.media_type};base64,{base64.b64encode(part.data).decode()}"
    if part.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_file", "file_data": url, "filename": part.name}


def _added(result: RunResult, config: RunConfig | None) -> list[Any]:
    """What a session of the SDK would keep. `to_input_list()` would lose the earlier turns to a handoff's filter."""
    items: list[Any] = to_jsonable_python([item.to_input_item() for item in result.new_items])
    if config and config.reasoning_item_id_policy == "omit":
        for item in items:
            if item.get("type") == "reasoning":
                item.pop("id", None)
    return items
