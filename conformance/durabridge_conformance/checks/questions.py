"""Questions, and actions that wait for approval."""

import time
from contextlib import suppress
from functools import partial

from durabridge_conformance.checks.registry import check, must, promise
from durabridge_conformance.drivers import Driver, Snapshot
from durabridge_conformance.jobs import ASK, EXPIRE, REFER
from durabridge_conformance.outcomes import expect, expect_equal
from durabridge_conformance.probe import Probe


@check("input.answered", a2a=must("3.4.3"), mcp=must("Task Update Requests"), control=promise(8))
async def answered(p: Probe[Driver]) -> None:
    """A task asks twice, and gets each answer."""
    first = await p.waiting_task(questions=2)
    await p.me.answer(first, "red")
    await p.me.answer(await p.asked(first.id, "Word 2?"), "green")
    await p.expect_result(first.id, "red green")


@check("input.several", mcp=promise(5), control=promise(5), but=["tasks-2025"])
async def several(p: Probe[Driver]) -> None:
    """Two questions are open at once, and are answered one at a time."""
    id = await p.start(ASK, questions=2, together=True)
    task = await p.until(id, lambda task: len(task.questions) == 2, "two open questions")
    await p.me.answer(task, "red")
    task = await p.until(id, lambda task: len(task.questions) == 1, "one question still open")
    await p.me.answer(task, "red")
    await p.expect_result(id, "red red")


@check("approval.approved", promise(4))
async def approved(p: Probe[Driver]) -> None:
    """An action that is approved, and approved again, is dispatched once."""
    task = await p.unapproved_task()
    await p.me.answer(task, True)
    await p.me.answer(task, True)
    await p.expect_result(task.id, "dispatched 1")


@check("approval.denied", promise(4))
async def denied(p: Probe[Driver]) -> None:
    """An action that is denied is not dispatched."""
    task = await p.unapproved_task()
    await p.me.answer(task, False)
    await p.expect_result(task.id, "dispatched 0")


@check("approval.expires", promise(4))
async def expires(p: Probe[Driver]) -> None:
    """An approval that nobody decides expires, and no sooner than it should. One that is decided in time holds."""
    job = p.fixture(EXPIRE, seconds=1)
    began = time.monotonic()
    task = await p.until(await p.me.start(job), lambda task: task.has_ended, "an approval that expires")
    expect_equal(task.output, "expired", "the result")
    expect(time.monotonic() - began >= job.arguments["seconds"], "an approval that stays open for its time")
    task = await p.asked(await p.start(EXPIRE, seconds=600), "Go ahead?")
    await p.me.answer(task, True)
    await p.expect_result(task.id, "approved")


# In 2025-11-25 an owner who is not asked has no way to try an answer.
@check("approval.named", promise(6), but=["tasks-2025"])
async def named(p: Probe[Driver]) -> None:
    """A named approver finds the question and decides it, but cannot read the task. Its owner cannot decide."""
    approver = p.approver
    for decision, outcome in ((True, "approved"), (False, "denied")):
        id = await p.start(REFER, approver=p.target.other_name)
        questions = await p.eventually(partial(approver.questions_of, id), "a question in the approver's list")
        task = Snapshot(id, "input_required", questions=questions)
        expect((await approver.attempt("read", id)).is_refusal, "a refusal to let the approver read the task")
        with suppress(Exception):  # it may be refused or ignored
            await p.me.answer(task, not decision)
        await approver.answer(task, decision)
        expect_equal((await p.completed(id)).output, outcome, "the approver's decision")
