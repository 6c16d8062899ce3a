"""Google ADK. Each turn runs in a `Runner` of its own, on a session that is rebuilt from the conversation's events.

ADK's callbacks come before and after a call, and none goes around it. So a plugin gives ADK stand-ins: shallow copies
of the user's agents, models, tools and nodes, in which the one method that does the work goes through the turn.
Whatever ADK would pause for is asked for on the spot, so a turn is one invocation and ADK never has to resume.
"""

from durabridge_adapters.adk.adapter import AdkAgent

__all__ = ["AdkAgent"]
