"""More broken deployments: our own engine, for what the example host does not have."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from durabridge import Approval, Context
from durabridge import contract as c
from durabridge.gateway import Gateway
from durabridge_a2a.server.push import webhooks
from durabridge_conformance import fixtures
from tests.conformance.broken import caught_by, change_requests

# Approvals and undos.


@caught_by(approval__expires="expires")
def lets_no_approval_expire(d):
    d.has_engine = True
    d.patch(fixtures, "Approval", lambda prompt, timeout: Approval(prompt))


@caught_by(approval__expires="stays open|the result|asks")
def expires_approvals_at_once(d):
    d.has_engine = True
    d.patch(fixtures, "Approval", lambda prompt, timeout: Approval(prompt, timeout=0.01))


@caught_by(approval__named="approver's list")
def asks_the_owner_in_the_approvers_place(d):
    d.has_engine = True
    d.patch(fixtures, "Approval", lambda prompt, approvers: Approval(prompt))


@caught_by(["http"], approval__named="approver's decision")
def lets_the_owner_decide_too(d):
    async def answer(gateway, identity, key, answers):
        return await gateway._supervisor.answer(key, {id: replace(it, by="bob") for id, it in answers.items()}, None)

    d.has_engine = True
    d.patch(Gateway, "answer", answer)


@caught_by(cancel__undone="of its undo")
def runs_no_undo(d):
    d.has_engine = True
    d.wrap(Context, "action", lambda action, *args, undo, **options: action(*args, **options))


# Webhooks.


@caught_by(webhooks__order="last update")
def posts_a_status_late(d):
    held = {}

    async def deliver(original, gateway, pool, notification):
        key, body = notification.view.key, notification.event.body
        if isinstance(body, c.Status) and not body.state.is_terminal:
            held[key] = notification
            return True
        await original(gateway, pool, notification)
        return await original(gateway, pool, held.pop(key)) if isinstance(body, c.Status) else True

    d.has_engine = True
    d.wrap(webhooks, "_deliver", deliver)


@caught_by(["jsonrpc"], webhooks__order="each once")
def posts_without_waiting_for_replies(d):
    posts = []

    async def deliver(original, *args):
        if isinstance(args[-1].event.body, c.Chunk):
            posts.append(asyncio.create_task(original(*args)))
            await asyncio.sleep(0.05)
        elif args[-1].event.body == c.Status(c.State.COMPLETED):
            await asyncio.gather(*posts, original(*args))
        return True

    d.has_engine = True
    d.wrap(webhooks, "_deliver", deliver)


@caught_by(webhooks__credentials="Authorization")
def posts_with_other_credentials(d):
    d.has_engine = True
    change_requests(d, "on_create_task_push_notification_config", lambda it: it.ClearField("authentication"))


@caught_by(restart__webhook="ending", restart__delivery="ending")
def forgets_webhooks_on_restart(d):
    d.has_engine = True
    d.after_stop = lambda: d.patch(webhooks, "_deliver", lambda *_: asyncio.sleep(0, True))


@caught_by(restart__delivery="ending")
def tries_a_webhook_once(d):
    async def deliver(original, *args):
        with suppress(webhooks.NotTaken):
            await original(*args)
        return True

    d.has_engine = True
    d.wrap(webhooks, "_deliver", deliver)
