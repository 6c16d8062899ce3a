"""How much Redis memory does a finished task take? `python benchmarks/size.py redis://127.0.0.1:PORT`

It leaves its tasks behind, so give it a server that is there for this alone.
"""

import asyncio
import sys

from redis.asyncio import Redis

from durabridge import Admission, App, Identity, State

TASKS = 500
CALLER = Identity("bench", "bench")

app = App("size", store=sys.argv[1])


@app.task
async def echo(ctx, text: str, steps: int) -> str:
    for index in range(steps):
        await ctx.step(f"step-{index}", str, text)
    return text


async def main():
    async with Redis.from_url(app.store) as redis, app.running(bridges=False) as running:

        async def in_use():
            memory = await redis.info("memory")
            return memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"]

        async def run(steps):
            view = await running.gateway.start(CALLER, Admission("echo", {"text": "x" * 100, "steps": steps}))
            async for _ in running.gateway.follow(CALLER, view.key, 0):
                if (await running.gateway.get(CALLER, view.key)).status.state is State.COMPLETED:
                    return

        await run(1)  # connections and scripts are not a task's cost
        for steps in (0, 10):
            before = await in_use()
            for _ in range(TASKS // 50):
                await asyncio.gather(*(run(steps) for _ in range(50)))
            print(f"{steps} steps: {(await in_use() - before) / TASKS:,.0f} bytes a task")


asyncio.run(main())
