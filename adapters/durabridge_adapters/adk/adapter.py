"""`AdkAgent`: one turn, from the prompt to the result."""

import json
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any, Final

from google.adk.agents import RunConfig
from google.adk.agents.invocation_context import LlmCallsLimitExceededError
from google.adk.agents.run_config import StreamingMode, ToolThreadPoolConfig  # type: ignore[attr-defined]
from google.adk.apps import App
from google.adk.events import Event
from google.adk.runners import Runner
from google.adk.workflow import BaseNode, NodeTimeoutError
from google.genai import types
from pydantic import TypeAdapter, ValidationError

from durabridge import SetupError, TaskError
from durabridge_adapters.adk import survey
from durabridge_adapters.adk.models import durable_compaction, text_of
from durabridge_adapters.adk.nodes import durable_node
from durabridge_adapters.adk.plugin import Durability
from durabridge_adapters.adk.session import Conversation
from durabridge_adapters.adk.strays import watch_for_strays
from durabridge_adapters.agents import Adapter, Attachment, Outcome, Rules, Tools, Turn

_THREADS: Final = ToolThreadPoolConfig(max_workers=40)  # for sync tools, which ADK otherwise runs on the event loop


class AdkAgent(Adapter):
    """Takes an agent, a workflow, an `App`, or a `Runner`, whose services then keep what outlives a conversation."""

    def __init__(self, given: object) -> None:
        watch_for_strays()
        self._runner = given if isinstance(given, Runner) else None
        self._app = _app_of(given)
        assert self._app.root_agent is not None
        self._root: BaseNode = self._app.root_agent
        self._app_name = self._runner.app_name if self._runner else self._app.name
        survey.refuse_what_cannot_be_durable(self._root, has_memory=bool(self._runner and self._runner.memory_service))
        self.name = self._root.name
        self.description = self._root.description or None
        self.output_type = survey.output_type(self._root)

    def tools(self) -> Tools:
        return survey.tools(self._root)

    def check(self, rules: Rules) -> None:
        if not callable(rules.deps):
            _initial_state(rules.deps)
        if not callable(rules.config):
            _run_config(rules.config)

    async def run(self, turn: Turn) -> Outcome:
        conversation = Conversation(turn, self._app_name, self._runner)
        session = await conversation.open(_initial_state(turn.deps))
        durability = Durability(turn, survey.speakers(self._root, self._app.plugins))
        changes = {
            "root_agent": durable_node(turn, self._root),
            "plugins": [durability, *self._app.plugins],
            "events_compaction_config": durable_compaction(turn, self._app),
            "resumability_config": None,
        }
        # It is never closed, which would close the toolsets and plugins that other turns are using.
        runner = Runner(
            app=self._app.model_copy(update=changes),
            app_name=session.app_name,
            session_service=conversation,
            artifact_service=conversation.artifacts,
            memory_service=self._runner.memory_service if self._runner else None,
            credential_service=self._runner.credential_service if self._runner else None,
        )
        message = types.Content(role="user", parts=[_part(it) for it in turn.prompt])
        events = runner.run_async(
            user_id=session.user_id, session_id=session.id, new_message=message, run_config=_run_config(turn.config)
        )
        try:
            async with aclosing(events):
                async for _ in events:
                    pass
        except LlmCallsLimitExceededError as error:
            raise TaskError("The agent reached its limit of model calls for one turn.") from error
        except NodeTimeoutError as error:
            raise TaskError("A part of the agent's workflow ran out of time.") from error
        output = self._output(conversation.added)
        await conversation.write_shared()
        return Outcome(output, conversation.transcript())

    def _output(self, events: list[Event]) -> Any:
        answer = _answer(self._root, [it for it in events if it.author != "user"])
        if self.output_type is Any:
            return answer
        if self.output_type is str:
            return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False, default=str)
        adapter: TypeAdapter[Any] = TypeAdapter(self.output_type)
        try:
            if isinstance(answer, str):
                return adapter.validate_json(answer.strip().strip("`").removeprefix("json"))
            return adapter.validate_python(answer)
        except ValidationError as error:
            raise TaskError("The agent's answer does not fit its output schema.") from error


def _app_of(given: object) -> App:
    if isinstance(given, Runner):
        return given.app.model_copy(update={"plugins": list(given.plugin_manager.plugins)})
    if isinstance(given, App):
        return given
    if isinstance(given, BaseNode):
        return App.model_construct(name=given.name, root_agent=given)  # an app's name has stricter rules
    raise SetupError(f"An ADK {type(given).__name__} cannot be served. Give an agent, a Workflow, an App or a Runner.")


def _initial_state(deps: Any) -> Mapping[str, Any]:
    if deps is not None and not isinstance(deps, Mapping):
        raise SetupError(f"deps= is an ADK session's initial state, so it takes a dict, not a {type(deps).__name__}.")
    return deps or {}


def _run_config(config: Any) -> RunConfig:
    config = RunConfig() if config is None else config
    if not isinstance(config, RunConfig):
        raise SetupError(f"config= takes an ADK RunConfig, not a {type(config).__name__}.")
    if config.support_cfc or config.streaming_mode == StreamingMode.BIDI:
        raise SetupError("support_cfc and StreamingMode.BIDI need a live connection, which cannot be recorded.")
    defaults: dict[str, Any] = {"tool_thread_pool_config": config.tool_thread_pool_config or _THREADS}
    if "streaming_mode" not in config.model_fields_set and config.service_tier != "deferred":
        defaults["streaming_mode"] = StreamingMode.SSE
    return config.model_copy(update=defaults)


def _part(part: str | Attachment) -> types.Part:
    if isinstance(part, str):
        return types.Part(text=part)
    return types.Part.from_bytes(data=part.data, mime_type=part.media_type)


def _answer(root: BaseNode, events: list[Event]) -> Any:
    """ADK gives a stream of events and no result. It is the root's output if it has one, or else the last word."""
    for event in reversed(events):
        if any("/" not in path for path in event.node_info.output_for or ()):
            return text_of(event) if event.output is None else event.output
    if branches := survey.last_in_parallel(root):
        answers = (_last_word([it for it in events if it.author in names]) for names in branches)
        return "\n\n".join(str(it) for it in answers if it)
    return _last_word(events)


def _last_word(events: list[Event]) -> Any:
    for event in reversed(events):
        if text := text_of(event):
            return text
        if event.error_code and (event.finish_reason or event.usage_metadata or event.model_version):
            raise TaskError(f"The model gave no answer ({event.error_code}).")
        if event.actions.skip_summarization and not event.actions.escalate:  # a tool's result is the answer
            for result in event.get_function_responses():
                response = result.response or {}
                return response["result"] if response.keys() == {"result"} else response
    return ""
