"""An app whose process reads the time of day with an offset, which a test sets in the file `offset`."""

import asyncio
import time
from pathlib import Path

from durabridge import App, Context
from tests.apps.crashing import note

true_time = time.time
time.time = lambda: true_time() + float(Path("offset").read_text())

app = App("clocked")


async def charge() -> str:
    note("charged")
    while not Path("released").exists():
        await asyncio.sleep(0.01)
    return "receipt"


@app.task
async def pay(ctx: Context, text: str) -> str:
    return await ctx.action("charge", charge)
