"""A model whose calls are steps.

The SDK's loop asks it for whole responses. Within that call it streams from the provider, if anyone is listening.
"""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final

from agents import Model, ModelBehaviorError, ModelProvider, ModelResponse, ModelSettings, Usage
from openai import OpenAIError
from openai.types import responses as events
from openai.types.responses import Response, ResponseUsage

from durabridge import TaskError
from durabridge_adapters import agents as core
from durabridge_adapters.agents import ModelCall, ToolAnswer, Turn

_PARAMETERS: Final = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")
_PASSING_CODES: Final = {"server_error": 500, "rate_limit_exceeded": 429}
_ENDS: Final = ("response.completed", "response.incomplete", "response.failed")


@dataclass
class Speaker:
    """The agent whose model call comes next. One is enough, since a run makes its model calls one after another."""

    name: str = ""
    is_heard: bool = False
    timeout: float | None = None
    approved: list[tuple[str, dict[str, Any], str]] = field(default_factory=list)  # calls of hosted MCP tools


class BrokenStream(Exception):
    """An error that the provider reported in the middle of a stream, with the HTTP status that it stands for."""

    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.status_code = _PASSING_CODES[code]


class DurableProvider(ModelProvider):
    """Wraps a model when its name is resolved. Agents keep the names, from which the SDK takes default settings."""

    def __init__(self, provider: ModelProvider, durable: Callable[[Model], Model]) -> None:
        self._provider = provider
        self._durable = durable

    def get_model(self, model_name: str | None) -> Model:
        try:
            return self._durable(self._provider.get_model(model_name))
        except OpenAIError as error:
            raise TaskError("This agent has no credentials for the model's provider.") from error


class DurableModel(Model):
    def __init__(self, turn: Turn, speaker: Speaker, model: Model) -> None:
        self._turn = turn
        self._speaker = speaker
        self._model = model

    async def get_response(self, *args: Any, **keywords: Any) -> ModelResponse:
        record = await self._recorded(args, keywords)
        response = _response(record)
        usage = Usage(requests=1, **dict(response.usage or {}))
        return ModelResponse(response.output, usage, record["id"], end_turn=record["end_turn"])

    async def stream_response(self, *args: Any, **keywords: Any) -> AsyncIterator[Any]:
        """For a sub-agent that is run as a stream. It gets each text in one piece, in a replay as at first."""
        record = await self._recorded(args, keywords)
        response = _response(record)
        for index, item in enumerate(response.output):
            for part in item.content if item.type == "message" else ():
                if part.type == "output_text":
                    yield events.ResponseTextDeltaEvent.model_construct(
                        type="response.output_text.delta", delta=part.text, item_id=item.id, output_index=index
                    )
            yield events.ResponseOutputItemDoneEvent.model_construct(
                type="response.output_item.done", item=item, output_index=index
            )
        end = events.ResponseCompletedEvent(type="response.completed", response=response, sequence_number=0)
        yield self.with_turn_decision(end, end_turn=record["end_turn"])

    async def _recorded(self, args: Any, keywords: dict[str, Any]) -> dict[str, Any]:
        request = dict(zip(_PARAMETERS, args, strict=False)) | keywords
        speaker = self._speaker
        # The call is not named by its messages, since a filter may put the time in them. Each run numbers its own
        # calls.
        record = partial(self._turn.model, partial(self._call, request), about=speaker.name, returns=dict[str, Any])
        if not speaker.approved:
            return await record()
        # The provider runs a hosted tool within the call that brings its approval, so that call is the action.
        tool, arguments, call_id = speaker.approved[0]
        speaker.approved.clear()
        try:
            return await self._turn.tool(
                tool, arguments, record, returns=dict[str, Any], call_id=call_id, is_action=True
            )
        except ToolAnswer as answer:
            raise TaskError(f"The model's answer after {tool} was lost. {answer.text}") from None

    async def _call(self, request: dict[str, Any], call: ModelCall) -> dict[str, Any]:
        async with asyncio.timeout(self._speaker.timeout):
            response = await self._streamed(request, call) if self._speaker.is_heard else None
            if response is None:
                response = await self._model.get_response(**request)
                self._count(call, response.usage)
        if response.checkpoint_reason:
            raise TaskError("The model paused at a checkpoint of its reasoning, from which it cannot be resumed.")
        return {
            "id": response.response_id,
            "output": [item.model_dump(mode="json", by_alias=True, exclude_unset=True) for item in response.output],
            "usage": _totals(response.usage).model_dump(mode="json"),
            "end_turn": response.end_turn,
        }

    async def _streamed(self, request: dict[str, Any], call: ModelCall) -> ModelResponse | None:
        """None if the model cannot stream."""
        settings = request["model_settings"]
        if settings.include_usage is None:
            request = request | {"model_settings": replace(settings, include_usage=True)}
        items, last, usage = [], None, Usage()
        stream: Any = None
        named = {name: it for name, it in request.items() if name not in _PARAMETERS}
        try:
            stream = self._model.stream_response(*(request[name] for name in _PARAMETERS), **named)
            async for event in await stream if asyncio.iscoroutine(stream) else stream:
                if event.type == "response.output_text.delta":
                    await call.write(event.delta)
                elif event.type == "response.output_item.done":
                    items.append(event.item)
                elif event.type in _ENDS:
                    last, usage = event, _usage_of(event.response)
                    self._count(call, usage)
                elif event.type == "error":
                    last = event
        except NotImplementedError:
            return None
        except (ModelBehaviorError, OpenAIError) as error:
            cause = getattr(getattr(last, "response", None), "error", None) or last or error
            code = getattr(cause, "code", None)
            if code in _PASSING_CODES and not hasattr(error, "status_code"):
                raise BrokenStream(code) from error
            raise
        finally:
            if inspect.isasyncgen(stream):  # or a cancel would leave its connection to the garbage collector
                await stream.aclose()
        if last is None:
            raise ConnectionError("The model's stream ended before its response was complete.")
        if last.type != "response.completed":
            raise ModelBehaviorError(f"The model's stream ended with {last.type}.")
        end_turn = getattr(getattr(last, "_agents_control", None), "end_turn", None)
        return ModelResponse(last.response.output or items, usage, last.response.id, end_turn=end_turn)

    def _count(self, call: ModelCall, usage: Usage) -> None:
        name = str(getattr(self._model, "model", type(self._model).__name__))
        cached = usage.input_tokens_details
        written = getattr(cached, "cache_write_tokens", 0) or 0
        provider = "litellm" if "/" in name else None  # under which prices are listed by "provider/model"
        call.count(core.Usage(name, usage.input_tokens, usage.output_tokens, cached.cached_tokens, written, provider))

    def get_default_model_settings(self) -> ModelSettings | None:
        return self._model.get_default_model_settings()

    def _get_request_settings(self, settings: ModelSettings, **keywords: Any) -> ModelSettings:
        return self._model._get_request_settings(settings, **keywords)

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self._model._cleanup_on_run_end(owner)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


def _response(record: dict[str, Any]) -> Response:
    """Without validation, as the OpenAI client reads it, so that an item of a kind that it does not know survives."""
    return Response.model_construct(id=record["id"], output=record["output"], usage=record["usage"])


def _usage_of(response: Response) -> Usage:
    counts = dict(response.usage or {})
    return Usage(**{name: counts[name] for name in ResponseUsage.model_fields if counts.get(name) is not None})


def _totals(usage: Usage) -> ResponseUsage:
    return ResponseUsage.model_construct(**{name: getattr(usage, name) for name in ResponseUsage.model_fields})
