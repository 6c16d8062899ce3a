"""Readers of a task that runs in their own process."""

import asyncio
from functools import partial

import pytest

from durabridge import Host
from durabridge.contract import NotFound
from durabridge.engine.runs.pace import TOGETHER, Pace
from tests.support import ANN, eventually


async def test_a_reader_that_keeps_up_is_handed_each_commit_and_still_checked(make_app, launch):
    class Revoking(Host):
        async def authorize(self, identity, task, operation):
            revisions.append(task.revision)
            return is_allowed

    app, words, revisions, is_allowed = make_app(host=Revoking, recheck_seconds=60), asyncio.Queue(), [], True

    @app.task
    async def job(ctx):
        async def model():
            while True:
                await ctx.write(await words.get())

        await ctx.step("model", model)

    caller = await launch(app)
    key = await caller.start()
    read_events, reads = caller.store.events, []

    async def counting(*arguments):
        events = await read_events(*arguments)
        reads.append(events)
        return events

    def write_and_read(word):
        words.put_nowait(word)
        return anext(events)

    events = caller.gateway.follow(ANN, key, (await caller.get(key)).revision)
    caller.store.events = counting
    first = asyncio.ensure_future(anext(events))
    await eventually(lambda: reads)
    words.put_nowait("a")
    streamed = [await first]
    reads.clear()
    streamed += [await write_and_read(word) for word in "bcd"]
    assert [it.body.artifact.parts[0].text for it in streamed] == ["a", "b", "c", "d"]
    assert not any(reads)
    assert revisions[-1] == streamed[-1].id
    assert streamed == list(await caller.gateway.events(ANN, key, streamed[0].id - 1))

    is_allowed = False
    with pytest.raises(NotFound):
        await write_and_read("secret")


async def test_many_streams_commit_a_few_at_a_time_in_the_order_in_which_they_wrote():
    pace, loop, committed, after_each_turn = Pace(), asyncio.get_running_loop(), [], set()

    def commit_soon(stream, seconds):
        committed.append(stream)
        loop.call_soon(lambda: after_each_turn.add(len(committed)))

    streams = [partial(commit_soon, it) for it in range(3 * TOGETHER)]
    for stream in streams + streams[::-1]:
        pace.join(stream)
    await eventually(lambda: len(after_each_turn) == 3)
    assert committed == list(range(3 * TOGETHER))
    assert after_each_turn == {TOGETHER, 2 * TOGETHER, 3 * TOGETHER}
