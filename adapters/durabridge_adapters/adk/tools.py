"""Tool calls, with ADK's confirmations and long-running tools, and the code that an executor runs."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final

import anyio.to_thread
from google.adk.agents import Context, InvocationContext
from google.adk.code_executors import BaseCodeExecutor, BuiltInCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionInput, CodeExecutionResult
from google.adk.models.llm_request import LlmRequest
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_confirmation import ToolConfirmation
from google.genai import types
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from durabridge import TaskError
from durabridge_adapters.adk.effects import EffectRecorder, Returned
from durabridge_adapters.adk.nodes import confirmed, durable_node
from durabridge_adapters.adk.survey import EXECUTE_CODE
from durabridge_adapters.agents import ToolAnswer, Turn
from durabridge_adapters.agents.wrapping import stand_in

NO_CREDENTIALS: Final = (
    "A tool of this agent asked for the user's credentials, which cannot be given in a conversation. "
    "Its operator can supply them with deps= or with a Runner's credential service."
)
_LOST_MCP_CALLS: Final = ("MCP tool execution failed:", "Unexpected error during MCP tool execution:")


def make_tools_durable(turn: Turn, request: LlmRequest) -> None:
    for name, tool in request.tools_dict.items():
        if not isinstance(getattr(tool.run_async, "__self__", None), _DurableTool):
            members = {"run_async": _DurableTool(turn, tool).run, "check_require_confirmation": _never}
            request.tools_dict[name] = stand_in(tool, is_long_running=False, **members)


class _DurableTool:
    def __init__(self, turn: Turn, tool: BaseTool) -> None:
        self._turn = turn
        self._tool = tool

    async def run(self, *, args: dict[str, Any], tool_context: Context) -> Any:
        tool, context = self._tool, tool_context
        call_id = context.function_call_id or ""
        from_model = _arguments_from_model(context, args)
        if await tool.check_require_confirmation(args, context):
            context.tool_confirmation = ToolConfirmation(confirmed=True)
        try:
            result = await self._record(args, from_model, context, needs_approval=bool(context.tool_confirmation))
            while request := context.actions.requested_tool_confirmations.pop(call_id, None):
                context.actions.skip_summarization = None
                context.tool_confirmation = await confirmed(self._turn, tool.name, from_model, call_id, request)
                result = await self._record(args, from_model, context)
        except ToolAnswer as answer:
            return {"error" if answer.is_error else "result": answer.text}
        if tool.is_long_running and not (isinstance(result, dict) and "error" in result):
            context.actions.skip_summarization = None
            return await self._ask_for_result(args, result, call_id)
        return result

    async def _record(
        self, args: dict[str, Any], from_model: Mapping[str, Any], context: Context, needs_approval: bool = False
    ) -> Any:
        turn, tool = self._turn, self._tool
        if isinstance(tool, AgentTool):
            tool = stand_in(tool, agent=durable_node(turn, tool.agent))
        recorder = EffectRecorder(context, lambda node: durable_node(turn, node, within_tool=tool.name))
        is_action = bool(context.tool_confirmation) or turn.is_action(tool.name)

        async def call() -> Returned | None:
            with recorder:
                result = await tool.run_async(args=args, tool_context=context)
            if context.actions.requested_auth_configs:
                return None
            if is_action and isinstance(result, dict) and str(result.get("error")).startswith(_LOST_MCP_CALLS):
                raise ConnectionError(result["error"])  # ADK has caught it, and nobody knows if the call took effect
            return Returned(_as_model_sees(result), recorder.effects())

        call_id = context.function_call_id or ""
        returned = await turn.tool(
            tool.name, from_model, call, returns=Returned | None, call_id=call_id, needs_approval=needs_approval
        )
        if returned is None:
            raise TaskError(NO_CREDENTIALS)
        return await recorder.result(returned)

    async def _ask_for_result(self, args: dict[str, Any], so_far: Any, call_id: str) -> Any:
        """Asks the client for the result of a long-running tool, which is how ADK defines those."""
        name = self._tool.name
        schema: Any = str
        if name == "adk_request_input":
            prompt, schema = str(args["message"]), args.get("response_schema") or str
        elif name == "get_user_choice":
            prompt, schema = "Choose one.", {"type": "string", "enum": args["options"]}
        else:
            report = f" So far it has reported {json.dumps(so_far, ensure_ascii=False, default=str)}" if so_far else ""
            prompt = f"What is the result of {name}?{report}"
        return await self._turn.ask(prompt, schema, about=call_id)


def durable_executor(turn: Turn, executor: BaseCodeExecutor | None) -> BaseCodeExecutor | None:
    if executor is None or isinstance(executor, BuiltInCodeExecutor):  # that one's code runs within the model call
        return executor

    def execute(invocation_context: InvocationContext, code: CodeExecutionInput) -> CodeExecutionResult:
        async def call() -> CodeExecutionResult:
            return await anyio.to_thread.run_sync(executor.execute_code, invocation_context, code)

        try:
            return turn.wait_for(turn.tool(EXECUTE_CODE, {"code": code.code}, call, returns=CodeExecutionResult))
        except ToolAnswer as answer:
            return CodeExecutionResult(stderr=answer.text) if answer.is_error else CodeExecutionResult(answer.text)

    return stand_in(executor, execute_code=execute)


async def _never(args: dict[str, Any], tool_context: Context) -> bool:
    return False


def _arguments_from_model(context: Context, otherwise: dict[str, Any]) -> Mapping[str, Any]:
    """The arguments as the model gave them. What a callback has added may be a secret, or differ in a replay."""
    calls = (call for event in reversed(context.session.events) for call in event.get_function_calls())
    return next((call.args or {} for call in calls if call.id == context.function_call_id), otherwise)


def _as_model_sees(result: Any) -> Any:
    """The result as JSON, apart from media parts, which ADK sends separately."""
    if isinstance(result, dict):
        return {str(getattr(key, "value", key)): _as_model_sees(item) for key, item in result.items()}
    if isinstance(result, list | tuple):
        return [_as_model_sees(item) for item in result]
    if isinstance(result, types.Part):
        return result
    if isinstance(result, BaseModel):
        with suppress(ValueError):
            return result.model_dump(mode="json")
    return to_jsonable_python(result, bytes_mode="base64", serialize_unknown=True)
