"""One task is the same on every protocol and on every replica."""

from durabridge_conformance.checks.registry import check, promise
from durabridge_conformance.checks.retries import start_together
from durabridge_conformance.checks.streams import expect_count, join
from durabridge_conformance.drivers import Assembly, Driver
from durabridge_conformance.jobs import COUNT, WAIT
from durabridge_conformance.outcomes import expect_equal
from durabridge_conformance.probe import Probe, unique


@check("protocols.read", a2a=promise(8), mcp=promise(8))
async def protocols_read(p: Probe[Driver]) -> None:
    """A task that was started here has the same ending on the other protocols."""
    others = p.other_protocols
    task = await p.finished_task()
    for other in others:
        there = await other.get(task.id)
        expect_equal(there.state, task.state, "the state")
        if not p.target.job:  # each protocol writes data and files in its own way
            expect_equal(there.output, task.output, "the result")


@check("protocols.answer", a2a=promise(8), mcp=promise(8))
async def protocols_answer(p: Probe[Driver]) -> None:
    """Its questions can be answered there, and it can be canceled there."""
    for other in p.other_protocols:
        id = (await p.waiting_task(questions=2)).id
        await other.answer(await p.asked(id, "Word 1?", other), "red")
        await p.asked(id, "Word 2?")
        await other.cancel(id)
        await p.canceled(id)


@check("replicas.read", promise(8))
async def replicas_read(p: Probe[Driver]) -> None:
    """A task can be read on every replica at once, and ends the same on all."""
    replicas = p.replicas
    id = await p.start_any()
    for replica in replicas:
        await replica.get(id)
    task = await p.settled(id)
    for replica in replicas:
        expect_equal(await replica.get(id), task, "the task")


@check("replicas.change", promise(8))
async def replicas_change(p: Probe[Driver]) -> None:
    """Answers and cancels may go to any replica."""
    first, *_, last = p.replicas
    task = await p.waiting_task(questions=2)
    await last.answer(task, "red")
    await first.answer(await p.asked(task.id, "Word 2?", first), "green")
    await p.expect_result(task.id, "red green", last)
    id = await first.start(p.fixture(WAIT, seconds=600))
    await last.cancel(id)
    await p.canceled(id, first)


@check("replicas.retry", a2a=promise(9), mcp=promise(9))
async def replicas_retry(p: Probe[Driver]) -> None:
    """One request that is sent to all replicas at once makes one task."""
    ids = await start_together(p.replicas, p.any_job(), unique())
    expect_equal(len(set(ids)), 1, "the number of tasks")


@check("replicas.stream", a2a=promise(10), control=promise(10))
async def replicas_stream(p: Probe[Driver]) -> None:
    """A reader who moves to another replica gets all the output, and nothing twice."""
    first, *_, last = p.replicas
    job = p.fixture(COUNT, to=25, pause=0.12)
    task = await Assembly().read(first.stream(job), until=lambda task: task.output)
    expect_count((await join(last, task.id)).output, 25)
