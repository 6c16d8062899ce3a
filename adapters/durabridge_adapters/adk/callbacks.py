"""An agent's own callbacks, which may ask a model, send something, or put the time into the state.

Each call is a step. But a callback may also change the request or the arguments in place, or leave a client in the
state, and what comes after it needs that. Its record then says only that a replay has to run it again.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, Final

from google.adk.agents import BaseAgent, Context
from google.adk.models.llm_request import LlmRequest
from google.adk.sessions import State
from pydantic_core import to_json

from durabridge_adapters.adk.effects import Returned, Watch
from durabridge_adapters.agents import Turn

_FIELDS: Final = [f"{when}_{what}_callback" for when in ("before", "after") for what in ("agent", "model", "tool")]


def recorded_callbacks(turn: Turn, agent: BaseAgent) -> dict[str, list[Any]]:
    """The fields of the agent that hold callbacks."""
    fields = {}
    for field in _FIELDS:
        if given := getattr(agent, field, None):
            callbacks = given if isinstance(given, list) else [given]
            fields[field] = [_recorded(turn, f"{field} {agent.name}", it) for it in callbacks]
    return fields


def _recorded(turn: Turn, label: str, callback: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(callback)  # ADK reads its signature, to pass arguments by name or by position
    async def run(*args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        [context] = [it for it in given if isinstance(it, Context)]
        watch, results = Watch(context), []

        async def call() -> Any:
            result = callback(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        async def watched() -> Returned | None:
            before = _look_of(given, context)
            with watch:
                results.append(await call())
            changed = watch.changed_state()
            is_plain = all(
                key in context.actions.state_delta and not key.startswith(State.TEMP_PREFIX) for key in changed
            )
            if (
                is_plain
                and _is_data([results, changed, watch.changed_in_place()])
                and _look_of(given, context) == before
            ):
                return Returned(results[0], watch.effects())
            return None

        about = (context.branch, context.node_path, context.function_call_id)
        returned = await turn.step(label, watched, about=about, returns=Returned | None)
        if results or returned is None:
            return results[0] if results else await call()
        return await watch.result(returned)

    return run


def _look_of(arguments: list[Any], context: Context) -> Any:
    tools = [list(it.tools_dict) for it in arguments if isinstance(it, LlmRequest)]
    return to_json(arguments, bytes_mode="base64", fallback=id), tools, context.get_invocation_context().end_invocation


def _is_data(value: Any) -> bool:
    try:
        to_json(value, bytes_mode="base64")
    except ValueError:
        return False
    return True
