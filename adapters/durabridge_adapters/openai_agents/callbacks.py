"""The user's guardrails, hooks and sessions, each call of which is a step.

They may call a model, write to a database or change the context, and a replay must do none of that again.
"""

import functools
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any, Final

from agents import AgentHooks, GuardrailFunctionOutput, RunContextWrapper, RunHooks, ToolGuardrailFunctionOutput

from durabridge.adapting import is_recordable
from durabridge_adapters.agents import Turn
from durabridge_adapters.agents.wrapping import awaited, stand_in

ORIGINAL: Final = "_durabridge_original"
"""The attribute of a twin that holds the user's own object."""


def original_of(thing: Any) -> Any:
    return getattr(thing, "__dict__", {}).get(ORIGINAL, thing)


def twin_of(thing: Any, **changes: Any) -> Any:
    """A stand-in that remembers its original, since the user's callbacks must be given that."""
    return stand_in(thing, **changes | {ORIGINAL: thing})


def keepable(value: Any) -> Any:
    """The value, or its text if it cannot be recorded. The text is also what the SDK would show to a model."""
    if is_recordable(value):
        return value
    if isinstance(value, GuardrailFunctionOutput | ToolGuardrailFunctionOutput):
        return replace(value, output_info=str(value.output_info))
    return str(value)


def recorded(turn: Turn, label: str, function: Callable[..., Any], about: Any = None) -> Callable[..., Awaitable[Any]]:
    """Wraps `function` so that each call is a step. It is given the user's own agents and tools, not their twins."""

    @functools.wraps(function)
    async def call(*args: Any, **keywords: Any) -> Any:
        async def work() -> Any:
            named = {name: original_of(it) for name, it in keywords.items()}
            return keepable(await awaited(function(*map(original_of, args), **named)))

        context = _context_among([*args, *keywords.values()])
        call_id = getattr(context, "tool_call_id", "")  # parallel tools reach their hooks in any order
        return await turn.step(label, work, about=(about, call_id), returns=Any, deps=context and context.context)

    return call


def recorded_guardrails(turn: Turn, owner: str, guardrails: Iterable[Any] | None) -> list[Any]:
    twins = []
    for index, guardrail in enumerate(guardrails or ()):
        name = guardrail.get_name()
        function = recorded(turn, "guardrail", guardrail.guardrail_function, about=(owner, index, name))
        twins.append(twin_of(guardrail, name=name, guardrail_function=function))
    return twins


def recorded_hooks(turn: Turn, hooks: Any, kind: Any) -> Any:
    """`kind` is `AgentHooks` or `RunHooks`. Only the hooks that the user wrote cost a step."""
    if hooks is None:
        return None
    twin, label = kind(), {AgentHooks: "agent", RunHooks: "run"}[kind]
    for name in dir(twin):
        if name.startswith("on_") and getattr(getattr(hooks, name), "__func__", None) is not getattr(type(twin), name):
            setattr(twin, name, recorded(turn, f"{label} hook {name}", getattr(hooks, name)))
    return twin


class RecordedSession:
    """The session of a sub-agent, which would otherwise get the same messages again in each replay."""

    def __init__(self, turn: Turn, session: Any) -> None:
        self._session = session
        for name in ("get_items", "add_items", "pop_item", "clear_session"):
            setattr(self, name, recorded(turn, f"session {name}", getattr(session, name)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)


def _context_among(arguments: list[Any]) -> RunContextWrapper[Any] | None:
    """A tool's guardrail finds it in a field of its one argument."""
    candidates = [*arguments, *(getattr(it, "context", None) for it in arguments)]
    return next((it for it in candidates if isinstance(it, RunContextWrapper)), None)
