"""A task that stops in mid-sentence, until it runs in a process that has RELEASED set."""

import asyncio
import os

from durabridge import App

app = App("speaker")


@app.task
async def speak(ctx, ask: bool = False) -> None:
    async def generate():
        await ctx.write("second try" if "RELEASED" in os.environ else "first try")
        await ctx.progress("Speaking")
        if "RELEASED" not in os.environ:
            await asyncio.Event().wait()

    await ctx.step("intro", ctx.write, "Said: ")
    await ctx.step("generate", generate)
    if ask:
        await ctx.write(await ctx.ask("more", "Anything else?"))
