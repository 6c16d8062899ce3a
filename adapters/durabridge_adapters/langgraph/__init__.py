"""Serves a compiled LangGraph graph: LangChain's `create_agent`, any `StateGraph`, or the functional API.

A node calls its models, tools and sub-agents itself, and LangChain's callbacks can watch such a call but cannot answer
it. So each turn runs a private copy of the graph, in which the nodes, and the models and tools that their code refers
to, are twins that record their calls. The user's objects and LangChain's classes stay as they are.

`references` finds what the code refers to, `copies` makes the copy, and `twins` says what takes the place of what.
A replay runs the copy from the start, and each finished node gives its recorded update at once.
"""

from durabridge_adapters.langgraph.adapter import LangGraphAgent

__all__ = ["LangGraphAgent"]
