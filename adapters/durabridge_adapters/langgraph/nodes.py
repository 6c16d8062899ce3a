"""The twins of a graph's nodes, its routing functions, and the tasks of the functional API."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, Final

from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from durabridge import TaskError
from durabridge_adapters.agents import ToolAnswer
from durabridge_adapters.langgraph.bodies import Body, BodyRunner, Done, context_in
from durabridge_adapters.langgraph.running import Frame, in_thread, recording_frame
from durabridge_adapters.langgraph.values import content_of

_READ_STATE: Final = "__pregel_read_state"  # where a node that is sent only tool calls gets the state for its tools


@dataclass(eq=False)
class DurableNode(Runnable[Any, Any]):
    bound: Runnable[Any, Any]
    label: str
    is_heard: bool = False
    stops_before: bool = False
    stops_after: bool = False

    def __post_init__(self) -> None:
        self.name = self.bound.get_name()

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        frame = recording_frame(is_sync=True)
        if frame:
            return frame.wait_for(self._run(frame, partial(in_thread, self.bound.invoke), input, config))
        if self.stops_before or self.stops_after:
            raise TaskError(f"The agent cannot wait for approval of {self.label} in a call that blocks the event loop.")
        return self.bound.invoke(input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        frame, body = recording_frame(is_sync=False), self.bound.ainvoke
        return await (self._run(frame, body, input, config) if frame else body(input, config))

    async def _run(self, frame: Frame, body: Body, state: Any, config: RunnableConfig | None) -> Any:
        config = config or ensure_config()
        metadata = config.get("metadata", {})
        path = metadata.get("langgraph_path", ())
        about = [metadata.get("langgraph_step"), content_of(path)]
        if frame.is_in_code:  # copies of a sub-agent may run side by side
            about.append(content_of(state))
        is_one_of_many = "__pregel_push" in path
        is_heard = self.is_heard and frame.hears_graphs and not is_one_of_many
        is_graph, has_tools = isinstance(self.bound, Pregel), isinstance(self.bound, ToolNode)
        inside = {"hears_graphs": is_heard and is_graph, "hears_models": is_heard and not is_graph}
        given = state
        if has_tools and isinstance(state, list) and _READ_STATE in config["configurable"]:
            given = [state, config["configurable"][_READ_STATE]()]
            body = partial(_with_state, body)
        work = BodyRunner(
            body,
            given,
            state,
            config,
            is_in_code=not is_graph,
            needs_approval=self.stops_before and has_tools,
            **inside,
        )

        if self.stops_before and not has_tools:
            await self._stop(frame, f"Go on to {self.label}?", about)
        result = await _recorded(frame, self.label, about, work, config)
        if self.stops_after:
            await self._stop(frame, f"Go on after {self.label}?", about)
        return result

    async def _stop(self, frame: Frame, prompt: str, about: Any) -> None:
        approve = partial(frame.turn.approve, self.label, {}, call_id=repr(about), prompt=prompt)
        try:
            await frame.once((prompt, about), approve)
        except ToolAnswer as denial:
            raise TaskError(f"The agent was stopped at {self.label}. {denial.text}") from None


async def _with_state(body: Body, given: list[Any], config: RunnableConfig) -> Any:
    calls, state = given
    return await body(calls, {**config, "configurable": config["configurable"] | {_READ_STATE: lambda: state}})


def durable_task(function: Callable[..., Any], is_async: bool) -> Callable[..., Any]:
    label = f"task {getattr(function, '__name__', '')}"

    async def run(frame: Frame, call: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        config = ensure_config()
        passed = {name: it for name, it in kwargs.items() if name not in ("config", "runtime", "store", "writer")}

        def body(given: Any, config: RunnableConfig) -> Any:
            return call(*given[0], **kwargs | given[1])

        work = BodyRunner(body, [list(args), passed], None, config, hears_graphs=False, hears_models=False)
        return await _recorded(frame, label, content_of([args, passed]), work, config)

    async def run_async(*args: Any, **kwargs: Any) -> Any:
        frame = recording_frame(is_sync=False)
        return await (run(frame, function, args, kwargs) if frame else function(*args, **kwargs))

    def run_sync(*args: Any, **kwargs: Any) -> Any:
        frame = recording_frame(is_sync=True)
        if frame is None:
            return function(*args, **kwargs)
        return frame.wait_for(run(frame, partial(in_thread, function), args, kwargs))

    twin: Any = wraps(function)(run_async if is_async else run_sync)
    twin.__qualname__ = f"<locals>.{label}"  # or LangGraph would cache it for good
    return twin  # type: ignore[no-any-return]


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def _recorded(frame: Frame, label: str, about: Any, work: BodyRunner, config: RunnableConfig) -> Any:
    step = partial(frame.turn.step, label, work.do, about=about, returns=Done, deps=context_in(config))
    return work.outcome(await frame.once((label, about), step), frame)
