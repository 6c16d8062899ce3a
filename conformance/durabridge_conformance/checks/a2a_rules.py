"""The task rules that only A2A has."""

from contextlib import suppress

from durabridge_conformance.bindings import A2A_0_3, BINDINGS, NO_ERROR_CODES
from durabridge_conformance.checks.registry import check, must
from durabridge_conformance.discovery import endpoints_of
from durabridge_conformance.drivers import A2A, DRIVERS
from durabridge_conformance.drivers.a2a import message_for, snapshot_of
from durabridge_conformance.jobs import WAIT
from durabridge_conformance.outcomes import NotOffered, Skipped, expect, expect_equal
from durabridge_conformance.probe import Probe, unique
from durabridge_conformance.traffic import expect_error, expect_refusal, request


@check("send.blocks", a2a=must("3.2.2"))
async def blocks(p: Probe[A2A]) -> None:
    """A send waits until the task ends or asks."""
    job = p.any_job(WAIT, seconds=0.3)
    await p.expect_quick(await p.me.start(job))
    task = snapshot_of(await p.me.send(message_for(job)))
    expect(task.is_settled, "a task that has ended or asks", task.state)


@check("send.returns-immediately", a2a=must("3.2.2"))
async def returns_immediately(p: Probe[A2A]) -> None:
    """With `returnImmediately` it does not."""
    job = p.fixture(WAIT, seconds=p.target.timeout / 2)
    task = await p.me.send(message_for(job), returnImmediately=True)
    expect_equal(snapshot_of(task).state, "working", "the state")


@check("errors.finished", a2a=must("3.1.1, 3.1.6"), but=A2A_0_3)
async def finished(p: Probe[A2A]) -> None:
    """Sending to a finished task, or subscribing to it, gives -32004."""
    task = await p.finished_task()
    expect_error(await p.me.attempt_answer(task.id, p.any_job()), -32004)
    expect_error(await p.me.rpc("SubscribeToTask", {"id": task.id}), -32004)


@check("errors.json-rpc", a2a=must("9.5"), only=["jsonrpc"])
async def json_rpc(p: Probe[A2A]) -> None:
    """Broken JSON gives -32700, an unknown method -32601 and wrong params -32602."""
    headers = {"Content-Type": "application/json", "A2A-Version": "1.0"}
    broken = await request(p.me.http, "POST", p.me.endpoint.url, content=b'{"jsonrpc":', headers=headers)
    expect_error(broken, -32700)
    expect_error(await p.me.rpc("NoSuchMethod", {}), -32601)
    expect_error(await p.me.rpc("GetTask", {"id": {"not": "text"}}), -32602)


@check("errors.version", a2a=must("3.6.2"), but=A2A_0_3)
async def version(p: Probe[A2A]) -> None:
    """A version that the agent does not speak gives -32009."""
    expect_error(await p.me.attempt("read", unique(), **{"A2A-Version": "99.0"}), -32009)


@check("context.kept", a2a=must("3.4.1"))
async def context_kept(p: Probe[A2A]) -> None:
    """A client's `contextId` is kept or refused, and never replaced."""
    context = unique()
    reply = await p.me.attempt_send(message_for(p.any_job(), contextId=context))
    if not reply.is_refusal:
        answer = reply.result.get("task") or reply.result["message"]
        expect_equal(answer.get("contextId"), context, "the contextId")


@check("context.mismatch", a2a=must("3.4.3"))
async def context_mismatch(p: Probe[A2A]) -> None:
    """A message whose `contextId` is not its task's is refused."""
    task = await p.waiting_task()
    message = {**message_for(p.any_job(), taskId=task.id, contextId=unique()), "parts": [{"text": "red"}]}
    expect_refusal(await p.me.attempt_send(message))


@check("history.length", a2a=must("3.2.4"))
async def history_length(p: Probe[A2A]) -> None:
    """`historyLength` gives at most that many of the latest messages."""
    task = await p.settled_task()
    if not p.target.job:  # for a second message
        await p.me.answer(task, "red")
        await p.completed(task.id)
    whole = list((await p.me.ask("GetTask", {"id": task.id, "historyLength": 100})).history)
    for length in [1] if p.binding in A2A_0_3 else [0, 1]:  # 0.3 does not say what 0 means
        got = list((await p.me.ask("GetTask", {"id": task.id, "historyLength": length})).history)
        expect(got in ([], whole[len(whole) - length :]), f"the latest {length} of the messages", f"{len(got)}")


@check("list.pages", a2a=must("3.1.4"), but=A2A_0_3)
async def pages(p: Probe[A2A]) -> None:
    """Pages list each task once, newest status first, with no artifacts, and the last has an empty token."""
    ids = []
    context = ""
    for _ in range(3):
        task = await p.me.send(message_for(p.any_job(), contextId=context), returnImmediately=True)
        await p.settled(task.id)
        ids.append(task.id)
        context = task.context_id
    query = {"contextId": context, "pageSize": 2}
    one = (await p.me.rpc("ListTasks", query)).result
    expect(one.get("nextPageToken"), "a token for the next page")
    two = (await p.me.rpc("ListTasks", query | {"pageToken": one["nextPageToken"]})).result
    tasks = one["tasks"] + two["tasks"]
    expect_equal([task["id"] for task in tasks], ids[::-1], "the tasks")
    expect_equal(two.get("nextPageToken"), "", "the last page's token")
    expect(not any("artifacts" in task for task in tasks), "tasks with no artifacts field")


@check("list.bad-input", a2a=must("3.3.2"), but=A2A_0_3)
async def bad_input(p: Probe[A2A]) -> None:
    """A made-up page token, or a negative page size, gives -32602."""
    for params in ({"pageToken": "no such token!"}, {"pageSize": -1}):
        expect_error(await p.me.rpc("ListTasks", dict(params)), -32602)


@check("push.declared", a2a=must("3.3.4, 3.1.10"), but=NO_ERROR_CODES)
async def push_declared(p: Probe[A2A]) -> None:
    """Webhooks can be listed and deleted if the card declares them, and otherwise give -32003."""
    id = await p.start_any()
    wanted = None if p.me.card.capabilities.push_notifications else -32003
    expect_error(await p.me.rpc("ListTaskPushNotificationConfigs", {"taskId": id}), wanted)
    deleted = await p.me.rpc("DeleteTaskPushNotificationConfig", {"taskId": id, "id": unique()})
    expect_error(deleted, wanted)


@check("bindings.agree", a2a=must("5.1"), only=["jsonrpc"])
async def bindings_agree(p: Probe[A2A]) -> None:
    """Every other binding that the card lists shows the same task."""
    others = {}
    for binding in BINDINGS["a2a"][1:]:
        driver = DRIVERS[binding](endpoints_of(p.deployment, "a2a")[0], p.me.http, p.started)
        with suppress(NotOffered, Skipped):
            await driver.discover()
            others[binding] = driver
    if not others:
        raise Skipped("a card that lists a second binding")
    task = await p.finished_task()
    for binding, driver in others.items():
        there = await driver.get(task.id)
        expect_equal(there.state, task.state, f"the state over {binding}")
        if not p.target.job:  # 0.3 wraps data that is not an object
            expect_equal(there.output, task.output, f"the result over {binding}")
