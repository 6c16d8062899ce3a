"""The tools that the provider defines and this process runs or approves: shell, apply-patch, custom and hosted MCP.

Every other kind runs at the provider, within a model call, and is recorded with it.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from agents import (
    ApplyPatchOperation,
    ApplyPatchTool,
    CustomTool,
    HostedMCPTool,
    LocalShellCommandRequest,
    LocalShellTool,
    MCPToolApprovalRequest,
    ShellCommandRequest,
    ShellTool,
    Tool,
)
from agents.tool_context import ToolContext

from durabridge_adapters.agents import ToolAnswer, Turn
from durabridge_adapters.agents.wrapping import awaited
from durabridge_adapters.openai_agents.callbacks import keepable, recorded, twin_of
from durabridge_adapters.openai_agents.models import Speaker
from durabridge_adapters.openai_agents.tools import arguments_in


class BuiltinTool:
    def __init__(self, turn: Turn, speaker: Speaker, tool: Any) -> None:
        self._turn = turn
        self._speaker = speaker
        self._tool = tool

    def twin(self) -> Tool:
        tool, changes = self._tool, dict[str, Any]()
        if isinstance(tool, HostedMCPTool):
            changes = {"on_approval_request": self._approve_hosted}
        elif isinstance(tool, LocalShellTool):
            changes = {"executor": self._local_shell}
        elif isinstance(tool, ShellTool) and tool.executor:
            changes = {"executor": self._shell, **self._approval()}
        elif isinstance(tool, CustomTool):
            changes = {"on_invoke_tool": self._custom, **self._approval()}
        elif isinstance(tool, ApplyPatchTool):
            editor = SimpleNamespace(create_file=self._patch, update_file=self._patch, delete_file=self._patch)
            changes = {"editor": editor, **self._approval()}
        twin: Tool = twin_of(tool, **changes)
        return twin

    def _approval(self) -> dict[str, Any]:
        """A tool with an `on_approval` function decides for itself. For any other, `_run` asks."""
        if self._tool.on_approval is None:
            return {"needs_approval": False}
        decide = recorded(self._turn, "on approval", self._tool.on_approval, about=self._tool.name)
        return {"needs_approval": self._needs_approval, "on_approval": decide}

    async def _needs_approval(self, context: Any, subject: Any, call_id: str) -> bool:
        policy = getattr(self._tool, "needs_approval", False)
        if callable(policy):
            return bool(await recorded(self._turn, "needs approval", policy, about=call_id)(context, subject, call_id))
        return bool(policy)

    async def _shell(self, request: ShellCommandRequest) -> Any:
        action = request.data.action
        call = partial(self._tool.executor, request)
        return await self._run(request.ctx_wrapper, action, request.data.call_id, {"commands": action.commands}, call)

    async def _local_shell(self, request: LocalShellCommandRequest) -> Any:
        arguments = request.data.action.model_dump(exclude_none=True)
        call = partial(self._tool.executor, request)
        return await self._run(request.ctx_wrapper, request.data.action, request.data.call_id, arguments, call)

    async def _custom(self, context: ToolContext[Any], text: str) -> Any:
        call = partial(self._tool.on_invoke_tool, context, text)
        return await self._run(context, text, context.tool_call_id, {"input": text}, call)

    async def _patch(self, operation: ApplyPatchOperation) -> Any:
        fields = {name: getattr(operation, name) for name in ("type", "path", "diff", "move_to")}
        arguments = {name: it for name, it in fields.items() if it is not None}
        call = partial(getattr(self._tool.editor, operation.type), operation)
        return await self._run(operation.ctx_wrapper, operation, operation.call_id or "", arguments, call)

    async def _run(
        self, context: Any, subject: Any, call_id: str, arguments: dict[str, Any], call: Callable[[], Any]
    ) -> Any:
        async def work() -> Any:
            return keepable(await awaited(call()))

        decides_for_itself = getattr(self._tool, "on_approval", None) is not None
        try:
            return await self._turn.tool(
                self._tool.name,
                arguments,
                work,
                returns=Any,
                call_id=call_id,
                needs_approval=not decides_for_itself and await self._needs_approval(context, subject, call_id),
                is_action=decides_for_itself and self._tool.needs_approval is not False,
                deps=context and context.context,
            )
        except ToolAnswer as answer:
            if answer.is_error and isinstance(self._tool, ApplyPatchTool | ShellTool):
                raise  # the SDK marks the call as failed, and leaves out the rest of a patch
            return answer.text

    async def _approve_hosted(self, request: MCPToolApprovalRequest) -> Any:
        name, call_id = request.data.name, request.data.id
        arguments = arguments_in(request.data.arguments)
        own_decision = self._tool.on_approval_request
        if own_decision:
            decision = await recorded(self._turn, "on approval", own_decision, about=call_id)(request)
            if not decision["approve"]:
                return decision
        if not own_decision or name in self._turn.rules.approvers:
            try:
                await self._turn.approve(name, arguments, call_id=call_id)
            except ToolAnswer as denial:
                return {"approve": False, "reason": denial.text}
        self._speaker.approved.append((name, arguments, call_id))
        return {"approve": True}
