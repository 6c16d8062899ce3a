"""Decides what is replaced in the copy of a graph that a turn runs.

A twin is a replacement that behaves like the user's object, and records its calls. Models, tools, graphs, routing
functions and tasks get twins. So do the classes and functions that make models or agents, since a node may make one as
it runs.
"""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from inspect import isabstract
from types import MethodType
from typing import Any, Final

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelFallbackMiddleware
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.config import run_in_executor
from langchain_core.tools import BaseTool
from langgraph import prebuilt
from langgraph.constants import START
from langgraph.func import task
from langgraph.graph.state import BranchSpec  # type: ignore[attr-defined]
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from durabridge_adapters.agents.wrapping import stand_in
from durabridge_adapters.langgraph.copies import Copier, View
from durabridge_adapters.langgraph.fallbacks import WithFallbacks, hook_with_fallbacks
from durabridge_adapters.langgraph.hearing import heard_nodes
from durabridge_adapters.langgraph.models import DurableModel
from durabridge_adapters.langgraph.nodes import DurableNode, durable_task, is_async
from durabridge_adapters.langgraph.references import is_a, is_frameworks
from durabridge_adapters.langgraph.running import Blocking, TwinOwner, in_thread, recording_frame
from durabridge_adapters.langgraph.stores import store_for
from durabridge_adapters.langgraph.tools import DurableTool

_TASK: Final = type(task(lambda: None))
_MAKERS: Final = {id(it) for it in (init_chat_model, create_agent, vars(prebuilt).get("create_react_agent", START))}
_SYNC_HOOKS: Final = {"awrap_model_call": "wrap_model_call", "awrap_tool_call": "wrap_tool_call"}


class Twins(Copier):
    def __init__(self, root: Any, owner: TwinOwner | None = None) -> None:
        self.owner = owner
        self._top_store = root.store if is_a(root, Pregel) else None
        super().__init__(root)

    def is_target(self, value: Any) -> bool:
        if is_a(value, View):
            return False
        if is_a(value, BaseStore):  # a node may name it, in place of taking it from its runtime
            return value is self._top_store
        return is_a(value, (BaseChatModel, BaseTool, Pregel, BranchSpec, _TASK)) or _is_maker(value) or _is_sync(value)

    def parts(self, value: Any) -> Iterable[Any]:
        if is_a(value, BaseChatModel) or _is_maker(value):
            return ()
        if is_a(value, Pregel):
            return [it for node in value.nodes.values() for it in (node.bound, *node.writers)]
        if is_a(value, BranchSpec):
            return [value.path]
        return [value.func] if is_a(value, _TASK) else super().parts(value)

    def replacement(self, target: Any) -> Any:
        if is_a(target, BaseChatModel):
            return self.view(target, DurableModel)
        if is_a(target, BaseTool):
            return self.view(target, DurableTool)
        if is_a(target, Pregel):
            return self.view(self._graph(target), Blocking)
        if is_a(target, BaseStore):
            return self._store(target)
        if is_a(target, BranchSpec):
            return self._branch(target)
        if is_a(target, _TASK):
            return stand_in(target, func=durable_task(self.copy(target.func), is_async(target.func)))
        if _is_sync(target):
            return _in_a_thread(getattr(self.copy(target.__self__), _SYNC_HOOKS[target.__name__]))
        return _Maker(target, self.owner)

    def rebuilt(self, value: Any) -> Any:
        if type(value) is partial and value.func is run_in_executor:  # a sync node
            return partial(in_thread, *map(self.copy, value.args[1:]), **value.keywords)
        if is_a(value, RunnableWithFallbacks):
            return self.view(value, WithFallbacks)
        if type(value) is MethodType and isinstance(value.__self__, ModelFallbackMiddleware):
            return hook_with_fallbacks(super().rebuilt(value), value.__self__.models[-1])
        return self.view(value, Blocking) if is_a(value, Runnable) else super().rebuilt(value)

    def _graph(self, graph: Any) -> Any:
        """A copy with recorded nodes. It has no checkpointer and no cache, which all tenants would share."""
        heard = heard_nodes(graph, self)
        nodes = {}
        for name, node in graph.nodes.items():
            stops = (it == "*" or name in it for it in (graph.interrupt_before_nodes, graph.interrupt_after_nodes))
            bound = DurableNode(self.copy(node.bound), name, name in heard, *stops)
            writers = list(map(self.copy, node.writers))
            nodes[name] = node.copy({"writers": writers} | ({} if name == START else {"bound": bound}))
        unset = {"checkpointer": False, "cache": None, "interrupt_before_nodes": (), "interrupt_after_nodes": ()}
        return graph.copy({"nodes": nodes, "channels": dict(graph.channels), "store": self._store(graph.store)} | unset)

    def _branch(self, branch: Any) -> Any:
        """Records the user's routing functions, which may do I/O. The framework's own depend only on the state."""
        function = getattr(branch.path, "func", None) or getattr(branch.path, "afunc", None)
        path = self.copy(branch.path)
        is_pure = is_frameworks(getattr(function, "__module__", None))
        return branch._replace(path=path if is_pure else DurableNode(path, f"route {branch.path.get_name()}"))

    def _store(self, store: BaseStore | None) -> BaseStore | None:
        return store_for(self.owner.identity, store) if self.owner else store


class _Maker:
    """In place of a class or a function with which a node makes a model or an agent."""

    def __init__(self, make: Any, owner: TwinOwner | None) -> None:
        self._make = make
        self.owner = owner

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        made = self._make(*args, **kwargs)
        return Twins(made, self.owner).copy(made)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._make, name)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self._make)


def _is_maker(value: Any) -> bool:
    return id(value) in _MAKERS or (is_a(value, type) and issubclass(value, BaseChatModel) and not isabstract(value))


def _is_sync(method: Any) -> bool:
    """Whether it is an async hook that the middleware wrote only in sync form. It would raise `NotImplementedError`."""
    return type(method) is MethodType and any(method.__func__ is vars(AgentMiddleware)[it] for it in _SYNC_HOOKS)


def _in_a_thread(hook: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    async def wrap(request: Any, handler: Callable[[Any], Any]) -> Any:
        frame = recording_frame(is_sync=False)
        assert frame
        return await in_thread(hook, request, lambda request: frame.wait_for(handler(request)))

    return wrap
