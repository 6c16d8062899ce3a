"""A function tool whose calls are steps or actions. Tools of MCP servers, and agents as tools, are function tools too.

The SDK's order is kept: the approval, the input guardrails, the hooks, the call. To come first, the approval is asked
in a guardrail of ours.
"""

import copy
import json
from functools import partial
from typing import Any

from agents import (
    FunctionTool,
    RunConfig,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
)
from agents.tool import (
    invoke_function_tool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from durabridge import ActionFailed
from durabridge_adapters.agents import ToolAnswer, Turn
from durabridge_adapters.agents.failures import public_error
from durabridge_adapters.openai_agents import unpublished
from durabridge_adapters.openai_agents.callbacks import keepable, original_of, recorded, recorded_guardrails, twin_of
from durabridge_adapters.openai_agents.servers import Unreachable, reach


class DurableTool:
    """`config` is the user's own, which a sub-agent inherits."""

    def __init__(self, turn: Turn, config: RunConfig, tool: FunctionTool) -> None:
        self._turn = turn
        self._config = config
        self._tool = tool
        self._approved: set[str] = set()
        on_server = unpublished.name_on_server(tool)
        self._name = on_server if turn.is_action(on_server) else tool.name

    def twin(self) -> FunctionTool:
        turn, tool, execution = self._turn, self._tool, self._config.tool_execution
        before = recorded_guardrails(turn, "input", tool.tool_input_guardrails)
        after = recorded_guardrails(turn, "output", tool.tool_output_guardrails)
        if tool.needs_approval is not False or self._name in turn.rules.approvers:
            early = before if execution and execution.pre_approval_tool_input_guardrails else []
            before = [*early, ToolInputGuardrail(self._ask, name="approval"), *before]
        if tool.output_json_schema is not None:
            after.append(ToolOutputGuardrail(_let_text_past_the_schema))
        twin = twin_of(
            tool,
            on_invoke_tool=self._invoke,
            needs_approval=False,
            timeout_seconds=None,
            tool_input_guardrails=before,
            tool_output_guardrails=after,
        )
        return set_function_tool_failure_error_function(twin, None)

    async def _ask(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        context = data.context
        self._approved.discard(context.tool_call_id)  # some providers use an id again
        if self._name in self._turn.rules.approvers or await self._needs_approval(context):
            try:
                await self._turn.approve(self._name, arguments_in(context.tool_arguments), call_id=context.tool_call_id)
            except ToolAnswer as denial:
                return ToolGuardrailFunctionOutput.reject_content(denial.text)
            self._approved.add(context.tool_call_id)
        return ToolGuardrailFunctionOutput.allow()

    async def _needs_approval(self, context: ToolContext[Any]) -> bool:
        decide = partial(unpublished.needs_approval, self._tool)
        if callable(self._tool.needs_approval):
            return bool(await recorded(self._turn, "needs approval", decide)(context))
        return await decide(context)

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        context.agent, context.run_config = original_of(context.agent), self._config
        is_action = context.tool_call_id in self._approved or self._turn.is_action(self._name)
        await reach(unpublished.server_of(self._tool), context.tool_call_id)
        try:
            return await self._turn.tool(
                self._name,
                arguments_in(arguments),
                partial(self._run, context, arguments, is_action),
                returns=Any,
                call_id=context.tool_call_id,
                deps=context.context,
            )
        except ToolAnswer as answer:
            return answer.text

    async def _run(self, context: ToolContext[Any], arguments: str, is_action: bool) -> Any:
        tool = set_function_tool_failure_error_function(copy.copy(self._tool), partial(self._tell_model, is_action))
        if is_action:
            tool.timeout_behavior = "raise_exception"  # it may have taken effect
        return keepable(await invoke_function_tool(function_tool=tool, context=context, arguments=arguments))

    async def _tell_model(self, is_action: bool, context: Any, error: Exception) -> str:
        """The tool's own handling of an error, unless that would hide an action in doubt or the end of the turn."""
        has_not_run = unpublished.has_refused_arguments(error) or isinstance(error.__cause__, Unreachable)
        if not has_not_run and (is_action or public_error(error)):
            raise error
        handle = maybe_invoke_function_tool_failure_error_function
        text = await handle(function_tool=self._tool, context=context, error=error)
        if text is None:
            raise ActionFailed(str(error)) if is_action else error
        return text


def arguments_in(text: str) -> dict[str, Any]:
    try:
        arguments = json.loads(text or "{}")
    except ValueError:
        arguments = None
    return arguments if isinstance(arguments, dict) else {"input": text}


def _let_text_past_the_schema(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
    """The text of an error, or an operator's word, does not fit the tool's output schema."""
    if isinstance(data.output, str) and arguments_in(data.output) == {"input": data.output}:
        return ToolGuardrailFunctionOutput.reject_content(data.output)
    return ToolGuardrailFunctionOutput.allow()
