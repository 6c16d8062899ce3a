"""Harmless tasks for conformance runs. Serve `app`, or call `add_fixtures` on an app of your own."""

import asyncio
import secrets
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Final

from pydantic import Field

from durabridge import App, Approval, Context, Denied, Done, TaskError
from durabridge_conformance import jobs
from durabridge_conformance.mcp_runner import add_mcp_runner_tools

PROCESS: Final = secrets.token_hex(4)
HOLD_SECONDS: Final = 600  # an action cannot be canceled, so one that no restart cuts off must end by itself

Seconds = Annotated[float, Field(ge=0, le=jobs.MAX_SECONDS)]


def add_fixtures(app: App) -> App:
    """Call this after your own tasks are registered, since the first task is an A2A agent's default."""
    functions: list[Callable[..., Awaitable[object]]] = [echo, count, wait, ask, fail, act, expire, refer, undo]
    for name, fn in zip(jobs.FIXTURES + jobs.FURTHER_FIXTURES, functions, strict=True):
        app.task(name=name)(fn)
    return app


async def echo(ctx: Context, text: str) -> str:
    """Conformance fixture: returns its text."""
    return text


async def count(
    ctx: Context,
    to: Annotated[int, Field(ge=1, le=3000)],
    pause: Annotated[float, Field(ge=0, le=60)] = 0,
    until_restart: bool = False,
) -> None:
    """Conformance fixture: streams a line for each number."""

    async def write(number: int) -> str:
        await ctx.write(f"{number} {PROCESS}\n")
        await asyncio.sleep(pause)
        return PROCESS

    first = await ctx.step("1", write, 1)
    await ctx.progress(jobs.UNDER_WAY)
    for number in range(2, to + 1):
        if await ctx.step(str(number), write, number) != first and until_restart:
            break


async def wait(ctx: Context, seconds: Seconds) -> str:
    """Conformance fixture: waits for a timer."""
    await ctx.sleep("timer", seconds)
    return "done"


async def ask(ctx: Context, questions: Annotated[int, Field(ge=1, le=5)] = 1, together: bool = False) -> str:
    """Conformance fixture: asks for words, and returns them."""
    asks = (ctx.ask(f"word-{number}", f"Word {number}?") for number in range(1, questions + 1))
    return " ".join(await asyncio.gather(*asks) if together else [await it for it in asks])


async def fail(ctx: Context, public: bool) -> None:
    """Conformance fixture: fails, with an error for the client or with a private one."""
    raise TaskError(jobs.PUBLIC_ERROR) if public else RuntimeError(jobs.PRIVATE_ERROR)


async def act(ctx: Context, approval: bool = False, until_restart: bool = False) -> str:
    """Conformance fixture: an action that adds a mark to a temporary file. Returns the number of marks."""
    tally = Path(tempfile.gettempdir(), f"durabridge-conformance-{ctx.key}")

    async def dispatch(private: str) -> None:
        with tally.open("a") as file:
            file.write("x")
        if until_restart and tally.stat().st_size == 1:
            await ctx.progress(jobs.UNDER_WAY)
            await asyncio.sleep(HOLD_SECONDS)

    def marks() -> int:
        return tally.stat().st_size if tally.exists() else 0

    private = await ctx.step("look-up", lambda: jobs.PRIVATE_VALUE)
    with suppress(Denied):
        asking = Approval("Go ahead?") if approval else None
        await ctx.action("mark", dispatch, private, approval=asking, reconcile=lambda _: Done())
    dispatched = await ctx.step("count", marks)
    await ctx.step("tidy", lambda: tally.unlink(missing_ok=True))
    return f"dispatched {dispatched}"


async def expire(ctx: Context, seconds: Annotated[Seconds, Field(gt=0)]) -> str:
    """Conformance fixture: asks for an approval that expires, and says what came of it."""
    return await _decision(ctx, Approval("Go ahead?", timeout=seconds))


async def refer(ctx: Context, approver: str) -> str:
    """Conformance fixture: asks someone else for an approval, and says what came of it."""
    return await _decision(ctx, Approval("Go ahead?", approvers=[approver]))


async def _decision(ctx: Context, approval: Approval) -> str:
    try:
        await ctx.approve("decision", approval)
    except Denied as denial:
        return "expired" if denial.expired else "denied"
    return "approved"


async def undo(ctx: Context, seconds: Annotated[float, Field(ge=0, le=600)]) -> None:
    """Conformance fixture: waits to be canceled, after an action whose undo takes some time."""

    async def hold() -> None:
        pass

    async def release(_: None) -> None:
        await asyncio.sleep(seconds)

    await ctx.action("hold", hold, idempotent=True, undo=release)
    await ctx.progress(jobs.UNDER_WAY)
    await ctx.sleep("timer", jobs.MAX_SECONDS)


app = add_fixtures(App("conformance", description="Harmless tasks for conformance runs."))
add_mcp_runner_tools(app)
