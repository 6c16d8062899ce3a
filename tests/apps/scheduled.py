"""A schedule that ticks every second, for workers that get killed."""

import asyncio

from durabridge import App, Context, Host, Identity
from tests.apps.crashing import note


class SlowHost(Host):
    """So that many kills fall between the admission and the schedule's record of it."""

    async def admit(self, identity, request):
        key = await super().admit(identity, request)
        note(f"admitted {request.tick.at:.0f} {key}")
        await asyncio.sleep(0.4)
        return key


app = App("scheduled", host=SlowHost)


@app.task(hidden=True)
async def beat(ctx: Context) -> None:
    await ctx.step("note", note, f"ran {ctx.tick.at:.0f} {ctx.key}")


app.schedule(beat, "* * * * * *", owner=Identity("acme", "ann"), overlap=True)
