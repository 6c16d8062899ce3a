"""The tasks of one app, for the official clients to drive, and the source of the smallest app."""

import asyncio
from typing import Any, Literal

from pydantic import BaseModel

from durabridge import Approval, Context, Denied, File, Rejected, TaskError

HELLO = """
from durabridge import App
app = App("hello")
@app.task
async def greet(ctx, name: str):
    return f"Hello, {name}!"
"""


class Total(BaseModel):
    count: int
    price: float


class Parcel(BaseModel):
    size: Literal["small", "large"]
    weight: int | None = None
    labels: list[str] = []


def transfer(amount, account):
    return f"paid {amount}"


def add_tasks(app, gate):
    @app.task
    async def echo(ctx: Context, text: str) -> str:
        """Say it back."""
        return text

    @app.task
    async def order(ctx, count: int, price: float = 1.5) -> Total:
        await ctx.attach("receipt.bin", b"\xff\x00")
        return Total(count=count, price=price)

    @app.task
    async def anything(ctx, value: Any = None, other: int = 0):
        return repr(value)

    @app.task
    async def slow(ctx) -> None:
        await ctx.progress("Thinking")
        await ctx.write("Hello, ")
        await ctx.step("hold", gate)
        await ctx.write("world")

    @app.task
    async def interview(ctx) -> str:
        return f"{await ctx.ask('name', 'Your name?')} is {await ctx.ask('age', 'Your age?', int)}"

    @app.task
    async def pack(ctx):
        return await asyncio.gather(ctx.ask("parcel", "What parcel?", Parcel), ctx.ask("rush", "Rush?", bool))

    @app.task
    async def pay(ctx, manager: bool = False):
        async def one(name, amount):
            approval = Approval(f"Pay {amount}?", {"amount": amount}, approvers=["bob"] if manager else None)
            try:
                return await ctx.action(name, transfer, amount, "MARKER-account", approval=approval)
            except Denied as denied:
                return f"{denied.by}: {denied.reason}"

        return await asyncio.gather(one("small", 5), one("large", 500))

    @app.task
    async def measure(ctx, file: File):
        await ctx.attach(file.name, await file.read(), media_type=file.media_type)
        return [file.name, file.media_type, file.size]

    @app.task
    async def sign_in(ctx):
        await ctx.attach("link", {"url": "https://id.example"})
        await ctx.ask("signed-in", "Sign in, then say so.", auth=True)
        return "welcome"

    @app.task
    async def fail(ctx, how: str):
        raise {"public": TaskError("Out of stock."), "reject": Rejected("Not my job.")}.get(how, KeyError("MARKER"))

    return app
