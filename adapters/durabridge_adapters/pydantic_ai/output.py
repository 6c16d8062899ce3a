"""An agent's output: its type as a task's result, and the recording of the user's code that makes it."""

import inspect
from collections.abc import Iterator, Sequence
from functools import partial
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from pydantic_ai import DeferredToolRequests, NativeOutput, PromptedOutput, RunContext, TextOutput, ToolOutput
from pydantic_ai.capabilities import AbstractCapability, OutputContext, WrapOutputProcessHandler

from durabridge_adapters.agents.turn import this_turn
from durabridge_adapters.pydantic_ai import guards
from durabridge_adapters.pydantic_ai.running import reported


class RecordedOutput(AbstractCapability[Any]):
    """Output functions and validators do I/O as tools do."""

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: WrapOutputProcessHandler
    ) -> Any:
        if not (output_context.has_function or guards.has_validators(ctx)):
            return await handler(output)
        record = partial(this_turn().step, "output", about=(ctx.run_step, ctx.tool_call_id), returns=object)
        return await reported(record, partial(handler, output))


def result_type(spec: Any) -> Any:
    """Without `DeferredToolRequests`, since those become questions and the run goes on."""
    kinds = [_returned(it) for it in _members(spec) if it is not DeferredToolRequests]
    kinds = [it for it in _members(kinds) if it is not DeferredToolRequests]
    return Any if Any in kinds else Union[tuple(kinds)]  # noqa: UP007


def may_be_plain_text(spec: Any) -> bool:
    return str in _members(spec)


def _members(spec: Any) -> Iterator[Any]:
    if isinstance(spec, Sequence) or get_origin(spec) in (Union, UnionType):
        for member in get_args(spec) or spec:
            yield from _members(member)
    else:
        yield spec


def _returned(member: Any) -> Any:
    match member:
        case NativeOutput() | PromptedOutput():
            return result_type(member.outputs)
        case ToolOutput():
            return result_type(member.output)
        case TextOutput():
            return _returned(member.output_function)
    if inspect.isroutine(member):
        try:
            return get_type_hints(member, include_extras=True).get("return", Any)
        except NameError:
            return Any
    # What `Choices` makes stands for other values, which may be what its functions return.
    is_choices = getattr(member, "__module__", "") == "pydantic_ai.output" and not issubclass(member, dict)
    return Any if is_choices or isinstance(member, partial) else member
