"""Steps that call the test's server under one limit. A minute is as long as the test says."""

import asyncio
import os

from durabridge import App, Limit, step
from durabridge.engine.limits import tally

tally.MINUTE = float(os.environ["MINUTE"])
LIMIT = Limit("api", per_minute=int(os.environ["PER_MINUTE"]), at_once=int(os.environ["AT_ONCE"]))

app = App("test")


@step(limit=LIMIT if os.environ["IS_LIMITED"] else ())
async def call(number: int) -> int:
    reader, writer = await asyncio.open_connection("127.0.0.1", int(os.environ["PORT"]))
    writer.write(b"%d\n" % os.getpid())
    await reader.readline()
    writer.close()
    return number


@app.task
async def work() -> int:
    return await call(1) + sum(await asyncio.gather(call(2), call(3)))
