"""What other SDKs' clients are pointed at."""

import asyncio

from durabridge import App
from tests.shop import add_tasks

app = add_tasks(App("shop"), gate=lambda: asyncio.sleep(0))


@app.task
async def forever(ctx):
    await ctx.write("started")
    await ctx.receive("never")
