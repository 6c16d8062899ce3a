"""Records a run's model calls, and streams their text."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic import JsonValue, TypeAdapter
from pydantic_ai import ModelMessage, ModelResponse, ModelSettings, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ModelFallback
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel

from durabridge_adapters.agents import ModelCall, Usage
from durabridge_adapters.agents.turn import this_turn
from durabridge_adapters.pydantic_ai import guards
from durabridge_adapters.pydantic_ai.running import reported

_RESPONSE = TypeAdapter(ModelResponse)


@dataclass
class ModelCalls(AbstractCapability[Any]):
    """One for each run. Its fields describe the request that is about to be made."""

    is_heard: bool
    run_step: int = 0
    has_fallback: bool = False

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")  # so that what the user's wrappers make of a call is recorded

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self.run_step = ctx.run_step
        self.is_heard = self.is_heard and not guards.may_change_the_answer(ctx)
        last_resorts = [it.models[-1] for it in guards.capabilities_of(ctx) if isinstance(it, ModelFallback)]
        self.has_fallback = any(
            it is not request_context.model and it != request_context.model_id for it in last_resorts
        )
        return request_context

    def get_wrapper_model(self, model: Model) -> Model:
        return _RecordedModel(model, replace(self))


class _RecordedModel(WrapperModel):
    def __init__(self, wrapped: Model, calls: ModelCalls) -> None:
        super().__init__(wrapped)
        self._calls = calls

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        request = messages, model_settings, model_request_parameters
        if self._calls.is_heard and guards.can_stream(self.wrapped):
            return await self._record(partial(self._stream, request, None))
        return await self._record(lambda _: self.wrapped.request(*request))

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        """The run's own listeners get the events of the recorded response, as they will in a replay."""
        request = messages, model_settings, model_request_parameters
        response = await self._record(partial(self._stream, request, run_context))
        _, prepared = self.wrapped.prepare_request(model_settings, model_request_parameters)
        yield CompletedStreamedResponse(response, model_request_parameters=prepared, replay_events=True)

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        return await self._record(lambda _: self.wrapped.compact_messages(request_context, instructions=instructions))

    async def _record(self, send: Callable[[ModelCall], Awaitable[ModelResponse]]) -> ModelResponse:
        async def work(call: ModelCall) -> Any:
            response = await send(call)
            used, name = response.usage, response.model_name or self.model_name
            cached = used.cache_read_tokens, used.cache_write_tokens
            call.count(Usage(name, used.input_tokens, used.output_tokens, *cached, provider=response.provider_name))
            return _RESPONSE.dump_python(response, mode="json")

        # A run makes one call at a time, and each sub-agent's are kept apart. So its place in the run tells a call
        # from the others, even if a hook puts the time into its messages.
        calls = self._calls
        record = partial(
            this_turn().model,
            about=calls.run_step,
            returns=JsonValue,
            is_heard=calls.is_heard,
            has_fallback=calls.has_fallback,
        )
        return _RESPONSE.validate_python(await reported(record, work))

    async def _stream(
        self, request: tuple[Any, Any, Any], ctx: RunContext[Any] | None, call: ModelCall
    ) -> ModelResponse:
        async with self.wrapped.request_stream(*request, ctx) as stream:
            is_json = stream.model_request_parameters.output_mode in ("native", "prompted")
            async for event in stream:
                match event:
                    case PartStartEvent(part=TextPart(content=text)) if not is_json:
                        await call.write(text)
                    case PartDeltaEvent(delta=TextPartDelta(content_delta=text)) if not is_json:
                        await call.write(text)
        return stream.get()
