from dataclasses import dataclass, field

from openai import AsyncOpenAI, DefaultAsyncHttpxClient
from pydantic_ai import Agent, DeferredToolRequests, RunContext, Tool, ToolOutput
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.adapters import backend


def model(name=backend.MODEL):
    http = DefaultAsyncHttpxClient(trust_env=False, verify=False)
    client = AsyncOpenAI(base_url=f"{backend.url()}/v1", api_key="dummy", max_retries=0, http_client=http)
    return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client))


def agent_for(role, **options):
    return Agent(**{"model": model(), "instructions": lambda: backend.instructions(role)} | options)


async def look_up(order: str) -> str:
    return await backend.use("look_up", order)


def track(order: str) -> str:
    return backend.use_sync("track", order)


async def send_mail(to: str) -> str:
    return await backend.use("send_mail", to)


async def refund(order: str, cents: int) -> str:
    return await backend.use("refund", order, cents)


REFUND = Tool(refund, requires_approval=True)


async def search(topic: str) -> str:
    return await backend.use("search", topic)


def desk():
    researcher = agent_for("researcher", tools=[search])
    tools = [look_up, track, send_mail, Tool(refund, requires_approval=True)]
    agent = agent_for("desk", name="desk", tools=tools, output_type=[str, DeferredToolRequests])

    @agent.tool
    async def research(ctx: RunContext, topic: str) -> str:
        return (await researcher.run(topic, usage=ctx.usage)).output

    return agent


def extractor():
    return agent_for("extractor", output_type=backend.Invoice)


@dataclass
class Person:
    name: str
    notes: list[str] = field(default_factory=list)


def personal():
    agent = agent_for("assistant", deps_type=Person)

    @agent.tool
    def who_am_i(ctx: RunContext[Person]) -> str:
        return ctx.deps.name

    @agent.tool
    def note(ctx: RunContext[Person], text: str) -> str:
        ctx.deps.notes.append(text)
        return "Noted."

    @agent.tool
    def notes(ctx: RunContext[Person]) -> str:
        return " ".join(ctx.deps.notes)

    return agent


def personal_options(name_in):
    return {"deps": lambda ctx: Person(name_in(ctx))}


def triage():
    billing = agent_for("billing", tools=[Tool(refund, requires_approval=True)])

    async def hand_over(ctx: RunContext, team: str) -> str:
        return (await billing.run(message_history=ctx.messages[:-1], usage=ctx.usage)).output

    return agent_for("triage", output_type=[str, ToolOutput(hand_over, name="transfer")])


def with_mcp(url, name=None):
    return agent_for("clerk", toolsets=[MCPToolset(url, id=name)])


async def run_outside(agent, text):
    return (await agent.run(text)).output
