"""Which nodes' text may stream into the reply. The result holds the answer in any case.

A graph does not say which of its model calls is the answer, and which is a router's, a summary's or a draft that a
guardrail has yet to pass. So a node is heard only if nothing but tools and the end can follow it, and it is a subgraph
or the only node that calls a model. `add_node(..., metadata={"stream": True})` or False overrules that.
"""

import ast
import inspect
from functools import lru_cache
from types import CodeType
from typing import Any, Final

from langchain.agents import middleware
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.constants import END
from langgraph.graph import StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from durabridge_adapters.langgraph.copies import Copier
from durabridge_adapters.langgraph.references import closure_of, is_a, is_frameworks
from durabridge_adapters.langgraph.sources import tree_of

_BEFORE: Final = (".before_agent", ".before_model", "pre_model_hook")
_AFTER: Final = (".after_agent", ".after_model", "post_model_hook")
_KEEP_THE_TEXT: Final = (
    middleware.HumanInTheLoopMiddleware,
    middleware.ModelCallLimitMiddleware,
    middleware.TodoListMiddleware,
    middleware.ToolCallLimitMiddleware,
)


def heard_nodes(graph: Any, copier: Copier) -> set[str]:
    builder: StateGraph[Any] | None = getattr(graph, "builder", None)
    if builder is None:
        return set()
    speakers, tools, guarded = set(), set(), set()
    for name, node in builder.nodes.items():
        nearby = copier.nearby(node.runnable)
        targets = list(filter(copier.is_target, nearby))
        if any(_may_change_the_answer(it) for it in nearby if is_a(it, middleware.AgentMiddleware)):
            guarded.add(name)
        is_all_tools = bool(targets) and all(isinstance(it, BaseTool) for it in targets)
        if isinstance(node.runnable, ToolNode) or is_all_tools:
            tools.add(name)
        elif not name.endswith(_BEFORE + _AFTER) and any(map(_speaks, targets)):
            speakers.add(name)

    def is_heard(name: str) -> bool:
        node = builder.nodes[name]
        may_answer = (speakers == {name} or isinstance(node.runnable, Pregel)) and name not in guarded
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


def _may_change_the_answer(it: Any) -> bool:
    """A `wrap_model_call` of the user's is a guardrail, unless it returns its handler's response at once."""
    for hook in (type(it).wrap_model_call, type(it).awrap_model_call):
        if hook.__code__.co_qualname.startswith("wrap_model_call."):  # the decorator's
            hook = closure_of(hook).get("func", hook)
        hook = inspect.unwrap(hook)
        code = getattr(hook, "__code__", None)
        if code is None or not (is_frameworks(hook.__globals__.get("__name__")) or _only_passes_on(code)):
            return True
    return False


@lru_cache(maxsize=1024)
def _only_passes_on(code: CodeType) -> bool:
    tree = tree_of(code)
    if tree is None:
        return False
    nodes = list(ast.walk(tree))
    handler = code.co_varnames[code.co_argcount - 1]
    returned = [it.value for it in nodes if isinstance(it, ast.Return)]
    calls = [it.value if isinstance(it, ast.Await) else it for it in returned]
    called = [it.func for it in calls if isinstance(it, ast.Call)]
    return all(it in called for it in nodes if isinstance(it, ast.Name) and it.id == handler)


def _successors(builder: StateGraph[Any], name: str) -> set[str]:
    """Where the graph does not say, any node may follow."""
    names = {end for start, end in builder.edges if start == name} | set(builder.nodes[name].ends or ())
    names |= {end for starts, end in builder.waiting_edges if name in starts}
    for branch in builder.branches.get(name, {}).values():
        names |= set(branch.ends.values() if branch.ends else builder.nodes)
    is_graph = isinstance(builder.nodes[name].runnable, Pregel)
    return (names or set(() if is_graph else builder.nodes)) & builder.nodes.keys()
