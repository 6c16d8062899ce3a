"""The app under test: one task that follows a script, and says in its reply what each operation gave.

Beside it are that task's children, and a schedule.
"""

import asyncio
import os
import secrets

from durabridge import (
    ActionFailed,
    App,
    Approval,
    Context,
    Denied,
    Done,
    Host,
    Identity,
    Limit,
    Retry,
    StaticTokens,
    StepFailed,
    TaskError,
)
from durabridge.engine.runs import ledger as ledgers
from durabridge.engine.runs.ledger import Ledger
from durabridge.engine.task.header import new_lease
from tests.chaos import wire
from tests.chaos.workload import AT_ONCE, TICK_SECONDS, depth_of

SCARCE = Limit("scarce", at_once=AT_ONCE)


class ForgetfulHost(Host):
    async def wake(self, key):
        if os.path.exists("drop-wakes"):
            await call_outside("/dropped-wake")
        else:
            await super().wake(key)


app = App("chaos", auth=StaticTokens({"ann-token": Identity("acme", "ann")}), host=ForgetfulHost)
without_webhooks = App("chaos", host=ForgetfulHost, bridges=[])


@app.task
@without_webhooks.task
async def perform(ctx: Context, number: int, script: list[str], seconds: float) -> None:
    for index, operation in enumerate(script):
        name, outcome = f"{operation}{index}", ""
        match operation:
            case "step":
                await ctx.step(name, asyncio.sleep, seconds)
            case "stream":
                outcome = await ctx.step(name, stream, ctx, seconds)
            case "fan":
                await asyncio.gather(*(ctx.step(f"{name}-{it}", stream, ctx, seconds / it) for it in (1, 2)))
            case "pay" | "approve":
                outcome = await try_to_pay(ctx, number, name, seconds)
            case "child":
                outcome = await ctx.run(assist, number=number, index=index, seconds=seconds, depth=1)
            case "limited":
                outcome = await ctx.step(name, occupy, number, seconds, limit=SCARCE)
            case "ask":
                outcome = await ctx.ask(name, "Well?")
            case "sleep":
                await ctx.sleep(name, 3 * seconds)
            case "hold":
                await ctx.sleep(name, 86_400)
            case "fail":
                raise TaskError("As planned.")
        await ctx.write(f"{name}={outcome};")


@app.task(hidden=True)
@without_webhooks.task(hidden=True)
async def assist(ctx: Context, number: int, index: int, seconds: float, depth: int) -> str:
    await ctx.step("begin", call_outside, "/child", number, index, depth, ctx.key, retry=Retry())
    if depth < depth_of(number):
        return await ctx.run(assist, number=number, index=index, seconds=seconds, depth=depth + 1)
    outcome = await try_to_pay(ctx, number, f"approve{index}", seconds)
    return f"{outcome},{await ctx.ask(f'ask{index}', 'Well?')}"


@app.task(hidden=True)
@without_webhooks.task(hidden=True)
async def tick(ctx: Context) -> None:
    await ctx.step("tell", call_outside, "/tick", ctx.tick.at, ctx.key, retry=Retry())


for each in (app, without_webhooks):
    each.schedule(tick, f"*/{TICK_SECONDS} * * * * *", owner=Identity("acme", "clock"), overlap=True)


async def try_to_pay(ctx: Context, number: int, name: str, seconds: float) -> str:
    approval = Approval("May I?") if name.startswith("approve") else None
    try:
        await ctx.action(
            name, pay, number, name, seconds, approval=approval, reconcile=find, undo=refund, retry=Retry()
        )
    except Denied:
        return "denied"
    except StepFailed:
        return "unpaid"
    return "paid"


async def occupy(number: int, seconds: float) -> str:
    """Its word says which attempt was recorded."""
    word = secrets.token_hex(3)
    await call_outside("/enter", number, word)
    await asyncio.sleep(seconds / 2)
    await call_outside("/leave", number, word)
    return word


async def stream(ctx: Context, seconds: float) -> str:
    """Each attempt writes a word of its own, so that text spliced from two attempts shows."""
    word = secrets.token_hex(3)
    await ctx.write(f"<{word} ")
    await asyncio.sleep(seconds)
    await ctx.write(f"{word}>")
    return word


async def pay(number: int, action: str, seconds: float) -> tuple[int, str]:
    """It lingers, so that faults land both between intent and effect and between effect and record."""
    await asyncio.sleep(seconds / 4)
    paid = await call_outside("/pay", number, action)
    await asyncio.sleep(seconds / 4)
    if not paid:
        raise ActionFailed("The bank has voided it.")
    return number, action


async def find(number, action, seconds):
    return Done((number, action)) if await call_outside("/find", number, action) else ActionFailed("Not paid.")


async def refund(payment):
    await call_outside("/refund", *payment)


async def call_outside(path, *arguments):
    async with wire.request(int(os.environ["CHAOS_OUTSIDE_PORT"]), "POST", path, arguments) as response:
        return await response.json()


def remove_fence_check():
    """A run's lease passes for any other, so a worker that has lost its task goes on committing."""

    class AnyLease(str):
        def __ne__(self, other):
            return False

    make_ledger = Ledger.__init__

    def make_unfenced_ledger(ledger, *arguments, **options):
        make_ledger(ledger, *arguments, **options)
        ledger.lease = AnyLease(ledger.lease)

    Ledger.__init__ = make_unfenced_ledger
    ledgers.new_lease = lambda: AnyLease(new_lease())  # each claim draws another


if os.environ.get("CHAOS_WITHOUT_FENCE"):
    remove_fence_check()
