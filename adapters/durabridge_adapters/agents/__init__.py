"""What the adapters of all agent frameworks share: turns, memory, approvals and usage.

An agent's loop runs in a task's function, and so runs again in each replay. An adapter subclasses `Adapter`, and sends
every model call and tool call of that loop through the `Turn`, which records it. A replay then gets the recorded
answers, and comes to where it was without calling anything twice.
"""

from durabridge_adapters.agents.adapter import Adapter, Outcome, run_agent
from durabridge_adapters.agents.failures import RETRY
from durabridge_adapters.agents.options import AgentOptions, Rules, Tools
from durabridge_adapters.agents.prompt import Attachment
from durabridge_adapters.agents.turn import ModelCall, ToolAnswer, Turn, current_turn, fingerprint
from durabridge_adapters.agents.usage import Price, Usage

__all__ = [
    "RETRY",
    "Adapter",
    "AgentOptions",
    "Attachment",
    "ModelCall",
    "Outcome",
    "Price",
    "Rules",
    "ToolAnswer",
    "Tools",
    "Turn",
    "Usage",
    "current_turn",
    "fingerprint",
    "run_agent",
]
