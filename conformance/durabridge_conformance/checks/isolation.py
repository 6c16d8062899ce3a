"""What someone who is not a task's owner gets."""

import json
import re
from typing import Final

from durabridge_conformance.bindings import A2A_0_3
from durabridge_conformance.checks.registry import check, must, promise, should
from durabridge_conformance.drivers import A2A, Driver, Operation
from durabridge_conformance.drivers.a2a import message_for
from durabridge_conformance.outcomes import Skipped, expect, expect_equal
from durabridge_conformance.probe import FORGER, NOBODY, Probe, unique, unknown_like
from durabridge_conformance.traffic import Reply, expect_refusal

REQUEST_ID: Final = re.compile(r'"id": [^,]*, (?="jsonrpc")')


@check("auth.required", a2a=must("3.3.2"), mcp=must("Security Considerations"), control=promise(6))
async def required(p: Probe[Driver]) -> None:
    """With no token, or a made-up one, a task cannot be read."""
    if not p.target.token:
        raise Skipped("--token")
    id = await p.start_any()
    for caller in (NOBODY, FORGER):
        expect((await p.driver(caller).attempt("read", id)).is_refusal, f"a refusal of {caller}")


@check("auth.outsiders", promise(12), but=["grpc", "grpc-03"])
async def outsiders(p: Probe[Driver]) -> None:
    """A request with no credentials that comes through a proxy, or from another site's page, is refused."""
    id = await p.start_any()
    for headers in ({"X-Forwarded-For": "203.0.113.9"}, {"Origin": "https://elsewhere.example"}):
        expect_refusal(await p.driver(NOBODY).attempt("read", id, **headers))


@check("isolation.read", a2a=must("13.1"), mcp=must("Security Considerations"), control=promise(6))
async def read(p: Probe[Driver]) -> None:
    """Another user cannot read a task."""
    other = p.other
    task = await p.settled_task()
    expect_refusal(await other.attempt("read", task.id))


@check("isolation.change", a2a=must("13.1"), mcp=must("Security Considerations"), control=promise(6))
async def change(p: Probe[Driver]) -> None:
    """Another user can neither answer nor cancel it."""
    other = p.other
    task = await p.settled_task()
    question = next(iter(task.questions), "q")
    expect_refusal(await other.attempt_answer(task.id, p.any_job(), question))
    expect_refusal(await other.attempt("cancel", task.id))
    await p.expect_unchanged(task)


@check("isolation.stream", a2a=must("13.1"), mcp=must("Security Considerations"), control=promise(6))
async def stream(p: Probe[Driver]) -> None:
    """Another user cannot follow it."""
    other = p.other
    task = await p.settled_task()
    reply = await other.attempt("stream", task.id)
    if reply.code == -32601:
        raise Skipped("a server that has streams")
    left_out = p.binding == "extension" and reply.status == 200 and task.id not in json.dumps(reply.document)
    expect(reply.is_refusal or left_out, "a refusal")


@check("isolation.list", promise(6), a2a=must("3.1.4, 13.1"), but=[*A2A_0_3, "extension"])
async def listing(p: Probe[Driver]) -> None:
    """It is in its owner's list, and in no other."""
    other = p.other
    id = await p.start_any()
    expect(id in await p.me.listed(), f"the task {id} among its owner's newest")
    expect(id not in await other.listed(), f"a list without the task {id}")


@check("isolation.like-unknown", promise(6), a2a=should("3.3.2"))
async def like_unknown(p: Probe[Driver]) -> None:
    """To another user, a task answers word for word as an unknown id does."""
    other = p.other
    task = await p.settled_task()
    unknown = unknown_like(task.id)

    def seen(reply: Reply, id: str) -> str:
        document = json.dumps(reply.document, sort_keys=True).replace(id, "<id>")
        return f"{reply.status} {REQUEST_ID.sub('', document)}"

    operations: tuple[Operation, ...] = ("read", "cancel")
    for operation in operations:
        wanted = seen(await other.attempt(operation, unknown), unknown)
        expect_equal(seen(await other.attempt(operation, task.id), task.id), wanted, "the reply for an unknown id")


@check("isolation.same-key", a2a=promise(9), mcp=promise(9))
async def same_key(p: Probe[Driver]) -> None:
    """Two users who pick the same idempotency key get a task each."""
    other, job, key = p.other, p.any_job(), unique()
    expect(await p.me.start(job, key) != await other.start(job, key), "two tasks", "one task")


@check("isolation.conversation", a2a=promise(6))
async def conversation(p: Probe[A2A]) -> None:
    """Another user cannot join a conversation."""
    other = p.other
    task = await p.me.send(message_for(p.any_job()), returnImmediately=True)
    expect_refusal(await other.attempt_send(message_for(p.any_job(), contextId=task.context_id)))
