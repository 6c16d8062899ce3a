"""Tasks of many shapes, as the first release left them. Their names and arguments are stored, so leave them."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from a2a import types as a2a
from a2a.server.agent_execution import AgentExecutor
from pydantic import BaseModel

from durabridge import App, Approval, Retry, Settings, StepFailed, TaskError
from durabridge_a2a.executor import add_executor, ctx_of


class Order(BaseModel):
    day: date
    tags: set[str]


@dataclass
class Line:
    text: str
    order: Order


class World:
    def __init__(self, is_down):
        self.is_down, self.calls = is_down, []

    async def do(self, *what) -> str:
        self.calls.append(what[0])
        return what[0]

    async def reach(self, what) -> str:
        if self.is_down:
            raise KeyError(what)
        return await self.do(what)

    async def hang(self, what) -> str:
        if self.is_down:
            await asyncio.Event().wait()
        return await self.do(what)


def make_app(store, clock, world):
    app = App("shapes", store=store, clock=clock, bridges=[], settings=Settings(poll_seconds=0.005, shutdown_seconds=0))

    @app.task
    async def branches(ctx):
        async def speak(word, seconds):
            await ctx.write(f"[{word}")
            await asyncio.sleep(seconds)
            await ctx.write("]")

        async def branch(word, seconds):
            await ctx.step(word, speak, word, seconds)
            await ctx.write(word.upper())

        await ctx.write("> ")
        await asyncio.gather(branch("slow", 0.1), branch("quick", 0))
        await ctx.map("each", world.do, ["a", "b", "c"], concurrency=2)
        await ctx.write(await ctx.ask("q", "?"))

    @app.task
    async def race(ctx):
        racers = [asyncio.create_task(ctx.sleep("nap", 10**6)), asyncio.create_task(ctx.step("win", world.do, "win"))]
        await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        racers[0].cancel()
        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(ctx.step("sibling", world.hang, "sibling"))
                group.create_task(ctx.step("fails", world.reach, "fails"))
        return await ctx.ask("q", "?")

    @app.task
    async def timed_out(ctx):
        try:
            price = await asyncio.wait_for(ctx.step("quote", world.hang, "900"), 0.05)
        except TimeoutError:
            price = await ctx.step("fallback", world.do, "10")
        await ctx.ask("q", "?")
        return price

    @app.task
    async def errors(ctx):
        try:
            await ctx.step("fails", world.reach, "stock")
        except KeyError:  # which did not match then, and so must not now
            said = "the other branch"
        except StepFailed as error:
            said = await ctx.step("report", world.do, str(error))
        await ctx.ask("q", "?")
        return said

    @app.task
    async def values(ctx):
        order = await ctx.step("order", lambda: Order(day=date(2026, 1, 2), tags={"x", "y"}), returns=Order)
        lines = [{"n": n, "line": Line(f"é{n}", order), "raw": b"\xff", 1.5: None} for n in range(40)]
        await ctx.step("notify:customer", world.do, "told", lines)
        await ctx.attach("lines", len(lines))
        await ctx.ask("q", "?")
        return order.day.isoformat()

    @app.task
    async def approved(ctx):
        approval = Approval("Pay?", notify=lambda notice: world.do("notified"))
        return await ctx.action("q", world.do, "paid", approval=approval)

    @app.task
    async def half_undone(ctx):
        await ctx.action("first", world.do, "first", undo=world.reach, retry=Retry(attempts=1))
        await ctx.action("second", world.do, "second", undo=world.do)
        raise TaskError("No.")

    class Executor(AgentExecutor):
        async def execute(self, context, queue):
            turn = "second turn" if context.current_task else "first turn"
            await ctx_of(context).step("look", world.do, turn)
            state = "TASK_STATE_COMPLETED" if context.current_task else "TASK_STATE_INPUT_REQUIRED"
            await queue.enqueue_event(a2a.TaskStatusUpdateEvent(status=a2a.TaskStatus(state=state)))

        async def cancel(self, context, queue):
            pass

    add_executor(app, Executor(), name="executor")
    return app
