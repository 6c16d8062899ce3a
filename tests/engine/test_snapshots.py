"""A task's content is read from snapshots, and is what its events fold up to."""

import random

import pytest

from durabridge import NotFound, State
from durabridge.contract import Artifact, Chunk, DataPart, Message, TextPart, fold
from durabridge.engine.task import snapshots
from durabridge.engine.task.snapshots import EVERY, read_content


def random_body(chance, number):
    text = str(number) * chance.choice([1] * 30 + [300])
    part = chance.choice([TextPart(text), TextPart(text), TextPart(text, {"a": number}), DataPart({"n": text})])
    if chance.random() < 0.1:
        return Message(f"m{number}", "agent", (part,))
    artifact = Artifact(chance.choice("abc"), (part,) * chance.randint(1, 2), chance.choice([None, {text[0]: number}]))
    return Chunk(artifact, append=chance.random() < 0.9, last=False)


def in_turn(number):
    """A chunk of one of two artifacts, since a run merges those of one artifact that follow each other."""
    return Chunk(Artifact(f"log {number % 2}", (TextPart(f"line {number:45}\n"),)), append=True, last=False)


def count_bytes(store, method):
    """Returns the list that gets the size of each value which the store gives through that method."""
    sizes, read = [], getattr(store, method)

    async def counting(*arguments):
        found = await read(*arguments)
        sizes.extend(map(len, found.values()))
        return found

    setattr(store, method, counting)
    return sizes


@pytest.mark.parametrize("seed", range(3))
async def test_the_content_at_every_revision_is_the_fold_of_the_events(app, launch, monkeypatch, seed):
    for name, value in {"EVERY": 5, "FULL_BYTES": 1500, "LARGE_EVENT_BYTES": 300}.items():
        monkeypatch.setattr(snapshots, name, value)

    @app.task
    async def job(ctx):
        chance = random.Random(seed)
        for number in range(150):
            await ctx.journal.emit(random_body(chance, number))
            if chance.random() < 0.5:
                await ctx.step(f"s{number}", lambda: None)

    caller = await launch(app)
    await caller.reaches(key := await caller.start(), State.COMPLETED)
    events = await caller.events(key)
    assert len(await caller.store.records(key, "content")) > 3
    for revision in range(len(events) + 1):
        assert await read_content(caller.store, key, revision) == fold(events[:revision])


@pytest.mark.parametrize("chunks_in_a_commit", [20, 3000])
async def test_a_long_stream_is_read_from_a_few_records(app, launch, chunks_in_a_commit):
    @app.task
    async def job(ctx):
        for number in range(3000):
            if number % chunks_in_a_commit == 0:
                await ctx.step(f"s{number}", lambda: None)
            await ctx.journal.emit(in_turn(number))

    caller = await launch(app)
    await caller.reaches(key := await caller.start(), State.COMPLETED)
    events, records = count_bytes(caller.store, "events"), count_bytes(caller.store, "records")
    even, _ = (await caller.get(key)).content.artifacts
    assert even.parts == (TextPart("".join(f"line {number:45}\n" for number in range(0, 3000, 2))),)
    assert len(events) < EVERY
    assert len(records) <= 3


async def test_large_events_are_not_copied(app, launch):
    @app.task
    async def job(ctx):
        for number in range(2 * EVERY):
            await ctx.journal.emit(Chunk(Artifact(f"page {number}", (TextPart("x" * 20_000),))))

    caller = await launch(app)
    await caller.reaches(key := await caller.start(), State.COMPLETED)
    assert len((await caller.get(key)).content.artifacts) == 2 * EVERY
    assert sum(map(len, (await caller.store.records(key, "content")).values())) < 100


async def test_a_task_that_is_removed_between_two_reads_is_not_shown_in_part(app, launch):
    @app.task
    async def job(ctx):
        for number in range(EVERY):
            await ctx.journal.emit(in_turn(number))
        await ctx.step("between", lambda: None)
        return "The end."

    caller = await launch(app)
    await caller.reaches(key := await caller.start(), State.COMPLETED)
    store, read = caller.store, caller.store.records

    async def then_remove(*arguments):
        found = await read(*arguments)
        assert await store.remove(key, (await store.get(key)).version)
        return found

    store.records = then_remove
    with pytest.raises(NotFound):
        await caller.get(key)
