"""The twin of a tool. A `ToolNode` and a node of the user's own both come to its `run`, which is recorded."""

from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.prebuilt import ToolRuntime
from pydantic import ValidationError

from durabridge_adapters.agents import ToolAnswer
from durabridge_adapters.langgraph.bodies import BodyRunner, Done, context_in
from durabridge_adapters.langgraph.running import Blocking, Frame, frame_of_twin, in_thread, within
from durabridge_adapters.langgraph.values import as_json, content_of


class DurableTool(Blocking):
    __slots__ = ()

    def run(self: Any, tool_input: Any, *args: Any, **options: Any) -> Any:
        frame, run = frame_of_twin(self, is_sync=True), super().run  # type: ignore[misc]
        if frame is None:
            return run(tool_input, *args, **options)
        return frame.wait_for(_record(frame, self, partial(in_thread, run), tool_input, args, options))

    async def arun(self: Any, tool_input: Any, *args: Any, **options: Any) -> Any:
        frame, run = frame_of_twin(self, is_sync=False), super().arun  # type: ignore[misc]
        if frame is None:
            return await run(tool_input, *args, **options)
        return await _record(frame, self, run, tool_input, args, options)

    async def ainvoke(self: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(self, "coroutine", True) is None:  # or it would wait for its approval in one of the loop's threads
            return await in_thread(self.invoke, *args, **kwargs)
        return await super().ainvoke(*args, **kwargs)  # type: ignore[misc]


async def _record(
    frame: Frame, tool: Any, run: Callable[..., Awaitable[Any]], given: Any, args: Any, options: dict[str, Any]
) -> Any:
    config, call_id = options.get("config") or ensure_config(), options.get("tool_call_id")

    def body(injected: dict[str, Any], config: RunnableConfig) -> Awaitable[Any]:
        return run(_with(given, injected), *args, **options | {"config": config})

    if not _accepts(tool, given, call_id):  # it refuses before it runs, so nobody is asked and nothing blocks
        with within(frame, twin_at_work=tool.name):
            return await body({}, config)

    arguments = as_json(tool._filter_injected_args(given)) if isinstance(given, dict) else {"input": given}
    key = (tool.name, call_id or "")
    inside = {"hears_graphs": False, "hears_models": False, "needs_approval": False, "twin_at_work": tool.name}
    injected = _injected(given, arguments)
    work = BodyRunner(body, injected, _state_in(injected), config, **inside)
    record = partial(
        frame.turn.tool,
        tool.name,
        arguments,
        work.do,
        returns=Done,
        call_id=call_id or "",
        needs_approval=frame.needs_approval or key in frame.approved,
        was_approved=frame.approved.get(key) == arguments,
        deps=context_in(config),
    )

    async def settled() -> Done | ToolAnswer:
        try:
            return await record()
        except ToolAnswer as answer:
            return answer

    done = await frame.once((key, content_of(arguments)), settled)
    if isinstance(done, Done):
        return work.outcome(done, frame)
    if call_id is None:
        return done.text
    return ToolMessage(done.text, name=tool.name, tool_call_id=call_id, status="error" if done.is_error else "success")


def _accepts(tool: Any, given: Any, call_id: str | None) -> bool:
    try:
        tool._to_args_and_kwargs(copy(given), call_id)
    except ValidationError:
        return False
    return True


def _injected(given: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments that LangGraph has injected. A `ToolRuntime` is represented by its state."""
    names = given.keys() - arguments.keys() if isinstance(given, dict) else ()
    return {name: given[name].state if isinstance(given[name], ToolRuntime) else given[name] for name in names}


def _with(given: Any, injected: dict[str, Any]) -> Any:
    given = copy(given)
    for name, it in injected.items():
        given[name] = replace(given[name], state=it) if isinstance(given[name], ToolRuntime) else it
    return given


def _state_in(injected: dict[str, Any]) -> Any:
    """A handoff returns the messages of the state that it was injected with."""
    return next((it for it in injected.values() if isinstance(it, dict) and "messages" in it), None)
