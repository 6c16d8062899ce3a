"""`ctx.write`, `ctx.progress`, `ctx.attach` and `ctx.history`."""

import asyncio

import pytest

from durabridge import Admission, Retry, State, TaskError
from durabridge.contract import Artifact, Chunk, DataPart, FilePart, Status, TextPart
from tests.support import ANN, Gate, Outage, said


async def chunks(caller, key):
    bodies = [event.body for event in await caller.events(key)]
    return [(it.artifact.parts[0].text, it.append, it.last) for it in bodies if isinstance(it, Chunk)]


@pytest.mark.parametrize(
    ("returned", "last_chunk", "result"),
    [
        (None, ("", True, True), "Hello"),
        ("Hello", ("", True, True), "Hello"),
        ("Hello, Ann", (", Ann", True, True), "Hello, Ann"),
        ("Bye", ("Bye", False, True), "Bye"),
        ("", ("", False, True), ""),
    ],
)
async def test_the_returned_value_replaces_the_stream_if_they_differ(app, launch, returned, last_chunk, result):
    gate = Gate()

    @app.task
    async def job(ctx) -> str:
        await ctx.write("Hel")
        await ctx.write("lo")
        await gate()
        return returned

    caller = await launch(app)
    key = await caller.start()
    await caller.streamed(key, "Hello")
    gate.open()
    assert await caller.result(key) == result
    assert await chunks(caller, key) == [("Hello", False, False), last_chunk]


async def test_writes_are_batched(app, launch):
    @app.task
    async def job(ctx):
        for i in range(5000):
            await ctx.write(f"{i} ")

    caller = await launch(app)
    key = await caller.start()
    assert await caller.result(key) == "".join(f"{i} " for i in range(5000))
    assert len(await chunks(caller, key)) < 50


async def test_a_replay_doubles_no_text(app, launch):
    @app.task
    async def job(ctx):
        await ctx.write("one ")
        await ctx.step("s", ctx.write, "two ")
        await ctx.ask("q", "Q?")
        await ctx.write("three")

    caller = await launch(app)
    key = await caller.start()
    assert (await caller.asked(key, "q")).content.reply == TextPart("one two ")
    await caller.answer(key, "q", "")
    assert await caller.result(key) == "one two three"
    assert "".join(text for text, _, _ in await chunks(caller, key)) == "one two three"


@pytest.mark.parametrize("second", ["The dog ran", "The"])
async def test_the_text_of_an_interrupted_step_is_retracted(app, launch, clock, second):
    texts = ["The cat", second]

    async def generate(ctx):
        await ctx.write(texts.pop(0))
        if texts:
            await Gate()()

    @app.task
    async def job(ctx):
        await ctx.step("intro", ctx.write, "> ")
        await ctx.step("generate", generate, ctx)

    caller = await launch(app)
    key = await caller.start()
    await caller.streamed(key, "> The cat")
    Outage(caller.store)  # so it cannot tidy up as it goes
    await caller.stop()
    clock.advance(11)
    caller = await launch(app)
    assert await caller.result(key) == f"> {second}"
    assert (f"> {second}", False) in [(text, append) for text, append, _ in await chunks(caller, key)]


async def test_a_failed_attempt_leaves_no_text_and_no_artifact(app, launch):
    gate, tries = Gate(), []

    async def generate(ctx):
        tries.append(1)
        await ctx.write(f"try {len(tries)}")
        await ctx.attach("log.txt", f"try {len(tries)}")
        if len(tries) == 1:
            await ctx.attach("half.txt", "half")
            await gate()
            raise ConnectionError

    @app.task
    async def job(ctx):
        await ctx.step("generate", generate, ctx, retry=Retry(delay=0))

    caller = await launch(app)
    key = await caller.start()
    await caller.streamed(key, "try 1")
    gate.open()
    assert await caller.result(key) == "try 2"
    assert [artifact.name for artifact in (await caller.get(key)).content.artifacts] == ["reply", "log.txt"]
    assert await caller.download(key, "log.txt") == b"try 2"


async def test_parallel_steps_do_not_interleave_their_text(app, launch):
    async def spell(ctx, word):
        for letter in word:
            await ctx.write(letter)
            await asyncio.sleep(0)

    @app.task
    async def job(ctx):
        await asyncio.gather(ctx.step("a", spell, ctx, "aaaaaa"), ctx.step("b", spell, ctx, "bbb"))

    assert await (await launch(app)).run() == "aaaaaabbb"


async def test_progress_shows_while_the_task_runs(app, launch):
    gate = Gate()

    @app.task
    async def job(ctx):
        await ctx.progress("1 of 2")
        await ctx.progress("2 of 2: caf\udce9")
        await gate()

    caller = await launch(app)
    key = await caller.start()
    await caller.until(key, lambda status: status == Status(State.RUNNING, "2 of 2: caf\\udce9"))
    gate.open()
    assert (await caller.reaches(key, State.COMPLETED)).status.text == ""


async def test_artifacts_are_attached_once(app, launch):
    @app.task
    async def job(ctx):
        await ctx.attach("report.html", "<p>é")
        await ctx.attach("raw", b"\xff")
        await ctx.attach("totals", {"n": 2**70, "ratio": float("nan")})
        await ctx.ask("q", "Q?")

    caller = await launch(app)
    key = await caller.start()
    await caller.asked(key, "q")
    await caller.answer(key, "q", "")
    assert (await caller.reaches(key, State.COMPLETED)).content.artifacts == (
        Artifact("report.html", (FilePart.of("report.html", "text/html", "<p>é".encode()),)),
        Artifact("raw", (FilePart.of("raw", "application/octet-stream", b"\xff"),)),
        Artifact("totals", (DataPart({"n": 2**70, "ratio": "NaN"}),)),
    )
    assert sum(isinstance(event.body, Chunk) for event in await caller.events(key)) == 3
    assert await caller.download(key, "report.html") == "<p>é".encode()


async def test_history_is_the_conversation_as_it_stood_at_admission(app, launch):
    @app.task
    async def chat(ctx, text: str):
        if text.startswith("wait"):
            await ctx.ask("q", "Really?")
        return " | ".join(f"{it.role}: {it.text}" for it in await ctx.history()) if "recall" in text else text.upper()

    caller = await launch(app)

    async def say(text, conversation="chat"):
        return (await caller.gateway.start(ANN, Admission("chat", {"text": text}, said(text), conversation))).key

    await caller.result(await say("hi"))
    await caller.result(await say("elsewhere", "other chat"))
    unfinished = await say("wait")
    await caller.asked(unfinished, "q")
    key = await say("wait, recall")
    await caller.answer(unfinished, "q", "yes")
    await caller.result(unfinished)
    await caller.result(await say("later"))
    await caller.asked(key, "q")
    await caller.answer(key, "q", "yes")
    assert await caller.result(key) == "user: hi | agent: HI | user: wait | agent: Really?"


async def test_a_task_that_fails_after_a_crash_keeps_no_text_of_the_dead_attempt(app, launch, clock):
    runs = []

    async def generate(ctx):
        await ctx.write("half a sent")
        await Gate()()

    @app.task
    async def job(ctx):
        runs.append(1)
        if len(runs) > 1:
            raise TaskError("No.")
        await ctx.step("generate", generate, ctx)

    caller = await launch(app)
    key = await caller.start()
    await caller.streamed(key, "half a sent")
    Outage(caller.store)
    await caller.stop()
    clock.advance(11)
    assert (await (await launch(app)).reaches(key, State.FAILED)).content.reply == TextPart("")
