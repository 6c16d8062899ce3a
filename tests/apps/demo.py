"""What other SDKs' clients are pointed at."""

import asyncio

from durabridge import App
from tests.apps.crashing import hold
from tests.shop import add_tasks

app = add_tasks(App("shop"), gate=lambda: asyncio.sleep(0))


@app.task
async def forever(ctx):
    await ctx.write("started")
    await ctx.receive("never")


@app.task
async def outlast(ctx) -> str:
    """Finishes only in a process that has RELEASED set."""
    print("A task's output, which must not reach a client")
    name = await ctx.ask("name", "Your name?")
    await ctx.step("hold", hold)
    return f"Hello, {name}"
