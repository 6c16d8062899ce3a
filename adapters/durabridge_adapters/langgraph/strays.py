"""Watches for the calls of models and tools that have no twin, such as one that a cached function returns.

Such a call is part of its node: it is not repeated once the node has finished. Its tokens count.
It cannot be an action.
"""

import logging
from functools import cache
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult

from durabridge import TaskError
from durabridge_adapters.agents import ModelCall, Turn, failures
from durabridge_adapters.langgraph.models import A_MODEL, usages_in
from durabridge_adapters.langgraph.running import current_frame

logger = logging.getLogger("durabridge.agents")


class Strays(BaseCallbackHandler):
    run_inline = True
    raise_error = True
    ignore_chain = True

    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    def on_chat_model_start(self, serialized: Any, messages: Any, *, metadata: Any = None, **kwargs: Any) -> None:
        if _is_stray(A_MODEL):
            _warn(A_MODEL, (metadata or {}).get("langgraph_node"))

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        if _is_stray(A_MODEL):
            for usage in usages_in(response, ""):
                ModelCall(self._turn, is_heard=False).count(usage)

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        if _is_stray(A_MODEL) and isinstance(error, Exception):
            failures.explain(error)

    def on_tool_start(self, serialized: Any, input_str: str, *, metadata: Any = None, **kwargs: Any) -> None:
        name, frame = serialized["name"], current_frame()
        if frame is None or not _is_stray(name):
            return
        _warn(f"the tool {name}", (metadata or {}).get("langgraph_node"))
        if self._turn.is_action(name) or frame.needs_approval or (name, kwargs.get("tool_call_id")) in frame.approved:
            raise TaskError(
                f"The tool {name} was not run. It is an action, and was called where it cannot be recorded."
            )


def _is_stray(name: str) -> bool:
    frame = current_frame()
    return frame is None or frame.twin_at_work != name


@cache
def _warn(what: str, node: str | None) -> None:
    logger.warning(
        "The node %s calls %s in a way that cannot be recorded by itself, so a crash in that node repeats the call. "
        "Keep it in a variable or an attribute that the node refers to, and await it in async code.",
        node,
        what,
    )
