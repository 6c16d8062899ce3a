"""Questions, and actions that wait for approval."""

from durabridge_conformance.checks.registry import check, must, promise
from durabridge_conformance.drivers import Driver
from durabridge_conformance.jobs import ACT, ASK
from durabridge_conformance.outcomes import expect_equal
from durabridge_conformance.probe import Probe


@check("input.answered", a2a=must("3.4.3"), mcp=must("Task Update Requests"), control=promise(8))
async def answered(p: Probe[Driver]) -> None:
    """A task asks twice, and gets each answer."""
    first = await p.waiting_task(questions=2)
    await p.me.answer(first, "red")
    await p.me.answer(await p.asked(first.id, "Word 2?"), "green")
    expect_equal((await p.completed(first.id)).output, "red green", "the result")


@check("input.several", mcp=promise(5), control=promise(5))
async def several(p: Probe[Driver]) -> None:
    """Two questions are open at once, and are answered one at a time."""
    id = await p.me.start(p.fixture(ASK, questions=2, together=True))
    await p.me.answer(await p.until(id, lambda task: len(task.questions) == 2, "two open questions"), "red")
    await p.me.answer(await p.until(id, lambda task: len(task.questions) == 1, "one question still open"), "red")
    expect_equal((await p.completed(id)).output, "red red", "the result")


@check("approval.approved", promise(4))
async def approved(p: Probe[Driver]) -> None:
    """An action that is approved, and approved again, is dispatched once."""
    task = await p.asked(await p.me.start(p.fixture(ACT, approval=True)), "Go ahead?")
    await p.me.answer(task, True)
    await p.me.answer(task, True)
    expect_equal((await p.completed(task.id)).output, "dispatched 1", "the result")


@check("approval.denied", promise(4))
async def denied(p: Probe[Driver]) -> None:
    """An action that is denied is not dispatched."""
    task = await p.asked(await p.me.start(p.fixture(ACT, approval=True)), "Go ahead?")
    await p.me.answer(task, False)
    expect_equal((await p.completed(task.id)).output, "dispatched 0", "the result")
