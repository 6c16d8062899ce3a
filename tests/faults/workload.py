"""The task that the simulation runs. It follows a plan, and so do its children."""

import asyncio
import itertools
from dataclasses import dataclass

from durabridge import (
    ActionFailed,
    Approval,
    Denied,
    Done,
    Expired,
    Limit,
    Retry,
    StepFailed,
    TaskError,
    idempotency_key,
)
from durabridge.engine.catalogue.definition import Definition
from durabridge.engine.catalogue.registry import Registry
from durabridge.engine.schedules.declaration import Schedule
from tests.faults.simulation import LEASE
from tests.support import BOB

LIMITS = {"limited step": Limit("one", at_once=1), "rationed step": Limit("few", per_minute=3, at_once=2)}
TICK_SECONDS = 3
STEPS = ("step", "long step", "retried step", *LIMITS)
ACTIONS = ("action", "doubtful action", "unreconciled action", "idempotent action", "approved action")
WAITS = ("ask", "ask in a hurry", "receive", "sleep")
WAYS = ("run", "run in a hurry", "run as cleanup", "start and wait", "start and cancel", "start and forget")
TIMEOUTS = (0.3, 2, 8)


@dataclass(frozen=True)
class Plan:
    """The calls of a stage run side by side. `cancel_at` counts the task's commits.

    A call is a `Child` or a word. Only a cancel or a deadline ends the call "hold". If any plan has
    `ticks`, a schedule runs beside them all.
    """

    stages: list[list["str | Child"]]
    fails: bool = False
    timeout: float | None = None
    cancel_at: int | None = None
    webhook: bool = False
    ticks: bool = False

    @property
    def calls(self):
        return {f"{i}.{j}": kind for i, stage in enumerate(self.stages) for j, kind in enumerate(stage)}


@dataclass(frozen=True)
class Child:
    way: str
    plan: Plan


def registry_for(plans, history):
    """A task's one argument is its path: the name of a plan, and then of each call that leads to it."""
    registry, numbers = Registry(), itertools.count()

    async def job(ctx, path: str) -> dict | None:
        root, *calls = path.split("/")
        plan = plans[root]
        for name in calls:
            plan = plan.calls[name].plan
        results = await Job(ctx, path, history, numbers).run(plan.stages, plan.fails)
        return results if calls else None

    async def tick():
        pass

    registry.add(Definition(tick))
    for timeout in (None, *TIMEOUTS):
        registry.add(Definition(job, name=task_name(timeout), timeout=timeout))
    return registry


def schedules_for(plans, registry):
    has_ticks = any(plan.ticks for plan in plans.values())
    return [Schedule(registry, "tick", f"*/{TICK_SECONDS} * * * * *", owner=BOB, overlap=True)] * has_ticks


def task_name(timeout):
    return f"job-{round(timeout * 1000)}" if timeout else "job"


class Job:
    """One run of the task's function."""

    def __init__(self, ctx, path, history, numbers):
        self.ctx, self.path, self.history, self.numbers = ctx, path, history, numbers
        self.process = ctx.state

    @property
    def task(self):
        """Not an attribute, since an approval binds all that the action's `self` holds."""
        return self.history.tasks[self.ctx.key]

    async def run(self, stages, fails):
        results = {}
        for i, stage in enumerate(stages):
            await self.ctx.write(f"[{i}]")
            calls = {f"{i}.{j}": self.call(f"{i}.{j}", kind) for j, kind in enumerate(stage)}
            results |= zip(calls, await asyncio.gather(*calls.values()), strict=True)
        if fails:
            raise TaskError("As planned.")
        await self.ctx.attach("results", results)
        return results

    async def call(self, name, kind):
        ctx = self.ctx
        try:
            if isinstance(kind, Child):
                return await self.child(name, kind)
            if kind in STEPS:
                return await ctx.step(name, self.step, name, kind, retry=Retry(delay=0.5), limit=LIMITS.get(kind))
            if kind in ACTIONS:
                options = {
                    "idempotent": kind == "idempotent action",
                    "approval": Approval(self.path) if kind == "approved action" else None,
                    "reconcile": None if kind in ("unreconciled action", "idempotent action") else self.reconcile,
                }
                await ctx.action(name, self.act, name, kind, undo=self.undo, **options)
                return "done"
            if kind in ("receive", "hold"):
                return await ctx.receive(name)
            if kind == "sleep":
                return await ctx.sleep(name, 1)
            return await ctx.ask(name, self.path, timeout=1 if kind == "ask in a hurry" else None)
        except (StepFailed, Denied, Expired) as error:
            return type(error).__name__

    async def child(self, name, child):
        ctx, task, path = self.ctx, task_name(child.plan.timeout), f"{self.path}/{name}"
        if child.way == "run":
            return await ctx.run(task, path=path)
        if child.way == "run in a hurry":
            try:
                async with asyncio.timeout(2) as patience:
                    return await ctx.run(task, path=path)
            except TimeoutError:
                if patience.expired():
                    return "given up"
                raise
        if child.way == "run as cleanup":
            try:
                await ctx.sleep(name, 1)
            finally:
                result = await ctx.run(task, path=path)
            return result
        handle = await ctx.start(task, path=path)
        if child.way == "start and forget":
            return "forgotten"
        await ctx.sleep(name, 1)
        if child.way == "start and cancel":
            await handle.cancel()
        return await handle

    async def step(self, name, kind):
        number, task = next(self.numbers), self.task
        self.history.note(self.process, f"begins step {name}")
        if task.holder is self.process:  # one that has lost its lease cannot know what was recorded since
            self.history.require(not task.is_settled("calls", name), "A recorded step never runs again")
        task.steps_in_flight[self.process] += 1
        attempt = self.history.note_attempt(self.process, task, LIMITS.get(kind))
        try:
            await self.ctx.write(f"<{number}")
            await self.ctx.attach(name, [f"<{number}>"])
            await self.ctx.progress(f"At {name}")
            await asyncio.sleep(1.5 * LEASE if kind == "long step" else 0.2)
            if kind == "retried step" and not task.call("calls", name):
                raise ConnectionError
            await self.ctx.write(">")
            return f"<{number}>"
        except asyncio.CancelledError:
            await asyncio.sleep(0.3)  # slow to clean up
            raise
        finally:
            task.steps_in_flight[self.process] -= 1
            attempt.is_over = True

    async def act(self, name, kind):
        task, require = self.task, self.history.require
        self.history.note(self.process, f"dispatches {name}")
        effect = task.effects[name]
        effect.keys.append(idempotency_key())
        require(task.call("actions", name), "Intent is committed before dispatch")
        require(len(effect.keys) == 1 or kind == "idempotent action", "An action is dispatched at most once")
        require(len(set(effect.keys)) == 1, "An idempotency key is stable")
        if kind == "approved action":
            require(b'"approved": true' in task.records.get(("mail", f"answer {name}"), b""), "Approval comes first")
        await asyncio.sleep(0.1)
        if effect.state == "void":
            raise ActionFailed
        if effect.state == "absent":
            effect.state = "done"
        await asyncio.sleep(0.1)
        if kind == "doubtful action":
            raise ConnectionError
        return name

    async def reconcile(self, name, kind):
        return look_up(self.task, name)

    async def undo(self, name):
        await asyncio.sleep(0.1)
        self.task.effects[name].state = "undone"


def look_up(task, name):
    """A worker that was paused may yet dispatch, so "it failed" is true only if that is refused from now on."""
    effect = task.effects[name]
    if effect.state == "absent":
        effect.state = "void"
    return ActionFailed() if effect.state == "void" else Done(name)
