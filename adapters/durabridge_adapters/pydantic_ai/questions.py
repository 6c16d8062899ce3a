"""Puts a run's deferred tool calls to the client, as approvals and questions, and lets the run go on."""

import asyncio
import json
from typing import Any

from pydantic_ai import (
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, OutputContext, ValidatedToolArgs
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models import ModelRequestContext

from durabridge import Declined, TaskError
from durabridge_adapters.agents import ToolAnswer
from durabridge_adapters.agents.turn import this_turn
from durabridge_adapters.pydantic_ai.tools import call_id


class Questions(AbstractCapability[Any]):
    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # the user's own handlers come first

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        offered = request_context.model_request_parameters
        for name in (*(it.name for it in offered.output_tools), *(it.kind for it in offered.native_tools)):
            _check_is_no_action(name)
        return request_context

    async def before_output_process(self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any) -> Any:
        _check_is_no_action(output_context.function_name or "")
        return output

    async def after_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: ValidatedToolArgs
    ) -> ValidatedToolArgs:
        """A tool with approvers needs approval in the framework's own way, so that it is not asked for twice."""
        if call.tool_name in this_turn().rules.approvers and tool_def.kind == "function" and not ctx.tool_call_approved:
            raise ApprovalRequired()
        return args

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        results = DeferredToolResults()

        async def approve(call: ToolCallPart) -> None:
            try:
                await this_turn().approve(call.tool_name, call.args_as_dict(), call_id=call_id(ctx, call))
                results.approvals[call.tool_call_id] = True
            except ToolAnswer as denial:
                results.approvals[call.tool_call_id] = ToolDenied(denial.text)

        async def ask(call: ToolCallPart) -> None:
            prompt = _prompt(call, requests.kind(call.tool_call_id))
            tool = ctx.tools.get(call.tool_name)
            schema = (tool and tool.return_schema) or str
            try:
                answer = await this_turn().ask(prompt, schema, about=call_id(ctx, call), label=call.tool_name)
            except Declined:
                answer = ToolFailed("The user declined to answer.")
            results.calls[call.tool_call_id] = answer

        async with asyncio.TaskGroup() as all_at_once:
            for waiting in (*map(approve, requests.approvals), *map(ask, requests.calls)):
                all_at_once.create_task(waiting)
        return results


def _check_is_no_action(name: str) -> None:
    """Refuses an output or a provider's tool that the options name as an action, since it would run unguarded."""
    if this_turn().is_action(name):
        raise TaskError(f"Only a tool that the agent runs can be an action. {name!r} is an output, or the provider's.")


def _prompt(call: ToolCallPart, kind: str) -> str:
    """A call's metadata is for the user's own code, and is not shown."""
    arguments = call.args_as_dict()
    match list(arguments.items()):
        case [(name, str(question))] if kind == "question" or name == "question":
            return question
    return f"What is the result of {call.tool_name} with {json.dumps(arguments, ensure_ascii=False)}?"
