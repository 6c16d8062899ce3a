"""Records the agents that a tool, an output function or a hook runs.

Such an agent may be anywhere, or be built on the spot, and Pydantic AI hands no capability down to a nested run. Every
way of running one goes through the public `Agent.iter`, so that method is wrapped, once. Outside a turn the wrapper
only passes the call on. Without it, a crash would repeat a sub-agent's calls, and no budget would count them.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache, wraps
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import Model

from durabridge_adapters.agents import Turn, current_turn
from durabridge_adapters.pydantic_ai.durability import Durability
from durabridge_adapters.pydantic_ai.models import ModelCalls
from durabridge_adapters.pydantic_ai.questions import Questions


def recorders(agent: Agent[Any, Any], options: Mapping[str, Any], *, is_heard: bool) -> list[AbstractCapability[Any]]:
    """The capabilities that make one run durable."""
    model = options.get("model")
    durability = Durability(models={"given": model} if isinstance(model, Model) else None)
    return [ModelCalls(is_heard), Questions(), *([] if Durability.from_agent(agent) else [durability])]


@cache
def record_their_runs() -> None:
    plain_iter: Any = Agent.iter

    @wraps(plain_iter)
    def iter(agent: Agent[Any, Any], user_prompt: Any = None, **options: Any) -> Any:
        turn = current_turn()
        if turn is None or any(isinstance(it, ModelCalls) for it in options.get("capabilities") or ()):
            return plain_iter(agent, user_prompt, **options)
        return aside(turn, agent, user_prompt, options)

    @asynccontextmanager
    async def aside(turn: Turn, agent: Agent[Any, Any], prompt: Any, options: dict[str, Any]) -> AsyncIterator[Any]:
        options["capabilities"] = [*(options.get("capabilities") or ()), *recorders(agent, options, is_heard=False)]
        options["infer_name"] = False  # it would be named after our variable
        with turn.aside("agent", (agent.name, prompt or _last_said(options))):
            async with plain_iter(agent, prompt, **options) as run:
                yield run

    Agent.iter = iter  # type: ignore[method-assign, assignment]


def _last_said(options: Mapping[str, Any]) -> list[Any]:
    """A run that is handed a conversation may have no prompt."""
    parts = [part for message in options.get("message_history") or () for part in message.parts]
    return [part.content for part in parts if part.part_kind == "user-prompt"][-1:]
