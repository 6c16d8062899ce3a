"""Covers two things that the turn's plugin cannot reach: a `Runner` that a tool starts, and ADK's log.

Such a runner is recorded as part of its tool, but its tokens must be counted and it must not run actions. It has its
own plugins, so ADK's `PluginManager` class is wrapped, once. Outside a turn, the wrappers change nothing.
"""

import logging
from functools import cache
from typing import Any, Final

from google.adk.plugins import PluginManager

from durabridge import TaskError
from durabridge_adapters.adk.models import count_usage
from durabridge_adapters.agents import ModelCall, Turn, current_turn

_LOGGERS_OF_FAILURES: Final = ("google_adk.google.adk.runners", "google_adk.google.adk.workflow._node_runner")


@cache
def watch_for_strays() -> None:
    after_model: Any = PluginManager.run_after_model_callback
    before_tool: Any = PluginManager.run_before_tool_callback

    async def count(plugins: PluginManager, *, llm_response: Any, **others: Any) -> Any:
        turn = _turn_around(plugins)
        if turn and not llm_response.partial:
            count_usage(ModelCall(turn, is_heard=False), llm_response, None)
        return await after_model(plugins, llm_response=llm_response, **others)

    async def refuse_actions(plugins: PluginManager, *, tool: Any, **others: Any) -> Any:
        turn = _turn_around(plugins)
        if turn and turn.is_action(tool.name):
            raise TaskError(f"The tool {tool.name} was not run. It is an action, so its agent must be an AgentTool.")
        return await before_tool(plugins, tool=tool, **others)

    PluginManager.run_after_model_callback = count  # type: ignore[method-assign, assignment]
    PluginManager.run_before_tool_callback = refuse_actions  # type: ignore[method-assign, assignment]
    for name in _LOGGERS_OF_FAILURES:
        logging.getLogger(name).addFilter(_without_the_error)


def _turn_around(plugins: PluginManager) -> Turn | None:
    return None if plugins.get_plugin("durabridge") else current_turn()


def _without_the_error(record: logging.LogRecord) -> bool:
    """Drops tracebacks from ADK's log, since they can quote a prompt or a key. `durabridge tasks show` has them."""
    return not (record.exc_info and current_turn())
