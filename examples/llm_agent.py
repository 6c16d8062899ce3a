"""A support agent on Pydantic AI that survives a crash at any point, and repeats no finished model call.

    pip install '.[all]' 'pydantic-ai-slim[anthropic]'
    export MODEL=anthropic:claude-sonnet-4-5
    durabridge serve examples/llm_agent.py --tokens examples/callers.toml --store sqlite:///support.db
    durabridge call http://127.0.0.1:8000 chat "Order A-1 came broken. Refund it." --token ann-token

The manager, with maria-token, decides refunds at /console. Without MODEL, Pydantic AI's test model plays along.
"""

import itertools
import os

from pydantic_ai import Agent, ModelMessage, ModelResponse, RunContext
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.wrapper import WrapperModel

from durabridge import App, Approval, Context, Denied, Retry, idempotency_key

app = App("support", description="Answers questions about orders, and refunds them.")
agent = Agent(os.environ.get("MODEL", "test"), deps_type=Context, instructions="You help customers with their orders.")


class Recorded(WrapperModel):
    """Makes each model call a step that streams its text. A replay gets the recorded response at once."""

    def __init__(self, ctx: Context):
        super().__init__(agent.model)
        self.ctx, self.numbers = ctx, itertools.count(1)

    async def request(self, messages, *options):
        # The messages hold timestamps that differ in a replay, so they are not the step's arguments.
        async def stream() -> ModelResponse:
            async with self.wrapped.request_stream(messages, *options) as response:
                async for event in response:
                    match event:
                        case PartStartEvent(part=TextPart(content=text)):
                            await self.ctx.write(text)
                        case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                            await self.ctx.write(text)
            return response.get()

        return await self.ctx.step(f"model-{next(self.numbers)}", stream, retry=Retry(attempts=5))


def find_order(order: str) -> dict[str, str | int]:
    return {"order": order, "item": "teapot", "cents": 4000}


def track_parcel(order: str) -> str:
    return "Delivered on Monday."


def pay_back(order: str, cents: int) -> str:
    return f"Refunded {cents} cents, with the reference {idempotency_key()[:8]}."


def step_name(run: RunContext[Context]) -> str:
    return f"{run.tool_name}-{len(run.messages)}-{run.tool_call_id}"


@agent.tool
async def look_up(run: RunContext[Context], order: str) -> dict[str, str | int]:
    """What was ordered, and its price."""
    return await run.deps.step(step_name(run), find_order, order)


@agent.tool
async def track(run: RunContext[Context], order: str) -> str:
    """Where the order's parcel is."""
    return await run.deps.step(step_name(run), track_parcel, order)


@agent.tool
async def refund(run: RunContext[Context], order: str, cents: int) -> str:
    """Pay money back. A manager must approve."""
    approval = Approval(f"Refund order {order}?", {"order": order, "cents": cents}, approvers=["maria"], tool="refund")
    try:
        return await run.deps.action(step_name(run), pay_back, order, cents, approval=approval)
    except Denied as denial:
        return str(denial)


@app.task
async def chat(ctx: Context, message: str) -> None:
    """Talk to support. Keep the conversation's id, and it remembers."""
    history = [it for turn in await ctx.earlier("transcript", list[ModelMessage]) for it in turn]
    with ctx.parkable():  # so that waiting for the manager costs nothing
        result = await agent.run(message, model=Recorded(ctx), deps=ctx, message_history=history)
    await ctx.step("transcript", result.new_messages, returns=list[ModelMessage])
