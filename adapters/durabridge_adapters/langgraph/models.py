"""The twin of a chat model. Its `invoke`, `batch` and `stream` all come to `generate`, which is recorded."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM
from pydantic import BaseModel

from durabridge_adapters.agents import ModelCall, Usage
from durabridge_adapters.langgraph.fallbacks import has_fallback
from durabridge_adapters.langgraph.running import Blocking, Frame, frame_of_twin, in_thread, within
from durabridge_adapters.langgraph.values import as_json, content_of

A_MODEL = "a model"


class DurableModel(Blocking):
    __slots__ = ()

    def generate(self: Any, messages: Any, stop: Any = None, callbacks: Any = None, **options: Any) -> Any:
        frame = frame_of_twin(self, is_sync=True)
        if frame is None:
            return super().generate(messages, stop, callbacks, **options)  # type: ignore[misc]
        generate = partial(in_thread, super(DurableModel, _counting(self)).generate, messages, stop)  # type: ignore[misc]
        return frame.wait_for(_record(frame, self, generate, partial(_SyncTokens, frame), messages, callbacks, options))

    async def agenerate(self: Any, messages: Any, stop: Any = None, callbacks: Any = None, **options: Any) -> Any:
        frame = frame_of_twin(self, is_sync=False)
        if frame is None:
            return await super().agenerate(messages, stop, callbacks, **options)  # type: ignore[misc]
        generate = partial(super(DurableModel, _counting(self)).agenerate, messages, stop)  # type: ignore[misc]
        return await _record(frame, self, generate, _Tokens, messages, callbacks, options)

    # The node gets the whole answer as one chunk, as it would in a replay. The client still gets each token.

    def stream(self: Any, *args: Any, **kwargs: Any) -> Iterator[AIMessageChunk]:
        yield _as_chunk(self.invoke(*args, **kwargs))

    async def astream(self: Any, *args: Any, **kwargs: Any) -> AsyncIterator[AIMessageChunk]:
        yield _as_chunk(await self.ainvoke(*args, **kwargs))


async def _record(
    frame: Frame,
    model: Any,
    generate: Callable[..., Awaitable[LLMResult]],
    listener: Callable[[ModelCall], BaseCallbackHandler],
    messages: Any,
    callbacks: Any,
    options: dict[str, Any],
) -> LLMResult:
    name = options.get("model") or getattr(model, "model_name", None) or getattr(model, "model", None) or ""
    is_heard = frame.hears_models and _is_plain_answer(model, options) and len(messages) == 1
    # With `stream_usage=False`, a stream would report no tokens.
    should_stream = is_heard and getattr(model, "stream_usage", True) is not False

    async def call(progress: ModelCall) -> LLMResult:
        listeners = [listener(progress)] if should_stream else []
        all_callbacks = merge_configs({"callbacks": callbacks}, {"callbacks": listeners}).get("callbacks")
        with within(frame, twin_at_work=A_MODEL):
            result = await generate(all_callbacks, **options)
        for usage in usages_in(result, str(name)):
            progress.count(usage)
        answers = [getattr(it, "message", None) for choices in result.generations for it in choices]
        if answers[0] and not progress.has_spoken:
            await progress.write(answers[0].text)
        for answer in answers:
            _forget_class_of_parsed(answer)
        return LLMResult(generations=result.generations, llm_output=as_json(result.llm_output))

    about = content_of([name, messages, options.get("tools"), options.get("response_format")])
    record = partial(
        frame.turn.model, call, about=about, returns=object, is_heard=is_heard, has_fallback=has_fallback(frame, model)
    )
    return deepcopy(await frame.once(about, record))


def usages_in(result: LLMResult, model: str) -> Iterator[Usage]:
    for choices in result.generations:
        message = getattr(choices[0], "message", None) if choices else None  # each choice has the total
        used = getattr(message, "usage_metadata", None)
        if message and used and used.get("total_cost") != 0:  # which marks an answer from LangChain's cache
            details, about = used.get("input_token_details", {}), message.response_metadata
            yield Usage(
                about.get("model_name") or model,
                used["input_tokens"],
                used["output_tokens"],
                details.get("cache_read") or 0,
                details.get("cache_creation") or 0,
                about.get("model_provider"),
            )


def _is_plain_answer(model: Any, options: dict[str, Any]) -> bool:
    is_structured = any(options.get(it) for it in ("response_format", "ls_structured_output_format"))
    is_internal = "lc_source" in (options.get("metadata") or {})  # a middleware's own call
    return not (is_structured or is_internal or TAG_NOSTREAM in [*(options.get("tags") or ()), *(model.tags or ())])


def _counting(model: Any) -> Any:
    """Turns on `stream_usage`, which the OpenAI client leaves off by default for other providers."""
    return model.model_copy(update={"stream_usage": True}) if getattr(model, "stream_usage", True) is None else model


def _forget_class_of_parsed(message: Any) -> None:
    """Replaces a parsed output with a dict, since its class is often local to a node and cannot be recorded.

    The output parser makes an instance from the dict again.
    """
    parsed = getattr(message, "additional_kwargs", {}).get("parsed")
    if isinstance(parsed, BaseModel):
        try:
            message.additional_kwargs["parsed"] = json.loads(message.text)
        except ValueError:
            message.additional_kwargs["parsed"] = parsed.model_dump(by_alias=True)


def _as_chunk(message: AIMessage) -> AIMessageChunk:
    fields = {name: it for name, it in vars(message).items() if name != "type"}
    return AIMessageChunk(**fields, chunk_position="last")


class _AsksForStream:
    """A model streams if one of its callbacks has these methods."""

    raise_error = True

    def tap_output_iter(self, run_id: Any, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


class _Tokens(_AsksForStream, AsyncCallbackHandler):
    run_inline = True

    def __init__(self, call: ModelCall) -> None:
        self._call = call

    async def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        await self._call.write(chunk.text if chunk else token)


class _SyncTokens(_AsksForStream, BaseCallbackHandler):
    def __init__(self, frame: Frame, call: ModelCall) -> None:
        self._turn = frame.turn
        self._call = call

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        self._turn.wait_for(self._call.write(chunk.text if chunk else token))
