"""For the tests with several servers and workers."""

import asyncio
import os

from durabridge import ActionFailed, App, Context, Done, StepFailed
from tests.apps.crashing import note

app = App("fleet")


async def charge(key: str) -> str:
    """The note is the effect."""
    await asyncio.sleep(0.02)
    note(f"dispatched {key}")
    return key


def find_charge(key):
    with open("ran.log", "a+") as log:
        log.seek(0)
        return Done(key) if f"dispatched {key}\n" in log.read() else ActionFailed("Not charged")


@app.task(version=os.environ.get("VERSION", 1))
async def pay(ctx: Context, text: str) -> str:
    await ctx.write("paying ")
    await ctx.step("prepare", asyncio.sleep, 0.1)
    try:
        await ctx.action("charge", charge, ctx.key, reconcile=find_charge)
    except StepFailed:
        return f"{text} not charged"
    await ctx.step("finish", asyncio.sleep, 0.1)
    return f"{text} charged"


@app.task(version=os.environ.get("VERSION", 1))
async def chat(ctx: Context) -> None:
    await ctx.write("Hello, ")
    await ctx.write(await ctx.ask("name", "Your name?"))
    await ctx.progress(f"version {os.environ.get('VERSION', 1)} in {os.getpid()}")
    await ctx.step("linger", asyncio.Event().wait)
