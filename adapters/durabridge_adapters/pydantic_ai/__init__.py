"""Serves a Pydantic AI agent.

Each run in a turn gets three capabilities of ours: `ModelCalls` records the model's answers, `Durability` the tools,
and `Questions` puts deferred tool calls to the client. `sub_agents` adds them to the runs that the user's code starts.
"""

from durabridge_adapters.pydantic_ai.agent import PydanticAgent

__all__ = ["PydanticAgent"]
