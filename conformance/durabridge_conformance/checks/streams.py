"""A stream is a view of a task: it agrees with a read, and no reader affects the task."""

import asyncio

from a2a.utils.errors import A2AError

from durabridge_conformance.checks.registry import check, must, promise
from durabridge_conformance.drivers import Assembly, Driver, Snapshot
from durabridge_conformance.jobs import COUNT
from durabridge_conformance.outcomes import Skipped, expect, expect_equal
from durabridge_conformance.probe import Probe


def expect_count(output: str, to: int) -> None:
    """The fixture writes a line for each number: the number, and the process that wrote it."""
    numbers = [line.partition(" ")[0] for line in output.splitlines()]
    expect(numbers == [str(it + 1) for it in range(to)], f"the lines 1 to {to}, each once", output)


async def expect_equals_read(p: Probe[Driver], streamed: Snapshot) -> None:
    read = await p.me.get(streamed.id)
    expect_equal((streamed.state, streamed.output), (read.state, read.output), "a stream that adds up to the read")


async def join(driver: Driver, id: str) -> Snapshot:
    """Follow a task until its stream ends."""
    assembly = Assembly()
    try:
        return await assembly.read(driver.follow(id), until=lambda _: False)
    except A2AError:
        if not assembly.updates and (await driver.get(id)).has_ended:
            raise Skipped("a task that is still running when a reader joins") from None
        raise


@check("stream.equals-read", a2a=promise(10), control=promise(10))
async def equals_read(p: Probe[Driver]) -> None:
    """What a client assembles from a stream is what a read returns."""
    streamed = await Assembly().read(p.me.stream(p.any_job(COUNT, to=8, pause=0.05)))
    expect(streamed.is_settled, "a stream that goes on until the task ends or asks")
    await expect_equals_read(p, streamed)


@check("stream.dropped", a2a=must("3.5.2"), control=promise(10))
async def dropped(p: Probe[Driver]) -> None:
    """A task completes although its reader hangs up."""
    job = p.fixture(COUNT, to=15, pause=0.15)
    task = await Assembly().read(p.me.stream(job), until=lambda task: task.output)
    expect_count((await p.completed(task.id)).output, 15)


@check("stream.late", a2a=must("3.1.6, 3.5.2"), control=promise(10))
async def late(p: Probe[Driver]) -> None:
    """Two readers who join midway each get all the output, once and in order, and then the stream ends."""
    id = await p.start(COUNT, to=25, pause=0.12)
    await p.until(id, lambda task: task.output, "some output")
    for task in await asyncio.gather(*(join(p.me, id) for _ in range(2))):
        expect_equal(task.state, "completed", "the last state in the stream")
        expect_count(task.output, 25)
