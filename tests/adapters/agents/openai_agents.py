from dataclasses import dataclass, field

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunContextWrapper,
    Runner,
    function_tool,
    set_tracing_disabled,
)
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from tests.adapters import backend

set_tracing_disabled(True)


def client():
    http = DefaultAsyncHttpxClient(trust_env=False, verify=False)
    return AsyncOpenAI(base_url=f"{backend.url()}/v1", api_key="dummy", max_retries=0, http_client=http)


def agent(role, **fields):
    fields.setdefault("model", OpenAIChatCompletionsModel(backend.MODEL, client()))
    return Agent(role, instructions=lambda context, agent: backend.instructions(role), **fields)


@function_tool
async def look_up(order: str) -> str:
    """Find an order."""
    return await backend.use("look_up", order)


@function_tool
def track(order: str) -> str:
    """Find a parcel."""
    return backend.use_sync("track", order)


@function_tool
async def send_mail(to: str) -> str:
    """Write to a customer."""
    return await backend.use("send_mail", to)


@function_tool(needs_approval=True)
async def refund(order: str, cents: int) -> str:
    """Pay money back."""
    return await backend.use("refund", order, cents)


@function_tool
async def search(topic: str) -> str:
    """Search the library."""
    return await backend.use("search", topic)


def desk():
    research = agent("researcher", tools=[search]).as_tool("research", "Study a topic.")
    return agent("desk", tools=[look_up, track, send_mail, refund, research])


def extractor():
    return agent("extractor", output_type=backend.Invoice)


@dataclass
class Person:
    name: str
    notes: list[str] = field(default_factory=list)


@function_tool
def who_am_i(context: RunContextWrapper[Person]) -> str:
    return context.context.name


@function_tool
def note(context: RunContextWrapper[Person], text: str) -> str:
    context.context.notes.append(text)
    return "Noted."


@function_tool
def notes(context: RunContextWrapper[Person]) -> str:
    return " ".join(context.context.notes)


def personal():
    return agent("assistant", tools=[who_am_i, note, notes])


def personal_options(name_in):
    return {"deps": lambda ctx: Person(name_in(ctx))}


def triage():
    return agent("triage", handoffs=[agent("billing", tools=[refund])])


def with_mcp(url, name=None):
    return agent("clerk", mcp_servers=[MCPServerStreamableHttp({"url": url}, name=name)])


async def run_outside(agent, text):
    return (await Runner.run(agent, text)).final_output


def responses_model():
    return OpenAIResponsesModel(backend.MODEL, client())
