"""The tools that `@modelcontextprotocol/conformance` asks of a server for its task scenarios."""

import asyncio
from typing import Annotated

from pydantic import BaseModel, Field

from durabridge import App, Ask, Context, Hints, TaskError


class Confirmation(BaseModel):
    confirm: bool


class Name(BaseModel):
    name: str


def add_mcp_runner_tools(app: App) -> None:
    @app.task(background=False, hints=Hints(read_only=True))
    async def greet(ctx: Context, name: str) -> str:
        """Greet someone."""
        return f"Hello, {name}!"

    @app.task
    async def slow_compute(ctx: Context, seconds: Annotated[float, Field(ge=0, le=3600)] = 1, label: str = "") -> str:
        """Take some time."""
        await ctx.sleep("compute", seconds)
        return f"Computed {label} in {seconds:g} s."

    @app.task(background=True)
    async def failing_job(ctx: Context) -> str:
        """End with the tool's own error."""
        raise TaskError("The job failed, as it always does.")

    @app.task
    async def protocol_error_job(ctx: Context) -> str:
        """End with an internal error."""
        raise RuntimeError("This job always breaks.")

    @app.task
    async def confirm_delete(ctx: Context, filename: str) -> str:
        """Ask one question. Nothing is deleted."""
        answer = await ctx.ask("confirm", f"Delete {filename}?", Confirmation)
        return f"{'Deleted' if answer.confirm else 'Kept'} {filename}."

    @app.task
    async def multi_input(ctx: Context) -> str:
        """Ask two questions at once."""
        who, sure = await asyncio.gather(ctx.ask("name", "Your name?", Name), ctx.ask("confirm", "Sure?", Confirmation))
        return f"{who.name} is {'sure' if sure.confirm else 'not sure'}."

    @app.task
    async def test_tool_with_task(ctx: Context, name: Annotated[str, Ask("Your name?")]) -> str:
        """Ask for a name before the task exists."""
        return f"Hello, {name}!"
