"""Records an agent's own callbacks, which may ask a model, send something, or put the time into the state.

Each call is a step, so a replay normally skips it. But a callback may also do what cannot be recorded: change the
request or the arguments in place, or leave a client in the state. The step then records None, which tells a replay to
run the callback again.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, Final

from google.adk.agents import BaseAgent, Context
from google.adk.models.llm_request import LlmRequest
from google.adk.sessions import State
from pydantic_core import to_json

from durabridge_adapters.adk.effects import EffectRecorder, Returned
from durabridge_adapters.agents import Turn
from durabridge_adapters.agents.wrapping import awaited

_FIELDS: Final = [f"{when}_{what}_callback" for when in ("before", "after") for what in ("agent", "model", "tool")]


def recorded_callbacks(turn: Turn, agent: BaseAgent) -> dict[str, list[Any]]:
    """The agent's fields that hold callbacks, with each callback wrapped in a step."""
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
        recorder = EffectRecorder(context)
        results = []  # has the callback's result if it has run in this call, and is empty in a replay

        async def watched() -> Returned | None:
            before = _look_of(given, context)
            with recorder:
                results.append(await awaited(callback(*args, **kwargs)))
            changed = recorder.changed_state()
            is_plain = all(
                key in context.actions.state_delta and not key.startswith(State.TEMP_PREFIX) for key in changed
            )
            is_replayable = (
                is_plain
                and _is_data([results, changed, recorder.changed_in_place()])
                and _look_of(given, context) == before
            )
            return Returned(results[0], recorder.effects()) if is_replayable else None

        about = (context.branch, context.node_path, context.function_call_id)
        returned = await turn.step(label, watched, about=about, returns=Returned | None)
        if results:
            return results[0]
        if returned is None:
            return await awaited(callback(*args, **kwargs))
        return await recorder.result(returned)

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
