"""For the test that kills workers while they spend a tenant's budget. Each call to the test's server costs a cent."""

import asyncio
import os

from durabridge import App, Budget, Context, OverBudget, spend
from durabridge.engine.budgets import accounts

CALLS_ALLOWED = 300
CENT = "0.01"

app = App("spending", tenant_budget=Budget(usd=CALLS_ALLOWED / 100, per="month"))

if os.environ.get("BROKEN"):  # an engine that refuses nothing, and takes each total for a difference
    accounts.short_units = lambda *_: ()
    accounts.beyond = lambda amounts, base: amounts


async def call(number: int) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", int(os.environ["MODEL_PORT"]))
    writer.write(f"{os.getpid()}\n".encode())
    await reader.readline()
    spend(usd=CENT)
    writer.close()


@app.task(budget=Budget(usd=1))
async def agent(ctx: Context, reserves: bool) -> str:
    try:
        for number in range(15):
            await ctx.step(f"call {number}", call, number, reserve={"usd": CENT} if reserves else None)
    except OverBudget:
        return "refused"
    return "done"
