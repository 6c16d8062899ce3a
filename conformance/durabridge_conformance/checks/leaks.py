"""What must reach no client, in any kind of reply."""

from contextlib import suppress

from durabridge_conformance.checks.registry import check, promise
from durabridge_conformance.drivers import MCP, Assembly, Driver
from durabridge_conformance.jobs import ACT, FAIL, PRIVATE_ERROR, PRIVATE_VALUE, Job
from durabridge_conformance.outcomes import expect_equal
from durabridge_conformance.probe import Probe


@check("leaks.exception", promise(7))
async def exception(p: Probe[Driver]) -> None:
    """An unexpected exception fails the task, and no read, list or stream shows its text."""
    job = p.fixture(FAIL, public=False)
    task = await p.settled(await p.me.start(job))
    expect_equal(task.state, "failed", "the state")
    await _stream_and_list(p, job)
    p.expect_never_received(PRIVATE_ERROR)


@check("leaks.steps", promise(7))
async def steps(p: Probe[Driver]) -> None:
    """Nor does any show a step's result or an action's arguments."""
    task = await p.unapproved_task()
    await p.me.answer(task, True)
    await p.completed(task.id)
    for approval in (True, False):
        await _stream_and_list(p, p.fixture(ACT, approval=approval))
    p.expect_never_received(PRIVATE_VALUE)


async def _stream_and_list(p: Probe[Driver], job: Job) -> None:
    """Only what comes back matters here. Whether these work, or are offered at all, is for other checks."""
    me = p.me
    with suppress(Exception):
        if isinstance(me, MCP):
            await me.notifications(await me.start(job))
        else:
            await Assembly().read(me.stream(job))
    with suppress(Exception):
        await me.listed()
