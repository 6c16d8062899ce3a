"""A deployment with work for an operator."""

import asyncio
from types import SimpleNamespace

from pydantic import SecretStr

from durabridge import Approval, Budget, Identity, Limit, Retry, State, StaticTokens, spend
from tests.support import ANN, OTHER_ANN, TOKENS, Caller

OPTIONS = {"auth": StaticTokens(TOKENS), "operators": StaticTokens({"olga-token": Identity("staff", "olga")})}
MARKUP = "<img src=x onerror=alert(1)>"


def add_work(app, gate, pace=0.0):
    """Gives the bank, which is down until a test says otherwise. A step takes some multiple of `pace` seconds."""
    bank = SimpleNamespace(is_down=True, refusals=2)

    async def look_up(order: str) -> int:
        await asyncio.sleep(2 * pace)
        spend(tokens=120)
        return 4000

    async def quote(order: str) -> str:
        await asyncio.sleep(pace)
        bank.refusals -= 1
        if bank.refusals >= 0:
            raise TimeoutError("The carrier did not answer.")
        return f"quote for {order}"

    async def charge(cents: int) -> int:
        await asyncio.sleep(3 * pace)
        if bank.is_down:
            raise ConnectionError(f"The bank is down. {MARKUP}")
        return cents

    @app.task
    async def label(order: str) -> str:
        return "printed"

    @app.task(title="Refund {order}", budget=Budget(tokens=5000))
    async def refund(ctx, order: str, card: SecretStr) -> str:
        cents = await ctx.step("look-up", look_up, order)
        await ctx.step("quote", quote, order, retry=Retry(attempts=5, delay=pace))
        await ctx.run(label, order=order)
        approval = Approval("Refund this order?", {"cents": 12345678901234567890})
        return f"Refunded {await ctx.action('charge', charge, cents, approval=approval)}"

    @app.task
    async def invoice(ctx) -> int:
        return await ctx.step("charge", charge, await ctx.step("look-up", look_up, "A-1"))

    @app.task
    async def export(ctx) -> None:
        await ctx.step("hold", gate, limit=Limit("warehouse", at_once=1, per_minute=60))

    app.schedule(export, "0 9 1 1 *", zone="Europe/Lisbon", owner=ANN)
    return bank


async def start_work(site, gate):
    """A blocked task, a failed one of another tenant, one that runs and one that waits for its limit."""
    keys = SimpleNamespace(blocked=await site.start("refund", order="A-77", card="4111-1111"))
    await site.asked(keys.blocked, "charge")
    await site.answer(keys.blocked, "charge", {"approved": True, "reason": "Damaged in transit"})
    await site.reaches(keys.blocked, State.BLOCKED)
    other = Caller(site.running, OTHER_ANN)
    keys.failed = await other.start("invoice")
    await other.reaches(keys.failed, State.FAILED)
    keys.running = await site.start("export")
    await gate.reached.wait()
    keys.waiting = await site.start("export")
    await site.parked(keys.waiting)
    return keys
