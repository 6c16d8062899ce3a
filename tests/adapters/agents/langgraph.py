from dataclasses import dataclass, field

import httpx
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, dynamic_prompt
from langchain.mcp import MCPAdapter
from langchain.messages import SystemMessage, ToolMessage
from langchain.tools import ToolRuntime, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from tests.adapters import backend


def model(**options):
    return ChatOpenAI(
        model=backend.MODEL,
        base_url=f"{backend.url()}/v1",
        api_key="none",
        max_retries=0,
        http_client=httpx.Client(trust_env=False, verify=False, timeout=None),
        http_async_client=httpx.AsyncClient(trust_env=False, verify=False, timeout=None),
        **options,
    )


def agent(role, tools=(), middleware=(), **options):
    @dynamic_prompt
    def instructions(request):
        return backend.instructions(role)

    return create_agent(model(), tools, middleware=[instructions, *middleware], name=role, **options)


@tool
async def look_up(order: str) -> str:
    """Look up an order."""
    return await backend.use("look_up", order)


@tool
def track(order: str) -> str:
    """Track a parcel."""
    return backend.use_sync("track", order)


@tool
async def send_mail(to: str) -> str:
    """Send a mail."""
    return await backend.use("send_mail", to)


@tool
async def refund(order: str, cents: int) -> str:
    """Refund an order."""
    return await backend.use("refund", order, cents)


@tool
async def search(query: str) -> str:
    """Search the web."""
    return await backend.use("search", query)


def desk():
    researcher = agent("researcher", [search])

    @tool
    async def research(topic: str) -> str:
        """Have a topic researched."""
        result = await researcher.ainvoke({"messages": [{"role": "user", "content": topic}]})
        return result["messages"][-1].text

    tools = [look_up, track, send_mail, refund, research]
    return agent("desk", tools, [HumanInTheLoopMiddleware({"refund": True})], checkpointer=InMemorySaver())


def extractor():
    return agent("extractor", response_format=backend.Invoice)


@dataclass
class User:
    name: str
    notes: list[str] = field(default_factory=list)


def personal():
    @tool
    def who_am_i(runtime: ToolRuntime[User]) -> str:
        """The user's name."""
        return runtime.context.name

    @tool
    def note(text: str, runtime: ToolRuntime[User]) -> str:
        """Take a note."""
        runtime.context.notes.append(text)
        return "Noted."

    @tool
    def notes(runtime: ToolRuntime[User]) -> str:
        """Read the notes."""
        return " ".join(runtime.context.notes)

    return agent("assistant", [who_am_i, note, notes], context_schema=User)


def personal_options(name_in):
    return {"deps": lambda ctx: User(name_in(ctx))}


def triage():
    @tool
    def transfer_to_billing(runtime: ToolRuntime) -> Command:
        """Hand over to billing."""
        done = ToolMessage("Transferred.", tool_call_id=runtime.tool_call_id)
        return Command(goto="billing", update={"messages": [*runtime.state["messages"], done]}, graph=Command.PARENT)

    graph = StateGraph(MessagesState)
    graph.add_node("triage", agent("triage", [transfer_to_billing]), destinations=("billing",))
    graph.add_node("billing", agent("billing", [refund], [HumanInTheLoopMiddleware({"refund": True})]))
    return graph.add_edge(START, "triage").compile(checkpointer=InMemorySaver())


async def with_mcp(url):
    return agent("clerk", await MCPAdapter(url).list_tools())


async def run_outside(agent, text):
    result = await agent.ainvoke({"messages": [text]}, {"configurable": {"thread_id": "outside"}})
    return result["messages"][-1].text


def told(role, *messages):
    return [SystemMessage(backend.instructions(role)), *messages]


def line(*nodes, state=MessagesState, **options):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile(**options)
