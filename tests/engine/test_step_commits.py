"""A step's commit leaves the stored header as it is. Nothing that depends on the header may notice."""

import asyncio

from durabridge import State
from durabridge.contract import Unavailable
from durabridge.engine.task.applying import apply
from durabridge.engine.task.commands import Signal
from durabridge.engine.task.header import read_header, to_header


async def test_steps_leave_the_header_alone_and_keep_what_others_wrote(app, launch):
    rows, hints = [], []

    async def look(key, number):
        if number == 4:
            await apply(caller.store, key, Signal("go", b'"sent"'))
        rows.append(await caller.store.get(key))

    @app.task
    async def walk(ctx):
        with caller.store.hints.watch(ctx.key, hints.append):
            for number in range(9):
                await ctx.step(f"step {number}", look, ctx.key, number)
        return await ctx.receive("go")

    caller = await launch(app)
    assert await caller.run() == "sent"
    headers = [to_header(row) for row in rows]
    assert [it.version for it in headers] == [row.version for row in rows]
    assert [it.checkpoints for it in headers] == [*range(9)]
    assert [it.mail for it in headers] == [0] * 4 + [1] * 5
    assert len({row.header for row in rows[1:4]}) == len({row.header for row in rows[5:]}) == 1
    assert rows[4].version in hints
    assert not {row.version for row in rows[6:]} & {*hints}


async def test_a_step_whose_reply_is_lost_is_committed_once(app, launch):
    @app.task
    async def walk(ctx):
        for number in range(5):
            await ctx.step(f"step {number}", asyncio.sleep, 0)

    caller = await launch(app)
    commit, written = caller.store.commit, []

    async def losing_replies(it):
        is_applied = await commit(it)
        if is_applied:
            written.extend((name, it.only_adds_records) for section, name in it.records if section == "calls")
        if is_applied and it.only_adds_records:
            raise Unavailable
        return is_applied

    caller.store.commit = losing_replies
    key = await caller.start()
    await caller.reaches(key, State.COMPLETED)
    assert written == [(f"step {number}", number % 2 == 1) for number in range(5)]
    assert (await read_header(caller.store, key)).checkpoints == 6
