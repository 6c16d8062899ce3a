"""Tasks for the tests that kill a real process. They note what they do in files in the working folder."""

import asyncio
import os
import signal
import subprocess
from pathlib import Path

from durabridge import ActionFailed, App, Approval, Context, Done, TaskError, idempotency_key

app = App("crashing")


def note(line):
    with open("ran.log", "a") as log:
        log.write(line + "\n")
    return line


async def hold():
    """Until the test starts a process with RELEASED set."""
    if "RELEASED" not in os.environ:
        await asyncio.Event().wait()


@app.task
async def five_steps(ctx: Context, label: str) -> list[str]:
    done = []
    for index in range(5):
        if index == 2:
            await ctx.progress("halfway")
            await hold()
        done.append(await ctx.step(f"step-{index}", note, f"{label} {index}"))
    return done


@app.task
async def speak(ctx: Context) -> None:
    async def generate():
        await ctx.write("second try" if "RELEASED" in os.environ else "first try")
        await hold()

    await ctx.step("intro", ctx.write, "Said: ")
    await ctx.step("generate", generate)


@app.task
async def poison(ctx: Context) -> None:
    note("poison")
    await asyncio.sleep(0.2)  # long enough for any neighbours to have started
    os.kill(os.getpid(), signal.SIGKILL)


@app.task
async def bystander(ctx: Context) -> str:
    await ctx.step("long", asyncio.sleep, 0.5)  # longer than the poison takes
    return "survived"


def die_at(point):
    if os.environ.get("DIE_AT") == point:
        os.kill(os.getpid(), signal.SIGKILL)


def charge(amount: int) -> str:
    die_at("after intent")
    note(f"charged {amount} {idempotency_key()}")
    die_at("after the effect")
    return "receipt"


def find_charge(amount):
    log = Path("ran.log")
    return Done("receipt") if log.exists() and idempotency_key() in log.read_text() else ActionFailed("No such charge")


def refund(receipt):
    die_at("during the undo")
    note(f"refunded {receipt}")


@app.task
async def pay(ctx: Context, reconcile: bool = False, then_fail: bool = False) -> str:
    approval = Approval("Charge 5?", notify=lambda notice: die_at("during the approval"))
    die_at("before intent")
    receipt = await ctx.action(
        "charge", charge, 5, approval=approval, reconcile=find_charge if reconcile else None, undo=refund
    )
    if then_fail:
        raise TaskError("Out of stock.")
    return receipt


@app.task
async def pay_in_a_tool(ctx: Context) -> None:
    async def think():
        await ctx.write(note("thought"))

    async def tool():
        await ctx.step("think", think)
        approval = Approval("Charge 5?", notify=lambda notice: die_at("during the approval"))
        await ctx.action("charge", charge, 5, approval=approval, reconcile=find_charge)

    await ctx.step("tool", tool, nested=True)


@app.task
async def over_a_set(ctx: Context, names: set[str]) -> dict[str, str]:
    results = {}
    for index, name in enumerate(names):
        if index == 1:
            await ctx.progress("halfway")
            await hold()
        results[name] = await ctx.step(f"s{index}", lambda: name.upper())  # noqa: B023
    return results


@app.task
async def converts(ctx: Context) -> str:
    def convert() -> str:
        script = "echo converted" if "RELEASED" in os.environ else "touch started; exec sleep 60"
        return subprocess.run(["sh", "-c", script], check=True, capture_output=True, text=True).stdout

    return await ctx.step("convert", convert)
