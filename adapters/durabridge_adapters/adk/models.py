"""Model calls: an agent's, and those that compact a session."""

import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from google.adk.agents import InvocationContext, LlmAgent
from google.adk.apps import App
from google.adk.apps.app import EventsCompactionConfig
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer
from google.adk.events import Event
from google.adk.models import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from pydantic import JsonValue

from durabridge import TaskError
from durabridge_adapters.adk.session import as_json, from_json
from durabridge_adapters.adk.tools import make_tools_durable
from durabridge_adapters.agents import ModelCall, Turn, Usage
from durabridge_adapters.agents.wrapping import stand_in


def durable_model(turn: Turn, model: BaseLlm, invocation: InvocationContext, *, is_heard: bool) -> BaseLlm:
    """A model whose calls are steps.

    Streamed text goes straight to the reply. ADK gets only whole responses, so it sees the same thing in a replay.
    """

    async def generate(llm_request: LlmRequest, stream: bool = False) -> AsyncGenerator[LlmResponse, None]:
        async def call(progress: ModelCall) -> tuple[list[Any], list[str]]:
            responses = await _responses(model, llm_request, stream, progress)
            called = {it.name for response in responses for it in response.get_function_calls()}
            return [as_json(it) for it in responses], [name for name in llm_request.tools_dict if name in called]

        returns = tuple[list[JsonValue], list[str]]
        responses, called = await turn.model(call, about=_about(invocation), returns=returns, is_heard=is_heard)
        # ADK carries on without a toolset that is down, and would tell the model that a finished call was never made.
        if missing := set(called) - llm_request.tools_dict.keys():
            raise TaskError(f"The agent's tool {min(missing)!r} is no longer available.")
        make_tools_durable(turn, llm_request)  # callbacks may have added some
        for response in responses:
            yield from_json(LlmResponse, response)

    return stand_in(model, generate_content_async=generate)


def durable_compaction(turn: Turn, app: App) -> EventsCompactionConfig | None:
    config, root = app.events_compaction_config, app.root_agent
    if config is None or not (config.summarizer or isinstance(root, LlmAgent)):
        return config
    model = root.canonical_model if isinstance(root, LlmAgent) else None
    summarizer = config.summarizer or LlmEventSummarizer(llm=model)  # type: ignore[arg-type]

    async def summarize(*, events: list[Event]) -> Event | None:
        async def call(progress: ModelCall) -> Any:
            summary = await summarizer.maybe_summarize_events(events=events)
            if summary:
                count_usage(progress, summary, getattr(summarizer, "_llm", model))
            return summary and as_json(summary, exclude={"timestamp"})

        recorded = await turn.model(call, about=("summary", len(events)), returns=JsonValue, is_heard=False)
        summary = from_json(Event, recorded) if recorded else None
        if summary and summary.actions.compaction:  # it names its events by their times, which differ in a replay
            summary.actions.compaction.start_timestamp = events[0].timestamp
            summary.actions.compaction.end_timestamp = events[-1].timestamp
        return summary

    return config.model_copy(update={"summarizer": stand_in(summarizer, maybe_summarize_events=summarize)})


def text_of(response: LlmResponse) -> str:
    parts = response.content.parts if response.content else None
    return "".join(part.text for part in parts or () if part.text and not part.thought)


async def _responses(model: BaseLlm, request: LlmRequest, stream: bool, progress: ModelCall) -> list[LlmResponse]:
    whole, has_streamed, counted = [], False, None
    async with aclosing(model.generate_content_async(request, stream=stream)) as responses:
        async for response in responses:
            if response.partial or not has_streamed:
                await progress.write(text_of(response))
            has_streamed |= bool(response.partial and text_of(response))
            counted = response if response.usage_metadata else counted
            if not response.partial:
                whole.append(response)
    if counted:
        count_usage(progress, counted, model)
    for call in (call for response in whole for call in response.get_function_calls()):
        # Gemini may give a call no id, and ADK would make up a new one in each replay. ADK does not send ids with this
        # prefix back to the model.
        call.id = call.id or f"adk-{uuid.uuid4()}"
    return whole


def count_usage(progress: ModelCall, response: LlmResponse, model: BaseLlm | None) -> None:
    used = response.usage_metadata
    if used is None:
        return
    input = (used.prompt_token_count or 0) + (used.tool_use_prompt_token_count or 0)
    output = (used.candidates_token_count or 0) + (used.thoughts_token_count or 0)
    if used.total_token_count:  # some providers count thoughts among the candidates' tokens, and Gemini does not
        output = max(used.total_token_count - input, 0)
    name = response.model_version or (model.model if model else "unknown")
    cache_read, cache_write = used.cached_content_token_count or 0, response.cache_creation_token_count or 0
    progress.count(Usage(name.rpartition("/")[2], input, output, cache_read, cache_write))


def _about(invocation: InvocationContext) -> Any:
    """Identifies a model call by its agent and place. The request itself varies, with instructions and memories."""
    agent = invocation.agent
    assert isinstance(agent, LlmAgent)
    given = invocation.user_content if agent.mode == "single_turn" else None
    texts = [part.text for part in given.parts or ()] if given else []
    return agent.name, invocation.branch, invocation.node_path, texts
