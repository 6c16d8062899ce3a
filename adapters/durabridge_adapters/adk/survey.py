"""What can be told about an agent before it runs: its tools, who gives its answer, and what cannot be durable."""

from collections.abc import Iterable, Iterator
from typing import Any, Final, get_origin

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.planners import BuiltInPlanner
from google.adk.plugins import BasePlugin
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.load_memory_tool import LoadMemoryTool
from google.adk.tools.preload_memory_tool import PreloadMemoryTool
from google.adk.workflow import START, BaseNode, Workflow

from durabridge import SetupError
from durabridge_adapters.agents import Tools

EXECUTE_CODE: Final = "execute_code"
"""The name under which a code executor counts as a tool."""

# By name, since each needs packages of its own to be imported.
_RUN_ELSEWHERE: Final = {
    "RemoteA2aAgent": "Serve the remote agent with --agent, or call it from a tool.",
    "LangGraphAgent": "Serve its graph itself.",
    "ManagedAgent": "Call it from a tool.",
    "AntigravityAgent": "Call it from a tool.",
}


def refuse_what_cannot_be_durable(root: BaseNode, *, has_memory: bool) -> None:
    for part in _parts(root):
        if isinstance(part, AgentTool) and not part.include_plugins:
            raise SetupError(f"The AgentTool {part.name!r} needs include_plugins=True, as a plugin records its calls.")
        if isinstance(part, LoadMemoryTool | PreloadMemoryTool) and not has_memory:
            raise SetupError(f"The tool {part.name!r} needs a memory service. Serve a Runner that has one.")
        if reason := why_not_durable(part):
            raise SetupError(reason)


def why_not_durable(agent: object) -> str | None:
    for kind in type(agent).__mro__:
        if kind.__module__.startswith("google.adk.") and kind.__name__ in _RUN_ELSEWHERE:
            problem = f"A {kind.__name__} runs outside ADK's own loop, where its calls cannot be recorded."
            return f"{problem} {_RUN_ELSEWHERE[kind.__name__]}"
    return None


def tools(root: BaseNode) -> Tools:
    """A workflow's nodes count as tools, so that they can be actions too."""
    names, is_complete = set(), True
    for part in _parts(root):
        if isinstance(part, LlmAgent):
            if part.code_executor and not isinstance(part.code_executor, BuiltInCodeExecutor):
                names.add(EXECUTE_CODE)
        elif isinstance(part, BaseToolset):
            is_complete = False
        elif isinstance(part, AgentTool) and getattr(part.agent, "mode", None) == "task":
            pass  # ADK hands the task over without running this tool, so nothing could guard it
        elif isinstance(part, BaseTool) or is_custom_leaf(part):
            names.add(part.name)
        elif not isinstance(part, BaseNode):
            names.add(getattr(part, "__name__", type(part).__name__))
        elif not isinstance(part, BaseAgent | Workflow):
            names.add(part.name)
            is_complete &= not part.rerun_on_resume  # it may run nodes that only its code knows
    return Tools(names, is_complete)


def is_custom_leaf(agent: object) -> bool:
    """An agent that is the user's own code, and has no sub-agents to do its work."""
    is_built_in = isinstance(agent, LlmAgent | SequentialAgent | ParallelAgent | LoopAgent)
    return isinstance(agent, BaseAgent) and not is_built_in and not agent.sub_agents


def output_type(root: BaseNode) -> Any:
    kinds = {_declared_type(it) for it in _answerers(root)}
    if isinstance(root, Workflow) and root.output_schema:
        return _declared_type(root)
    return kinds.pop() if len(kinds) == 1 else Any


def speakers(root: BaseNode, plugins: Iterable[BasePlugin]) -> set[str]:
    """The agents whose text can be streamed into the reply, because no callback could still change or withhold it."""
    for plugin in plugins:
        for hook in ("after_model_callback", "on_event_callback", "after_agent_callback"):
            if getattr(type(plugin), hook) is not getattr(BasePlugin, hook):
                return set()
    answerers = _answerers(root)
    return {it.name for it in answerers if isinstance(it, LlmAgent) and _speaks_freely(it)}


def last_in_parallel(root: BaseNode) -> list[set[str]]:
    """If a `ParallelAgent` has the last word, the names of the agents in each of its branches."""
    while isinstance(root, SequentialAgent) and root.sub_agents:
        root = root.sub_agents[-1]
    branches = root.sub_agents if isinstance(root, ParallelAgent) else []
    return [{it.name for it in _parts(branch) if isinstance(it, BaseAgent)} for branch in branches]


def _speaks_freely(agent: LlmAgent) -> bool:
    above: BaseAgent | None = agent
    while above and not above.after_agent_callback:
        above = above.parent_agent
    plans_in_its_text = agent.planner and not isinstance(agent.planner, BuiltInPlanner)
    return not (above or agent.after_model_callback or agent.output_schema or plans_in_its_text)


def _answerers(node: BaseNode) -> Iterator[BaseNode]:
    """The agents and nodes that may give the final answer."""
    if isinstance(node, SequentialAgent) and node.sub_agents:
        yield from _answerers(node.sub_agents[-1])
    elif isinstance(node, Workflow) and node.graph:
        with_successor = {edge.from_node.name for edge in node.graph.edges}
        for last in node.graph.nodes:
            if last.name not in with_successor:
                yield from _answerers(last)
    else:
        yield node
        if isinstance(node, LlmAgent):
            for other in node.sub_agents:
                if getattr(other, "mode", None) != "single_turn":
                    yield from _answerers(other)


def _declared_type(node: BaseNode) -> Any:
    schema = node.output_schema
    if isinstance(node, LlmAgent) and node.mode == "task" and schema:  # it may also stop to ask, in words
        return Any
    if isinstance(schema, type) or get_origin(schema):
        return schema
    return str if isinstance(node, BaseAgent) and not schema else Any


def _parts(root: BaseNode) -> Iterator[Any]:
    """Every agent, node, tool and toolset that the root holds."""
    seen: set[int] = {id(START)}
    waiting: list[Any] = [root]
    while waiting:
        part = waiting.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        yield part
        if isinstance(part, LlmAgent):
            waiting += part.tools
        if isinstance(part, Workflow) and part.graph:
            waiting += part.graph.nodes
        if isinstance(part, BaseNode | BaseTool):
            members = [it for name, it in vars(part).items() if name != "parent_agent"]
            members += [item for it in members if isinstance(it, list) for item in it]
            waiting += [it for it in members if isinstance(it, BaseNode | BaseTool)]
