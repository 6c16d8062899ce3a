"""How a task begins and ends, and what its errors say."""

import time
from typing import Final

from durabridge_conformance.bindings import NO_ERROR_CODES, PROTOCOL_OF
from durabridge_conformance.checks.registry import check, must, promise, should
from durabridge_conformance.discovery import discover_binding, endpoints_of
from durabridge_conformance.drivers import Driver
from durabridge_conformance.jobs import COUNT, ECHO, FAIL, PUBLIC_ERROR, UNDO, WAIT
from durabridge_conformance.outcomes import Skipped, expect, expect_equal
from durabridge_conformance.probe import Probe, unique, unknown_like
from durabridge_conformance.traffic import expect_error

AWKWARD_TEXT: Final = 'Grüße, 世界 🙂\n\ndata: "quoted" \\ <b>&amp;</b>\u2028\ttab'


@check("discovery", a2a=must("8"), mcp=must("Capability Negotiation"), control=promise(8), only=PROTOCOL_OF)
async def discovery(p: Probe[Driver]) -> None:
    """Every URL says what it offers, and takes requests."""
    afresh = endpoints_of(p.deployment, p.protocol)  # other checks are using the deployment's
    await discover_binding(p.deployment, p.binding, afresh)


@check("lifecycle.readable", a2a=must("3.1.3"), mcp=must("Task Creation"), control=promise(1))
async def readable(p: Probe[Driver]) -> None:
    """A task can be read as soon as its id is given out."""
    id = await p.start_any()
    expect_equal((await p.me.get(id)).id, id, "the task")


@check("lifecycle.settles", promise(2))
async def settles(p: Probe[Driver]) -> None:
    """A task ends or asks a question, with no client waiting on it."""
    await p.settled(await p.start_any())


@check("lifecycle.result", a2a=must("3.1.3"), mcp=must("Task Polling"), control=promise(8))
async def result(p: Probe[Driver]) -> None:
    """A result comes back as it was, whatever characters it has."""
    id = await p.start(ECHO, text=AWKWARD_TEXT)
    await p.expect_result(id, AWKWARD_TEXT)


@check("lifecycle.own-error", promise(7), mcp=must("Task Execution Errors"))
async def own_error(p: Probe[Driver]) -> None:
    """A task's own error reaches the client, over MCP as a result with `isError`."""
    task = await p.settled(await p.start(FAIL, public=True))
    expect(task.state == "failed" and PUBLIC_ERROR in task.reason, f"a task that fails with {PUBLIC_ERROR!r}", task)
    if p.binding == "extension":
        expect_equal((await p.me.attempt("read", task.id)).result["status"], "completed", "the status")


@check("lifecycle.final", promise(3), a2a=must("3.1.1"), mcp=must("Task Status"))
async def final(p: Probe[Driver]) -> None:
    """Neither a cancel nor an answer changes a finished task."""
    task = await p.finished_task()
    await p.me.attempt("cancel", task.id)
    expect_equal(await p.me.get(task.id), task, "the task as it was")
    await p.me.attempt_answer(task.id, p.any_job())
    await p.expect_unchanged(task)


@check("errors.read-unknown", a2a=must("3.1.3"), mcp=must("Protocol Errors"), control=promise(6))
async def read_unknown(p: Probe[Driver]) -> None:
    """Reading an unknown task gives -32001, -32602 or 404."""
    expect_error(await p.me.attempt("read", unique()), p.me.not_found)


@check("errors.change-unknown", a2a=must("3.1.5, 3.4.2"), mcp=should("Protocol Errors"), control=promise(6))
async def change_unknown(p: Probe[Driver]) -> None:
    """So does cancelling or answering one."""
    id = unknown_like(await p.start_any())
    expect_error(await p.me.attempt("cancel", id), p.me.not_found)
    expect_error(await p.me.attempt_answer(id, p.any_job()), p.me.not_found)


@check("cancel.running", promise(11))
async def cancel_running(p: Probe[Driver]) -> None:
    """A running task ends canceled, and has stopped by then."""
    id = await p.start(COUNT, to=600, pause=0.1)
    await p.pause(0.3)  # MCP shows no output that could be waited for
    await p.me.cancel(id)
    await p.expect_unchanged(await p.canceled(id))


@check("cancel.waiting", promise(11))
async def cancel_waiting(p: Probe[Driver]) -> None:
    """A task that waits for a timer or an answer ends canceled."""
    for id in (await p.start(WAIT, seconds=600), (await p.waiting_task()).id):
        await p.me.cancel(id)
        await p.canceled(id)


@check("cancel.undone", promise(11))
async def cancel_undone(p: Probe[Driver]) -> None:
    """A task is canceled only once its undo has had the time that it takes."""
    job = p.fixture(UNDO, seconds=2)
    id = await p.me.start(job)
    await p.under_way(id)
    began = time.monotonic()
    await p.me.cancel(id)
    await p.canceled(id)
    took = time.monotonic() - began
    seconds = job.arguments["seconds"]
    expect(took >= seconds, f"a task that goes on for the {seconds:g} s of its undo", f"canceled after {took:.2f} s")


@check("cancel.finished", promise(11), a2a=must("3.1.5"), but=["extension"])
async def cancel_finished(p: Probe[Driver]) -> None:
    """Cancelling a task that has ended otherwise gives -32002, -32602 or 409."""
    task = await p.finished_task()
    if task.state == "canceled":
        raise Skipped("a task that ends with no question")
    reply = await p.me.attempt("cancel", task.id)
    if p.binding in NO_ERROR_CODES:
        expect(reply.is_refusal, "the error of a refusal", reply.code)
    else:
        expect_error(reply, {"a2a": -32002, "mcp": -32602, "control": 409}[p.protocol])
