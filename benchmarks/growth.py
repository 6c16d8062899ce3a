"""How the costs of one task grow with its history, on SQLite: each at a small size and at ten times that.

It uses only the public API, so that it can also measure an earlier release. Memory is read from Linux's /proc.
"""

import asyncio
import gc
import statistics
import subprocess
import sys
import time
from contextlib import aclosing
from itertools import pairwise
from pathlib import Path

import uvloop
from pydantic import BaseModel

from durabridge import Admission, App, Context, Identity, State
from durabridge.contract import Answer, Message, Status, TextPart

ANN = Identity("bench", "ann")
TEXT = "lorem ipsum " * 17
MEASURED = 20


class Said(BaseModel):
    role: str
    content: str


async def respond(transcript: list) -> str:
    return f"{len(transcript)} {TEXT}"


async def agent(ctx: Context, ahead: int, models: bool) -> None:
    """The first turns take signals that were sent ahead, so that a long history costs no replay for each turn."""
    said = Said if models else dict
    transcript = []
    for turn in range(ahead + MEASURED + 2):
        if turn < ahead:
            text = await ctx.receive(f"turn-{turn}", str)
        else:
            text = await ctx.ask(f"turn-{turn}", "And then?")
        transcript.append(said(role="user", content=text))
        reply = await ctx.step(f"reply-{turn}", respond, transcript)
        transcript.append(said(role="assistant", content=reply))


async def cpu_time() -> float:
    return time.process_time()


async def sleeper(ctx: Context, ahead: int) -> list[float]:
    for number in range(ahead):
        await ctx.sleep(f"ahead-{number}", 0)
    readings = []
    for number in range(MEASURED + 1):
        await ctx.sleep(f"nap-{number}", 0.2)
        readings.append(await ctx.step(f"cpu-{number}", cpu_time))
    return readings


async def survey(ctx: Context, count: int) -> None:
    await asyncio.gather(*(ctx.ask(f"q{number}", f"What about item {number}?") for number in range(count)))


async def chat(ctx: Context, text: str) -> str:
    return text


async def megabyte(number: int) -> str:
    return str(number).ljust(1_000_000, "x")


async def downloads(ctx: Context, count: int) -> None:
    for number in range(count):
        await ctx.step(f"download-{number}", megabyte, number)


def running(path, worker=True):
    app = App("growth", store=f"sqlite:///{path}")
    for task in (agent, sleeper, survey, chat, downloads):
        app.task(task)
    return app.running(worker=worker, bridges=False)


async def finished(gateway, key):
    view = await gateway.wait(ANN, key, lambda status: status.state == State.BLOCKED)
    assert view.status.state == State.COMPLETED, view.status
    return view


async def asked(gateway, key, id, after):
    """The event that shows the question. A stream, unlike a wait, does not read the task's whole content."""
    async with aclosing(gateway.follow(ANN, key, after)) as events:
        async for event in events:
            if isinstance(event.body, Status):
                assert event.body.state != State.BLOCKED
                if any(question.id == id for question in event.body.questions):
                    return event.id
    raise AssertionError(f"The task ended before it asked {id}.")


def stored(path):
    """Of a store that is closed, and so has no log."""
    return f"{path.stat().st_size / 1e6:.2f} MB stored"


async def note_stalls(stalls):
    while True:
        began = time.perf_counter()
        await asyncio.sleep(0.001)
        stalls.append(time.perf_counter() - began)


async def agent_loop(path, turns, models=False):
    async def take(gateway, turn, seen):
        await gateway.answer(ANN, key, {f"turn-{turn}": Answer(TEXT)})
        return await asked(gateway, key, f"turn-{turn + 1}", seen)

    async with running(path, worker=False) as app:
        key = (await app.gateway.start(ANN, Admission("agent", {"ahead": turns, "models": models}))).key
        for turn in range(turns):
            await app.supervisor.send(key, f"turn-{turn}", TEXT)
    async with running(path) as app:
        seen = await asked(app.gateway, key, f"turn-{turns}", 0)
        costs = []
        for turn in range(turns, turns + MEASURED):
            began = time.process_time()
            seen = await take(app.gateway, turn, seen)
            costs.append(time.process_time() - began)

    gc.collect()  # a restarted process would not have the last one's garbage
    stalls = []
    began = time.perf_counter()
    async with running(path) as app:
        watching = asyncio.create_task(note_stalls(stalls))
        await take(app.gateway, turns + MEASURED, seen)
        cold = time.perf_counter() - began
        watching.cancel()
    return (
        f"one more turn {statistics.median(costs) * 1000:.1f} ms of CPU, "
        f"a cold replay {cold:.2f} s, its longest stall {max(stalls) * 1000:.0f} ms"
    )


async def agent_loop_with_models(path, turns):
    return await agent_loop(path, turns, models=True)


async def sleep_loop(path, wakes):
    async with running(path) as app:
        view = await app.gateway.start(ANN, Admission("sleeper", {"ahead": wakes}))
        readings = (await finished(app.gateway, view.key)).content.reply.data
    cost = statistics.median(after - before for before, after in pairwise(readings))
    return f"one more wake {cost * 1000:.1f} ms of CPU, with a step and 0.2 s of idling"


async def questions(path, count):
    async with running(path) as app:
        key = (await app.gateway.start(ANN, Admission("survey", {"count": count}))).key
        await app.gateway.wait(ANN, key, lambda status: len(status.questions) == count)
        began = time.perf_counter()
        for number in range(count):
            assert await app.gateway.answer(ANN, key, {f"q{number}": Answer("yes")})
        await finished(app.gateway, key)
        seconds = time.perf_counter() - began
    return f"{seconds:.2f} s, {stored(path)}"


async def conversation(path, turns):
    async with running(path) as app:
        for turn in range(turns):
            message = Message(f"m{turn}", "user", (TextPart("hi"),))
            view = await app.gateway.start(ANN, Admission("chat", {"text": "hi"}, message, "talk"))
            await finished(app.gateway, view.key)
    return stored(path)


def peak_megabytes():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


async def drop_results(path, count):
    async with running(path) as app:
        before = peak_megabytes()
        view = await app.gateway.start(ANN, Admission("downloads", {"count": count}))
        await finished(app.gateway, view.key)
        print(f"+{peak_megabytes() - before:.0f} MB resident at the peak")


async def large_results(path, count):
    """In a fresh process, since one that has freed memory would use that again unseen."""
    command = [sys.executable, "-m", "benchmarks.growth", str(path), str(count)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


ROWS = (
    ("Turns of an agent loop, with dicts as messages", agent_loop, 100),
    ("Turns of an agent loop, with pydantic models as messages", agent_loop_with_models, 100),
    ("Wakes of a sleep loop", sleep_loop, 500),
    ("Parallel questions, answered singly", questions, 30),
    ("Turns of a conversation", conversation, 100),
    ("Step results of 1 MB that the function drops", large_results, 20),
)


async def growth(folder, rounds):
    for title, measure, small in ROWS:
        print(title)
        for size in (small, 10 * small):
            print(f"    {size:,}: {await measure(folder / f'{measure.__name__}-{size}.db', size)}")


if __name__ == "__main__":
    uvloop.run(drop_results(Path(sys.argv[1]), int(sys.argv[2])))
