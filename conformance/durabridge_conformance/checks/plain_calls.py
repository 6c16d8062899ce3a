"""The same promises for an MCP client that has no tasks. It sees no id, so it checks what a call returns."""

import asyncio
from contextlib import suppress
from functools import partial

from durabridge_conformance.bindings import NO_TASKS
from durabridge_conformance.checks.lifecycle import AWKWARD_TEXT
from durabridge_conformance.checks.registry import check, promise
from durabridge_conformance.checks.restarts import count_until_restart, expect_resumed
from durabridge_conformance.drivers import NoTasks, Snapshot
from durabridge_conformance.drivers.mcp_plain import CANCEL_TOOL, WAIT_TOOL
from durabridge_conformance.jobs import ACT, ASK, ECHO, FAIL, PRIVATE_ERROR, PUBLIC_ERROR, UNDER_WAY, WAIT, Job
from durabridge_conformance.outcomes import Skipped, expect, expect_equal
from durabridge_conformance.probe import Probe, unique

plain_check = partial(check, only=[NO_TASKS])


@plain_check("lifecycle.result", promise(8))
async def result(p: Probe[NoTasks]) -> None:
    """A result comes back as it was, whatever characters it has."""
    task = await p.me.finish(p.fixture(ECHO, text=AWKWARD_TEXT))
    expect_equal(task.output, AWKWARD_TEXT, "the result")


@plain_check("lifecycle.own-error", promise(7))
async def own_error(p: Probe[NoTasks]) -> None:
    """A task's own error reaches the client."""
    task = await p.me.finish(p.fixture(FAIL, public=True))
    expect(task.state == "failed" and PUBLIC_ERROR in task.reason, f"a task that fails with {PUBLIC_ERROR!r}", task)


@plain_check("input.answered", promise(8))
async def answered(p: Probe[NoTasks]) -> None:
    """A task asks twice, and gets each answer."""
    task = await p.me.finish(p.fixture(ASK, questions=2), "red", "green")
    expect(task.output == "red green", "a task that asks twice, and returns 'red green'", task)


@plain_check("approval.approved", promise(4))
async def approved(p: Probe[NoTasks]) -> None:
    """An action that is approved is dispatched once."""
    task = await p.me.finish(p.fixture(ACT, approval=True), True)
    expect_equal(task.output, "dispatched 1", "the result")


@plain_check("approval.denied", promise(4))
async def denied(p: Probe[NoTasks]) -> None:
    """An action that is denied is not dispatched."""
    task = await p.me.finish(p.fixture(ACT, approval=True), False)
    expect_equal(task.output, "dispatched 0", "the result")


@plain_check("leaks.exception", promise(7))
async def exception(p: Probe[NoTasks]) -> None:
    """An unexpected exception fails the call, and no reply shows its text."""
    task = await p.me.finish(p.fixture(FAIL, public=False))
    expect_equal(task.state, "failed", "the state")
    p.expect_never_received(PRIVATE_ERROR)


@plain_check("retry.other-content", promise(9))
async def other_content(p: Probe[NoTasks]) -> None:
    """The same key with other content is refused."""
    first, second, key = p.fixture(ECHO, text="first"), p.fixture(ECHO, text="second"), unique()
    await p.me.finish(first, key=key)
    expect((await p.me.finish(second, key=key)).state == "failed", "a refusal")
    task = await p.me.finish(first, key=key)
    expect_equal(task.output, "first", "the first task's result")


@plain_check("isolation.read", promise(6))
async def read(p: Probe[NoTasks]) -> None:
    """Another user cannot wait for a task."""
    other = p.other
    task = await _long_task(p)
    expect((await other.call(Job(WAIT_TOOL, {"task_id": task.id}))).state == "failed", "a refusal")


@plain_check("cancel.waiting", promise(11))
async def cancel_waiting(p: Probe[NoTasks]) -> None:
    """A long call names its task, which a tool can cancel."""
    which = {"task_id": (await _long_task(p)).id}
    await p.me.call(Job(CANCEL_TOOL, which))
    ending = await _finish_in_time(p, Job(WAIT_TOOL, which))
    expect(ending and ending.state == "failed", "a task that ends canceled", ending or "it is working")


@plain_check("restart.running", promise(2))
async def running(p: Probe[NoTasks]) -> None:
    """A call that is made again with its key picks the task up, and no finished step runs again."""
    job, key = count_until_restart(p), unique()
    _needs_the_tools(p)
    with suppress(TimeoutError):
        async with asyncio.timeout(p.patience):
            while UNDER_WAY not in (await p.me.call(job, key=key)).reason:
                await asyncio.sleep(0.1)
    await p.restart()
    ending = await _finish_in_time(p, job, key)
    expect(ending, "a task that another process finishes", "it is working")
    expect_resumed(ending.output if ending else "")


async def _finish_in_time(p: Probe[NoTasks], job: Job, key: str | None = None) -> Snapshot | None:
    with suppress(TimeoutError):
        return await asyncio.wait_for(p.me.finish(job, key=key), p.patience)
    return None


def _needs_the_tools(p: Probe[NoTasks]) -> None:
    if not {WAIT_TOOL, CANCEL_TOOL} <= p.me.endpoint.tasks:
        raise Skipped(f"the tools {WAIT_TOOL} and {CANCEL_TOOL}")


async def _long_task(p: Probe[NoTasks]) -> Snapshot:
    job = p.fixture(WAIT, seconds=600)
    _needs_the_tools(p)
    task = await p.me.call(job)
    expect(task.id, "a result that names the task", task)
    return task
