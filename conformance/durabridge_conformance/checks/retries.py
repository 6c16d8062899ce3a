"""A client that is not sure whether its request arrived sends it again."""

import asyncio

from durabridge_conformance.checks.registry import check, must, promise
from durabridge_conformance.drivers import Driver
from durabridge_conformance.jobs import ECHO, Job
from durabridge_conformance.outcomes import expect, expect_equal
from durabridge_conformance.probe import Probe, unique


@check("retry.same-task", a2a=promise(9), mcp=promise(9))
async def same_task(p: Probe[Driver]) -> None:
    """A request that is sent three times at once, and again later, makes one task."""
    job, key = p.any_job(), unique()
    ids = await start_together([p.me] * 3, job, key)
    await p.settled(ids[0])
    expect_equal(len({*ids, await p.me.start(job, key)}), 1, "the number of tasks")


@check("retry.other-content", a2a=promise(9), mcp=promise(9))
async def other_content(p: Probe[Driver]) -> None:
    """The same key with other content is refused."""
    key = unique()
    id = await p.me.start(p.fixture(ECHO, text="first"), key)
    reply = await p.me.attempt_start(p.fixture(ECHO, text="second"), key)
    expect(reply.is_refusal or reply.result.get("isError"), "a refusal")
    expect_equal((await p.completed(id)).output, "first", "the first task's result")


@check("retry.answer", promise(9), mcp=must("Task Update Requests"), but=["tasks-2025"])
async def answer(p: Probe[Driver]) -> None:
    """An answer that is sent again does not answer the next question."""
    first = await p.waiting_task(questions=2)
    await p.me.answer(first, "red")
    second = await p.asked(first.id, "Word 2?")
    await p.me.answer(first, "red")
    await p.expect_unchanged(second)


async def start_together(drivers: list[Driver], job: Job, key: str) -> list[str]:
    """If one fails, the others are still waited for, so that their tasks can be cleaned up."""
    outcomes = await asyncio.gather(*(driver.start(job, key) for driver in drivers), return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return list(map(str, outcomes))
