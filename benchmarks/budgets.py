"""What usage and budgets cost a step: `python -m benchmarks.budgets [STORE_URL]`. It needs an empty store."""

import asyncio
import sys
import tempfile
import time
from collections import Counter

from durabridge import Admission, App, Budget, Host, Identity, Settings, spend

ANN = Identity("acme", "ann")
STEPS = 300
PLENTY = 10**12
TENANTS = Budget(tokens=PLENTY, per="month")
CASES = {
    "no usage, no budget": ({}, {"tokens": 0}),
    "usage, no budget": ({}, {"tokens": 10}),
    "a task's budget": ({"budget": Budget(tokens=PLENTY)}, {"tokens": 10}),
    "a tenant's budget": ({"tenant_budget": TENANTS}, {"tokens": 10}),
    "both, with reserve=": ({"budget": Budget(tokens=PLENTY), "tenant_budget": TENANTS}, {"tokens": 10, "most": 20}),
}


async def think(tokens: int) -> None:
    spend(tokens=tokens)


async def steps(ctx, tokens: int, most: int = 0) -> None:
    for number in range(STEPS):
        await ctx.step(f"think {number}", think, tokens, reserve={"tokens": most})


async def parent(ctx, count: int) -> None:
    await asyncio.gather(*(ctx.run(child, number=number) for number in range(count)))


async def child(ctx, number: int) -> None:
    await ctx.step("think", think, 10, reserve={"tokens": 20})


async def main(url):
    budgets, operations = {}, Counter()

    class Budgeting(Host):
        async def admit(self, identity, request):
            return await self.supervisor.create(identity, request, **budgets)

    def counted(name, operation):
        def call(*arguments):
            operations[name] += 1
            return operation(*arguments)

        return call

    async def measure(title, count, name, arguments):
        operations.clear()
        began, cpu = time.perf_counter(), time.process_time()
        key = (await running.gateway.start(ANN, Admission(name, arguments))).key
        view = await running.gateway.wait(ANN, key, lambda status: False, 600)
        assert view.status.state == "completed", view.status
        wall, cpu = (1000 * it / count for it in (time.perf_counter() - began, time.process_time() - cpu))
        commits, reads = operations["commit"] / count, operations["get"] / count
        print(f"{title:24} {wall:6.2f} ms, {cpu:6.2f} ms of CPU, {commits:5.2f} commits, {reads:5.2f} reads")

    app = App("budgets", store=url, host=Budgeting, settings=Settings(max_unfinished_tasks=10_000))
    for task in (steps, parent, child):
        app.task(task)
    async with app.running(bridges=False) as running:
        for name in ("commit", "get"):
            setattr(running.store, name, counted(name, getattr(running.store, name)))
        print("For each step:")
        for title, (budgets, arguments) in CASES.items():  # noqa: B007
            await measure(title, STEPS, "steps", arguments)
        print("For each child, under both budgets:")
        for count in (250, 1000):
            await measure(f"{count:,} children", count, "parent", {"count": count})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/tasks.db"))
