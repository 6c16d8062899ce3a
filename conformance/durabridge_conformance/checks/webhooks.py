"""A2A's push notifications, as the suite's own receiver gets them."""

import asyncio
import itertools
import secrets
from typing import Any

from durabridge_conformance.checks.registry import check, must, promise
from durabridge_conformance.checks.streams import expect_count
from durabridge_conformance.drivers import A2A, Assembly
from durabridge_conformance.drivers.a2a import message_for
from durabridge_conformance.jobs import COUNT, Job
from durabridge_conformance.outcomes import Skipped, expect, expect_equal
from durabridge_conformance.probe import Probe
from durabridge_conformance.receiver import Inbox
from durabridge_conformance.traffic import Reply


@check("webhooks.order", a2a=promise(10))
async def order(p: Probe[A2A]) -> None:
    """A receiver that is slow to answer still gets the updates in order, and the ending last."""
    inbox = _inbox(p)
    await _start_with_webhook(p, p.fixture(COUNT, to=8, pause=0.05), inbox)
    await _until_ended(p, inbox)
    await p.pause(0.3)  # lets any delayed delivery arrive
    posted = _assembled(p, inbox)
    expect_equal(posted.updates[-1].state, "completed", "the last update's state")
    if posted.task.output:  # a server may post only the states
        expect_count(posted.task.output, 8)


@check("webhooks.credentials", a2a=must("4.3.3"))
async def credentials(p: Probe[A2A]) -> None:
    """A webhook that is set later is posted to, with its own credentials and never the caller's."""
    inbox, secret = _inbox(p), secrets.token_hex(16)
    task = await p.waiting_task()
    await _set_webhook(p, task.id, inbox, authentication={"scheme": "Bearer", "credentials": secret})
    await p.me.answer(task, "red")
    await _until_ended(p, inbox)
    for it in inbox.deliveries:
        given = it.headers.get("authorization", "none")
        expect(given == f"Bearer {secret}", "the webhook's credentials in each Authorization header", given)
        has_token = p.target.token and any(p.target.token in value for value in it.headers.values())
        expect(not has_token, "no header with the caller's token")


@check("restart.webhook", a2a=promise(10))
async def kept(p: Probe[A2A]) -> None:
    """A webhook that was set before is posted to afterwards."""
    inbox = _inbox(p)
    task = await p.waiting_task()
    await _set_webhook(p, task.id, inbox)
    await p.restart()
    await p.me.answer(task, "red")
    await _until_ended(p, inbox)


@check("restart.delivery", a2a=promise(10))
async def delivery(p: Probe[A2A]) -> None:
    """An ending that the receiver was too busy to take before is delivered afterwards."""
    inbox, job = _inbox(p), p.fixture(COUNT, to=1, pause=0)
    inbox.is_down = True
    await p.last_moment()  # so that the pauses between tries are still short
    await p.completed(await _start_with_webhook(p, job, inbox))
    await p.eventually(lambda: asyncio.sleep(0, inbox.refused), f"a webhook at {inbox.url}")
    await p.restart()
    inbox.is_down = False
    await _until_ended(p, inbox)


def _inbox(p: Probe[A2A]) -> Inbox:
    if not p.deployment.receiver:
        raise Skipped("--receiver, an address to take webhooks on")
    if not p.me.card.capabilities.push_notifications:
        raise Skipped("an agent whose card declares push notifications")
    return p.deployment.receiver.inbox()


async def _start_with_webhook(p: Probe[A2A], job: Job, inbox: Inbox) -> str:
    reply = await p.me.attempt_send(message_for(job), taskPushNotificationConfig={"url": inbox.url})
    return str(_accepted(reply)["task"]["id"])


async def _set_webhook(p: Probe[A2A], id: str, inbox: Inbox, **config: Any) -> None:
    config |= {"taskId": id, "id": secrets.token_hex(8), "url": inbox.url}
    _accepted(await p.me.rpc("CreateTaskPushNotificationConfig", config))


def _accepted(reply: Reply) -> dict[str, Any]:
    """A server may rightly refuse an address that is not public, and then the check is skipped."""
    if reply.code == -32602:
        raise Skipped("a server that is allowed to post to the --receiver address")
    return reply.result


def _assembled(p: Probe[A2A], inbox: Inbox) -> Assembly:
    """Delivery is at least once, so an update may come twice in a row."""
    assembly = Assembly()
    for body, _ in itertools.groupby(it.body for it in inbox.deliveries):
        if update := p.me.posted(body):
            assembly.add(update)
    return assembly


async def _until_ended(p: Probe[A2A], inbox: Inbox) -> None:
    async def has_ending() -> bool:
        return any(it.state == "completed" for it in _assembled(p, inbox).updates)

    await p.eventually(has_ending, f"a webhook with the task's ending, at {inbox.url}")
