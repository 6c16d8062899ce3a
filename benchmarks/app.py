"""What the benchmarks serve: default settings, with authentication on."""

import asyncio
import time

from durabridge import App, Context, Identity, StaticTokens

ANN = Identity("bench", "ann")


async def conformance_echo(ctx: Context, text: str) -> str:
    return text


async def chunks(ctx: Context, count: int) -> None:
    for _ in range(count):
        await ctx.write("token ")


async def chat(ctx: Context, tokens: int, rate: float, began: float) -> None:
    async def model() -> None:
        for number in range(tokens):
            if (early := began + number / rate - time.monotonic()) > 0:
                await asyncio.sleep(early)
            await ctx.write("token ")

    await ctx.step("model", model)


async def add_one(number: int) -> int:
    return number + 1


async def steps(ctx: Context, count: int, ask: bool = False) -> int:
    number = 0
    for index in range(count):
        number = await ctx.step(f"step-{index}", add_one, number)
    if ask:
        await ctx.ask("go", "Go on?")
    return number


async def sleeper(ctx: Context) -> None:
    await ctx.sleep("a day", 86_400)


def make_app(store=None, **options):
    app = App("bench", store=store, auth=StaticTokens({"ann-token": ANN}), **options)
    for task in (conformance_echo, chunks, chat, steps, sleeper):
        app.task(task)
    return app


app = make_app()
