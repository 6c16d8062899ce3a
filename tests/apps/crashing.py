"""Tasks for the tests that kill a real process. They note what they do in files in the working folder."""

import asyncio
import os
import signal

from durabridge import App, Context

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
