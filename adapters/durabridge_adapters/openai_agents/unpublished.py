"""Most of what the adapter needs of the SDK beyond its documented API. It is why the extra allows one minor version.

The rest is the default runner in `runner.py`, and what `DurableModel` passes on between the SDK and a model.
"""

import re
from typing import Any, Final

from agents import Agent, FunctionTool, Handoff, ModelBehaviorError, RunResult, UserError
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

_BAD_ARGUMENTS: Final = re.compile(r"Invalid JSON input for tool |Failed to call tool .*: missing required parameters")


def agent_behind(thing: object) -> Agent[Any] | None:
    """The agent behind a handoff, or behind a tool that `as_tool` made. None if only running it would tell."""
    agent: object = thing
    if isinstance(thing, Handoff):
        agent = thing._agent_ref and thing._agent_ref()
    elif isinstance(thing, FunctionTool):
        agent = thing._agent_instance
    return agent if isinstance(agent, Agent) else None


def name_on_server(tool: FunctionTool) -> str:
    """An MCP tool's name, without the prefix that `include_server_in_tool_names` gives it."""
    return tool._mcp_tool_binding[1] if tool._mcp_tool_binding else tool.name


def server_of(tool: FunctionTool) -> object | None:
    return tool._mcp_server_ref and tool._mcp_server_ref()


async def needs_approval(tool: FunctionTool, context: ToolContext[Any]) -> bool:
    """By the SDK's own rule, which also asks when the tool would get other arguments than its policy has seen."""
    verdict = await evaluate_function_tool_approval(tool, context, context.tool_arguments, context.tool_call_id)
    return verdict.outcome != "invoke"


def has_refused_arguments(error: Exception) -> bool:
    """The tool did not run. Only the text tells these errors from those that a tool raises."""
    return isinstance(error, ModelBehaviorError | UserError) and bool(_BAD_ARGUMENTS.match(error.message))


def set_last_agent(result: RunResult, agent: Agent[Any]) -> None:
    result._last_agent = agent
