"""Random programs made of ordinary Python, and an interpreter that notes all that they observe.

A program is a tree of tuples. It uses only what the first release had, so that it runs there too.
"""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import anyio

from durabridge import Approval, Declined, Denied, Expired, Retry, StepFailed

SECONDS = (0.01, 0.05, 0.2, 0.5, 2)
CAUGHT = (StepFailed, Denied, Declined, Expired, TimeoutError, LookupError, ExceptionGroup)
LEAVES = {
    "step": 6,
    "sync step": 1,
    "failing step": 2,
    "retried step": 1,
    "action": 2,
    "approved action": 1,
    "ask": 2,
    "receive": 1,
    "ctx.sleep": 1,
    "sleep": 4,
    "long sleep": 0.3,
    "thread": 2,
    "spin": 0.4,
    "put": 1,
    "get": 1,
    "write": 1,
    "attach": 0.4,
    "raise": 0.4,
}
JOINS = {"gather": 3, "gather all": 1, "task group": 2, "anyio group": 0.5, "race": 2, "wait": 1, "as completed": 0.5}
BLOCKS = {"timeout": 2, "wait_for": 1.5, "fail_after": 0.7, "move_on_after": 0.7}
BLOCKS |= {"lock": 1, "try": 3, "finally": 2, "async with": 1, "loop": 1}
ANYIO = ("anyio group", "fail_after", "move_on_after")


@dataclass(frozen=True)
class Where:
    depth: int = 0
    in_lock: bool = False  # which would deadlock
    in_anyio: bool = False  # which cancels cleanup too, and does not know its own cancel once `gather` has hidden it


def generate(chance, where=Where()):
    """A list of statements."""
    return [_statement(chance, where) for _ in range(chance.choice((1, 1, 2) if where.depth else (1, 2, 2, 3)))]


def _statement(chance, where):
    weights = chance.choices([LEAVES, JOINS, BLOCKS], [(1, 3, 3), (3, 1, 2), (5, 1, 1), (1, 0, 0)][where.depth])[0]
    [kind] = chance.choices(list(weights), list(weights.values()))
    if (kind == "lock" and where.in_lock) or (kind in ("finally", "async with") and where.in_anyio):
        kind = "try"
    if kind == "gather all" and where.in_anyio:
        kind = "gather"
    inner = replace(
        where, depth=where.depth + 1, in_lock=where.in_lock or kind == "lock", in_anyio=where.in_anyio or kind in ANYIO
    )
    bodies = 0 if weights is LEAVES else 1 if weights is BLOCKS else chance.choice((2, 2, 3))
    return (kind, chance.choice(SECONDS), *(generate(chance, inner) for _ in range(bodies)))


