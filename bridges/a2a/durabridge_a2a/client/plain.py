"""A call to another agent from anywhere but a task. Nothing is recorded, and nothing is sent twice."""

import asyncio
import time
from typing import Final

from durabridge import ActionFailed
from durabridge.drivers import InDoubt, RemoteFailed, Unreachable, asked_pause
from durabridge_a2a.client.link import Link, Outgoing
from durabridge_a2a.client.results import RemoteResult

FIRST_PAUSE: Final = 0.05
BACKOFF: Final = 1.4


async def exchange(link: Link, outgoing: Outgoing, wait: float, poll_seconds: float) -> RemoteResult:
    """The task once it ends or asks something new, or else as it is after `wait`."""
    answered = None
    try:
        if outgoing.task_id:
            result = await link.get(outgoing.task_id)
            if outgoing.parts:
                answered, result = result, await link.send(outgoing)
        else:
            result = await link.send(outgoing)
    except ActionFailed as error:
        raise RemoteFailed(str(error)) from error
    except InDoubt as error:
        raise RemoteFailed(f"{error} It may have received the message, so do not simply send it again.") from error
    deadline, pause = time.monotonic() + wait, FIRST_PAUSE
    while not result.has_ended and (left := deadline - time.monotonic()) > 0:
        if result.questions and not (answered and result.is_stale_after(answered)):
            break
        await asyncio.sleep(min(pause, left))
        pause = min(pause * BACKOFF, poll_seconds)
        try:
            result = await link.get(result.task_id or "")
        except (Unreachable, InDoubt) as error:
            pause = max(pause, asked_pause(error))
        except ActionFailed as error:
            raise RemoteFailed(str(error), result) from error
    return result
