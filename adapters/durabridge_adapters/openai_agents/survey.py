"""What can be known of an agent before it runs: whom it reaches, their tools, and what cannot be made durable."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import NoneType
from typing import Any, Final, TypeVar, get_args, get_origin, get_type_hints

from agents import (
    Agent,
    AgentOutputSchema,
    AgentOutputSchemaBase,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    HostedMCPTool,
    LocalShellTool,
    RunContextWrapper,
    ShellTool,
    Tool,
)
from agents.sandbox import SandboxAgent
from agents.tool_context import ToolContext

from durabridge_adapters.agents import Tools
from durabridge_adapters.openai_agents.unpublished import agent_behind

_RUN_HERE: Final = FunctionTool | CustomTool | ApplyPatchTool | LocalShellTool


def reachable(top: Agent[Any], *, through_tools: bool = True) -> list[Agent[Any]]:
    agents = [top]
    for agent in agents:
        for found in map(agent_behind, [*agent.handoffs, *(agent.tools if through_tools else ())]):
            if found is not None and not any(found is it for it in agents):
                agents.append(found)
    return agents


def why_not_durable(agent: Agent[Any]) -> str | None:
    if isinstance(agent, SandboxAgent):
        return f"The agent {agent.name!r} works in a sandbox, whose files and processes a restart would lose."
    if any(isinstance(tool, ComputerTool) for tool in agent.tools):
        return f"The agent {agent.name!r} has a ComputerTool, and a restart would lose what is on its screen."
    return None


def tools_of(top: Agent[Any]) -> Tools:
    """The tools of every reachable agent, except those that the provider runs, which we cannot guard."""
    agents = reachable(top)
    tools = [tool for agent in agents for tool in agent.tools]
    names = {it.name for it in tools if isinstance(it, _RUN_HERE) or (isinstance(it, ShellTool) and it.executor)}
    return Tools(names, complete=not any(map(_may_find_more, agents)) and not any(map(_may_lead_to_more, tools)))


def output_type_of(top: Agent[Any]) -> Any:
    """The union of the output types, since any agent that it hands over to may give the answer."""
    union, *others = map(_output_type, reachable(top, through_tools=False))
    for other in others:
        union = union if other == union else union | other
    return union


def context_needed_by(top: Agent[Any]) -> str | None:
    """The name of the context's class, if an agent's or a tool's annotation says that it cannot do without."""
    for agent in reachable(top):
        for generic in _generics_in(agent):
            for wanted in get_args(generic)[:1]:
                is_optional = wanted in (Any, object, None, NoneType) or NoneType in get_args(wanted)
                if not is_optional and not isinstance(wanted, TypeVar):
                    return str(getattr(wanted, "__name__", wanted))
    return None


def _generics_in(agent: Agent[Any]) -> Iterator[Any]:
    yield getattr(agent, "__orig_class__", None)
    for tool in agent.tools:
        with suppress(AttributeError, NameError, TypeError):  # it wraps no function, or one with odd annotations
            hints = get_type_hints(inspect.unwrap(tool.__wrapped__))  # type: ignore[union-attr]
            yield from (it for it in hints.values() if get_origin(it) in (RunContextWrapper, ToolContext))


def _output_type(agent: Agent[Any]) -> Any:
    if isinstance(agent.output_type, AgentOutputSchema):
        return agent.output_type.output_type or str
    return Any if isinstance(agent.output_type, AgentOutputSchemaBase) else agent.output_type or str


def _may_find_more(agent: Agent[Any]) -> bool:
    makes_its_own = type(agent).get_all_tools is not Agent.get_all_tools
    return makes_its_own or bool(agent.mcp_servers) or None in map(agent_behind, agent.handoffs)


def _may_lead_to_more(tool: Tool) -> bool:
    if isinstance(tool, HostedMCPTool):
        return tool.tool_config.get("require_approval") != "never"
    code = getattr(inspect.unwrap(getattr(tool, "__wrapped__", len)), "__code__", None)
    return code is not None and "Runner" in (*code.co_names, *code.co_freevars)
