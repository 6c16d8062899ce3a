"""A call to another agent from anywhere but a task. Nothing is recorded, and nothing is sent twice."""

import asyncio
import time

from durabridge import ActionFailed
from durabridge.drivers import InDoubt, RemoteFailed, Unreachable, asked_pause
from durabridge.drivers.watch import BACKOFF, FIRST_PAUSE
from durabridge_a2a.client.link import AgentLink, Outgoing
from durabridge_a2a.client.results import RemoteResult


async def exchange(link: AgentLink, outgoing: Outgoing, wait: float, poll_seconds: float) -> RemoteResult:
    """Sends the message, and polls until the task ends, asks something new, or has run for `wait` seconds."""
    answered = None
    try:
        if outgoing.task_id and not outgoing.parts:
            result = await link.get(outgoing.task_id)
        else:
            answered = await link.get(outgoing.task_id) if outgoing.task_id else None
            result = await link.send(outgoing)
    except ActionFailed as error:
        raise RemoteFailed(str(error)) from error
    except InDoubt as error:
        raise RemoteFailed(f"{error} It may have received the message, so do not simply send it again.") from error
    deadline = time.monotonic() + wait
    pause = FIRST_PAUSE
    while not result.has_ended and time.monotonic() < deadline:
        if result.questions and not (answered and result.is_stale_after(answered)):
            break
        await asyncio.sleep(min(pause, deadline - time.monotonic()))
        pause = min(pause * BACKOFF, poll_seconds)
        try:
            result = await link.get(result.task_id or "")
        except (Unreachable, InDoubt) as error:
            pause = max(pause, asked_pause(error))
        except ActionFailed as error:
            raise RemoteFailed(str(error), result) from error
    return result
