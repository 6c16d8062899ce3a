"""A task that streams until its server is killed. Without the other bridges, a server starts quickly."""

import asyncio
import os

from durabridge import App


async def speak(ctx) -> None:
    async def generate():
        if "RELEASED" in os.environ:
            await ctx.write("second try")
        else:
            await ctx.write("first try")
            await asyncio.Event().wait()

    await ctx.step("intro", ctx.write, "Said: ")
    await ctx.step("generate", generate)


def make_app(store=None):
    app = App("speaker", store=store, bridges=["control"])
    app.task(speak)
    return app


app = make_app()
