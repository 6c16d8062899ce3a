"""Which nodes' text may stream into the reply. The result holds the answer in any case.

A graph does not say which of its model calls is the answer, and which is a router's, a summary's or a draft that a
guardrail has yet to pass. So a node is heard only if nothing but tools and the end can follow it, and it is a subgraph
or the only node that calls a model. `add_node(..., metadata={"stream": True})` or False overrules that.
"""

from collections.abc import Callable, Iterable
from typing import Any, Final

from langchain.agents import middleware
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.constants import END
from langgraph.graph import StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

_BEFORE: Final = (".before_agent", ".before_model", "pre_model_hook")
_AFTER: Final = (".after_agent", ".after_model", "post_model_hook")
_KEEP_THE_TEXT: Final = (
    middleware.HumanInTheLoopMiddleware,
    middleware.ModelCallLimitMiddleware,
    middleware.TodoListMiddleware,
    middleware.ToolCallLimitMiddleware,
)


def heard_nodes(graph: Any, targets_of: Callable[[Any], Iterable[Any]]) -> set[str]:
    builder: StateGraph[Any] | None = getattr(graph, "builder", None)
    if builder is None:
        return set()
    speakers, tools = set(), set()
    for name, node in builder.nodes.items():
        targets = list(targets_of(node.runnable))
        is_all_tools = bool(targets) and all(isinstance(it, BaseTool) for it in targets)
        if isinstance(node.runnable, ToolNode) or is_all_tools:
            tools.add(name)
        elif not name.endswith(_BEFORE + _AFTER) and any(map(_speaks, targets)):
            speakers.add(name)

    def is_heard(name: str) -> bool:
        node = builder.nodes[name]
        may_answer = speakers == {name} or isinstance(node.runnable, Pregel)
        return bool((node.metadata or {}).get("stream", may_answer and _is_last(builder, name, tools)))

    return set(filter(is_heard, builder.nodes))


def _speaks(target: Any) -> bool:
    return isinstance(target, BaseChatModel | Pregel) or callable(target)  # or it makes one of those


def _is_last(builder: StateGraph[Any], name: str, tools: set[str]) -> bool:
    passed, waiting = {name, END, *tools}, list(_successors(builder, name))
    for it in waiting:
        if it not in passed and not it.endswith(_BEFORE):
            if not _keeps_the_text(builder.nodes[it].runnable):
                return False
            passed.add(it)
            waiting += _successors(builder, it)
    return True


def _keeps_the_text(node: Any) -> bool:
    owner = getattr(getattr(node, "func", None), "__self__", None)
    return type(owner) in _KEEP_THE_TEXT or (type(owner) is middleware.PIIMiddleware and not owner.apply_to_output)


def _successors(builder: StateGraph[Any], name: str) -> set[str]:
    """Where the graph does not say, any node may follow."""
    names = {end for start, end in builder.edges if start == name} | set(builder.nodes[name].ends or ())
    names |= {end for starts, end in builder.waiting_edges if name in starts}
    for branch in builder.branches.get(name, {}).values():
        names |= set(branch.ends.values() if branch.ends else builder.nodes)
    is_graph = isinstance(builder.nodes[name].runnable, Pregel)
    return (names or set(() if is_graph else builder.nodes)) & builder.nodes.keys()
