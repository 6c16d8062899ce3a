"""Serves an `Agent` of the OpenAI Agents SDK.

The SDK's own loop runs a twin of the agent: a shallow copy whose model, tools, guardrails, hooks and handoffs go
through the `Turn`. Approvals are asked inside that loop, so it is never interrupted and there is no `RunState` to keep.
"""

from durabridge_adapters.openai_agents.adapter import OpenAIAgent

__all__ = ["OpenAIAgent"]