class Interpreter:
    """One call of the task's function. `world` is all that is outside it, and `seen` all that it observes."""

    def __init__(self, ctx, world, seen):
        self.ctx, self.world, self.seen = ctx, world, seen
        self.lock, self.queue = asyncio.Lock(), asyncio.Queue()

    async def run(self, program):
        for index, statement in enumerate(program):
            await self.attempt([statement], f"{index}")
        return len(self.seen)

    async def see(self, *what):
        await self.ctx.write("")  # which raises if the function is only being unwound
        self.seen.append(what)

    async def block(self, statements, path):
        for index, (kind, seconds, *bodies) in enumerate(statements):
            name = f"{path}.{index}"
            if kind in LEAVES:
                value = await self.leaf(kind, name, seconds)
            elif kind in JOINS:
                value = await self.join(kind, name, seconds, bodies)
            else:
                value = await self.enclose(kind, name, seconds, *bodies)
            await self.see(name, kind, value)
        return path

    async def attempt(self, statements, path):
        try:
            await self.block(statements, path)
        except CAUGHT as error:
            await self.see(path, "caught", describe(error))

    async def leaf(self, kind, name, seconds):
        ctx, world = self.ctx, self.world
        so_far = len(self.seen)  # as an argument, it shows the engine any difference in what came before
        match kind:
            case "step":
                return await ctx.step(name, world.work, so_far)
            case "sync step":
                return await ctx.step(name, world.draw)
            case "failing step":
                return await ctx.step(name, world.fail, 1)
            case "retried step":
                return await ctx.step(name, world.fail, 0.6, retry=Retry(delay=seconds))
            case "action" | "approved action":
                approval = Approval("May I?") if kind == "approved action" else None
                return await ctx.action(name, world.act, name, approval=approval, reconcile=world.find, undo=world.undo)
            case "ask":
                return await ctx.ask(name, "Well?", timeout=seconds if seconds > 0.3 else None)
            case "receive":
                world.expect(name)
                return await ctx.receive(name)
            case "ctx.sleep":
                return await ctx.sleep(name, seconds)
            case "sleep" | "long sleep":
                return await asyncio.sleep(seconds if kind == "sleep" else 90)
            case "thread":
                return await asyncio.to_thread(len, name)
            case "spin":
                for _ in range(300 if seconds > 1 else 3):
                    await asyncio.sleep(0)
                return None
            case "put":
                return self.queue.put_nowait(name)
            case "get":
                return await asyncio.wait_for(self.queue.get(), seconds)
            case "write":
                return await ctx.write(f"({name})")
            case "attach":
                return await ctx.attach(name, [so_far])
            case "raise":
                raise LookupError(name)

    async def join(self, kind, name, seconds, bodies):
        paths = [f"{name}/{index}" for index in range(len(bodies))]
        if kind in ("task group", "anyio group"):
            async with asyncio.TaskGroup() if kind == "task group" else anyio.create_task_group() as group:
                for body, path in zip(bodies, paths, strict=True):
                    if kind == "task group":
                        group.create_task(self.block(body, path))
                    else:
                        group.start_soon(self.block, body, path)
            return None
        branches = [self.block(body, path) for body, path in zip(bodies, paths, strict=True)]
        if kind == "as completed":
            return [await it for it in asyncio.as_completed(branches)]
        tasks = [asyncio.create_task(it) for it in branches]
        if kind == "gather":
            return await asyncio.gather(*tasks)
        if kind == "gather all":
            return [describe(it) for it in await asyncio.gather(*tasks, return_exceptions=True)]
        limit = {"return_when": asyncio.FIRST_COMPLETED} if kind == "race" else {"timeout": seconds}
        done, pending = await asyncio.wait(tasks, **limit)
        were_done = [tasks.index(task) for task in done]
        for task in pending if seconds != 0.05 else ():  # some leave the losers running
            task.cancel()
        return were_done

    async def enclose(self, kind, name, seconds, body):
        match kind:
            case "timeout":
                async with asyncio.timeout(seconds):
                    return await self.block(body, name)
            case "wait_for":
                return await asyncio.wait_for(self.block(body, name), seconds)
            case "fail_after" | "move_on_after":
                with getattr(anyio, kind)(seconds) as scope:
                    await self.block(body, name)
                return scope.cancelled_caught
            case "lock":
                async with self.lock:
                    return await self.block(body, name)
            case "try":
                return await self.attempt(body, name)
            case "finally":
                await self.see(name, "holds")
                try:
                    return await self.block(body, name)
                finally:
                    await self.release(name)
            case "async with":
                async with self.holding(name):
                    return await self.block(body, name)
            case "loop":
                return [await self.block(body, f"{name}*{round}") for round in range(2)]

    @asynccontextmanager
    async def holding(self, name):
        await self.see(name, "holds")
        try:
            yield
        finally:
            await self.release(name)

    async def release(self, name):
        await self.see(name, "releases")
        await self.see(name, "released", await self.ctx.step(f"{name} release", self.world.release, name))


def describe(value):
    if isinstance(value, ExceptionGroup):
        return [describe(it) for it in value.exceptions]
    if isinstance(value, BaseException):
        return type(value).__name__, str(value), type(value.__cause__).__name__
    return value
