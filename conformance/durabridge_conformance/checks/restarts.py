"""Each of these checks prepares some tasks, waits for the shared restart, and then looks at what survived."""

import asyncio
from contextlib import suppress

import httpx2
from a2a.client.errors import A2AClientTimeoutError

from durabridge_conformance.checks.registry import check, promise
from durabridge_conformance.checks.streams import expect_count, expect_equals_read, join
from durabridge_conformance.drivers import Assembly, Control, Driver, Snapshot
from durabridge_conformance.jobs import ACT, COUNT, WAIT, Job
from durabridge_conformance.outcomes import Skipped, expect, expect_equal
from durabridge_conformance.probe import Probe, unique


@check("restart.acknowledged", a2a=promise(1), mcp=promise(1))
async def acknowledged(p: Probe[Driver]) -> None:
    """Tasks that were acknowledged in the last moments are all there afterwards, and go on."""
    job = p.any_job()
    ids = [await p.me.start(job)]
    await p.restart_is_imminent()
    with suppress(Exception):  # the server is going down
        for _ in range(12):
            ids.append(await p.me.start(job))
            await asyncio.sleep(0.01)
    await p.restart()
    for id in ids:
        await p.settled(id)


@check("restart.finished", promise(3))
async def finished(p: Probe[Driver]) -> None:
    """A finished task is as it was."""
    task = await p.finished_task()
    await p.restart()
    await p.expect_unchanged(task)


@check("restart.retry", a2a=promise(9), mcp=promise(9))
async def retry(p: Probe[Driver]) -> None:
    """A request that is sent again afterwards gives the same task."""
    job, key = p.any_job(), unique()
    id = await p.me.start(job, key)
    await p.restart()
    expect_equal(await p.me.start(job, key), id, "the task")


@check("restart.running", promise(2))
async def running(p: Probe[Driver]) -> None:
    """A running task finishes by itself, and no finished step runs again."""
    id = await p.me.start(count_until_restart(p))
    await p.under_way(id)
    await p.restart()
    expect_resumed((await _moved(p, id)).output)


@check("restart.stream", a2a=promise(10), control=promise(10))
async def stream(p: Probe[Driver]) -> None:
    """A reader who comes back assembles what a read returns, with nothing doubled."""
    assembly = Assembly()
    before = await assembly.read(p.me.stream(count_until_restart(p)), until=lambda task: task.output.count("\n") > 2)
    await p.restart()
    # Rejoin at once, since A2A streams no task that has ended. The stream may time out while a lease expires.
    if isinstance(p.me, Control):
        rejoin = assembly.read(p.me.follow(before.id, assembly.updates[-1].number))
    else:
        rejoin = join(p.me, before.id)
    rejoining = asyncio.create_task(rejoin)
    try:
        read = await _moved(p, before.id)
        expect_count(read.output, read.output.count("\n"))
        expect(read.output.startswith(before.output.partition("\n")[0]), "the output streamed before", read.output)
        with suppress(Skipped, A2AClientTimeoutError, httpx2.ReadTimeout):
            await expect_equals_read(p, await rejoining)
    finally:
        rejoining.cancel()
        await asyncio.gather(rejoining, return_exceptions=True)


@check("restart.question", promise(5))
async def question(p: Probe[Driver]) -> None:
    """An open question is still open, and an answer that was given in the last moment is kept."""
    first = await p.waiting_task(questions=2)
    waiting = await p.waiting_task()
    await p.last_moment()
    await p.me.answer(first, "red")
    await p.restart()
    await p.me.answer(await p.asked(first.id, "Word 2?"), "green")
    await p.me.answer(waiting, "blue")
    outputs = [(await p.completed(task.id)).output for task in (first, waiting)]
    expect_equal(outputs, ["red green", "blue"], "the results")


@check("restart.timer", a2a=promise(5), mcp=promise(5))
async def timer(p: Probe[Driver]) -> None:
    """A timer that was set before still fires."""
    job = p.fixture(WAIT, seconds=3)
    await p.last_moment()
    id = await p.me.start(job)
    await p.restart()
    await p.completed(id)


@check("restart.cancel", promise(11))
async def cancel(p: Probe[Driver]) -> None:
    """A cancel that was acknowledged in the last moment still ends the task."""
    id = await p.start(WAIT, seconds=600)
    await p.last_moment()
    await p.me.cancel(id)
    await p.restart()
    await p.canceled(id)


@check("restart.action", a2a=promise(4), mcp=promise(4))
async def action(p: Probe[Driver]) -> None:
    """An action that the restart cuts off is not dispatched again."""
    id = await p.start(ACT, until_restart=True)
    await p.under_way(id)
    await p.restart()
    output = (await _moved(p, id)).output
    expect(output in ("dispatched 0", "dispatched 1"), "at most one dispatch", output)  # 0 on another machine


def count_until_restart(p: Probe[Driver]) -> Job:
    return p.fixture(COUNT, to=3000, pause=0.2, until_restart=True)


def expect_resumed(output: str) -> None:
    lines = output.splitlines()
    expect_count(output, len(lines))
    is_mixed = lines and lines[0].split()[1] != lines[-1].split()[1]
    expect(is_mixed, "the first steps as the first process left them", output)


async def _moved(p: Probe[Driver], id: str) -> Snapshot:
    """These fixtures complete only once another process has taken them over."""
    expected = "a task that another process finishes (the restart command must restart the workers too)"
    return await p.until(id, lambda task: task.state == "completed", expected)
