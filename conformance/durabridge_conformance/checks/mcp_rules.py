"""The task rules that only MCP has."""

from datetime import datetime
from functools import partial

from durabridge_conformance.checks.registry import check, must, promise, should
from durabridge_conformance.drivers import MCP, Endpoint, Tasks2025
from durabridge_conformance.drivers.mcp import EXTENSION
from durabridge_conformance.jobs import WAIT
from durabridge_conformance.outcomes import NotOffered, Skipped, expect, expect_equal
from durabridge_conformance.probe import Probe
from durabridge_conformance.traffic import expect_error

extension_check = partial(check, only=["extension"])


@extension_check("extension.declared", mcp=must("Capability Negotiation"))
async def declared(p: Probe[MCP]) -> None:
    """The server declares the extension."""
    reply = await p.me.rpc("server/discover", {})
    extensions = reply.result.get("capabilities", {}).get("extensions", {})
    expect(EXTENSION in extensions, f"{EXTENSION} among the capabilities", extensions)


@extension_check("extension.required", mcp=must("Capability Negotiation, Protocol Errors"))
async def required(p: Probe[MCP]) -> None:
    """A client that does not declare it is given no task, and gets -32021 from `tasks/get`."""
    id = await p.start_any()
    expect_error(await p.me.rpc("tasks/get", {"taskId": id}, declare=False), -32021)
    await p.expect_quick(id)
    reply = await p.me.attempt_start(p.any_job(), declare=False)
    expect(reply.code or reply.result.get("resultType") != "task", "an ordinary result, or an error")


@extension_check("wire.fields", mcp=must("Tasks"))
async def fields(p: Probe[MCP]) -> None:
    """A task has its status, two timestamps and `ttlMs`, and each reply its `resultType`."""
    created = (await p.me.attempt_start(p.any_job())).result
    if created.get("resultType") in ("complete", "input_required"):
        raise Skipped("a tool that the server runs as a task")
    expect_equal(created.get("resultType"), "task", "the resultType")
    read = (await p.me.attempt("read", created["taskId"])).result
    expect_equal(read.get("resultType"), "complete", "the resultType")
    for task in (created, read):
        missing = {"taskId", "status", "createdAt", "lastUpdatedAt", "ttlMs"} - task.keys()
        expect(not missing, "every required field", f"no {', '.join(sorted(missing))}")
        expect(type(task["ttlMs"]) in (int, type(None)), "a ttlMs that is an integer or null")
        began, updated = (datetime.fromisoformat(task[name]) for name in ("createdAt", "lastUpdatedAt"))
        expect(began <= updated, "a lastUpdatedAt that is not before createdAt")


@extension_check("wire.ids", mcp=must("Security Considerations"))
async def ids(p: Probe[MCP]) -> None:
    """Two ids differ in at least 12 places, which a counter or a clock would not."""
    one, two = await p.start_any(), await p.start_any()
    differences = sum(a != b for a, b in zip(one, two, strict=False))
    expect(differences >= 12, "ids that cannot be guessed", f"{one} and {two}")


@extension_check("input.unknown-key", mcp=should("Task Update Requests"))
async def unknown_key(p: Probe[MCP]) -> None:
    """An answer to a key that is not open is acknowledged and ignored."""
    task = await p.waiting_task()
    acknowledgement = (await p.me.attempt_answer(task.id, p.any_job(), "no-such-key")).result
    expect_equal(acknowledgement.get("resultType"), "complete", "the resultType")
    await p.expect_unchanged(task)


@extension_check("stream.equals-read", mcp=must("Task Status Notifications"))
async def notifications(p: Probe[MCP]) -> None:
    """What a client assembles from a stream is what a read returns."""
    id = await p.start_any(WAIT, seconds=1.5)
    if (await p.me.get(id)).is_settled:
        raise Skipped("a task that is still working when a client starts to listen")
    notified = await p.me.notifications(id)
    last = notified[-1] if notified else {}
    read = (await p.me.attempt("read", id)).result
    for name in ("taskId", "status", "result", "error", "inputRequests"):
        expect_equal(_without_meta(last.get(name)), _without_meta(read.get(name)), f"the last notification's {name}")


@extension_check("older-clients", mcp=promise(8))
async def older_clients(p: Probe[MCP]) -> None:
    """A client of 2025-11-25 finds the same task, in that version's shape."""
    older = Tasks2025(Endpoint(p.me.endpoint.given), p.me.http, p.started)
    try:
        await older.discover()
    except NotOffered:
        raise Skipped("a server that declares the tasks of 2025-11-25") from None
    task = await p.finished_task()
    read = (await older.attempt("read", task.id)).result
    expect_equal(read.get("status"), task.state.replace("canceled", "cancelled"), "the status")
    expect("ttl" in read, "a task with a ttl")


def _without_meta(value: object) -> object:
    return {name: it for name, it in value.items() if name != "_meta"} if isinstance(value, dict) else value
