import httpx
from google.adk.agents import Agent
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, FunctionTool, ToolContext
from google.adk.tools.mcp_tool import McpToolset, StreamableHTTPConnectionParams
from google.genai import types
from openai import AsyncOpenAI

from tests.adapters import backend


def model():
    http = httpx.AsyncClient(trust_env=False, verify=False)
    client = AsyncOpenAI(base_url=f"{backend.url()}/v1", api_key="none", max_retries=0, http_client=http)
    return OpenAILlm(model=backend.MODEL, client=client)


def agent(role, **options):
    return Agent(**{"name": role, "model": model(), "instruction": lambda _: backend.instructions(role)} | options)


async def look_up(order: str) -> str:
    """Look up an order."""
    return await backend.use("look_up", order)


def track(order: str) -> str:
    """Track a parcel."""
    return backend.use_sync("track", order)


async def send_mail(to: str) -> str:
    """Send a mail."""
    return await backend.use("send_mail", to)


async def refund(order: str, cents: int) -> str:
    """Pay an order back."""
    return await backend.use("refund", order, cents)


REFUND = FunctionTool(refund, require_confirmation=True)


async def search(topic: str) -> str:
    """Search the library."""
    return await backend.use("search", topic)


def desk():
    research = AgentTool(agent("researcher", name="research", description="Researches a topic.", tools=[search]))
    return agent("desk", tools=[look_up, track, send_mail, FunctionTool(refund, require_confirmation=True), research])


def extractor():
    return agent("extractor", output_schema=backend.Invoice)


def who_am_i(tool_context: ToolContext) -> str:
    """The user's name."""
    return tool_context.state["name"]


def note(text: str, tool_context: ToolContext) -> str:
    """Take a note."""
    tool_context.state["notes"].append(text)
    return "Noted."


def notes(tool_context: ToolContext) -> str:
    """The notes so far."""
    return " ".join(tool_context.state["notes"])


def personal():
    return agent("assistant", tools=[who_am_i, note, notes])


def personal_options(name_in):
    return {"deps": lambda ctx: {"name": name_in(ctx), "notes": []}}


def triage():
    return agent("triage", sub_agents=[agent("billing", tools=[FunctionTool(refund, require_confirmation=True)])])


def with_mcp(url):
    return agent("clerk", tools=[McpToolset(connection_params=StreamableHTTPConnectionParams(url=url))])


async def run_outside(agent, text):
    runner = InMemoryRunner(agent)
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="ann")
    message = types.Content(role="user", parts=[types.Part(text=text)])
    events = [it async for it in runner.run_async(user_id="ann", session_id=session.id, new_message=message)]
    return events[-1].content.parts[0].text
