"""A support agent on Pydantic AI, with no line of durabridge in it. Served, it survives a crash at any point.

    pip install '.[pydantic-ai]' 'pydantic-ai-slim[anthropic]'
    export MODEL=anthropic:claude-sonnet-4-5
    durabridge serve examples/llm_agent.py:agent --tokens examples/callers.toml --store sqlite:///support.db
    durabridge call http://127.0.0.1:8000 support "Order A-1 came broken. Refund it." --token ann-token

Without MODEL, Pydantic AI's test model plays along.
"""

import os

from pydantic_ai import Agent

agent = Agent(
    os.environ.get("MODEL", "test"),
    name="support",
    description="Answers questions about orders, and refunds them.",
    instructions="You help customers with their orders.",
)


@agent.tool_plain
def look_up(order: str) -> dict[str, str | int]:
    """What was ordered, and its price."""
    return {"order": order, "item": "teapot", "cents": 4000}


@agent.tool_plain
def track(order: str) -> str:
    """Where the order's parcel is."""
    return "Delivered on Monday."


@agent.tool_plain(requires_approval=True)
def refund(order: str, cents: int) -> str:
    """Pay money back."""
    return f"Refunded {cents} cents."
