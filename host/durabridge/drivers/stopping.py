"""Stops the work, and waits until it has stopped. This is the undo of the start, so our task cannot end sooner."""

import asyncio
from dataclasses import dataclass
from typing import Final

from durabridge import Retry
from durabridge.drivers.errors import Lost
from durabridge.drivers.interface import Operations
from durabridge.drivers.messages import Report
from durabridge.drivers.watch import BACKOFF, FIRST_PAUSE, LOOK_SECONDS

STOP_SECONDS: Final = 86_400
"""About how long that may take. The task is then blocked, so that an operator hears of it."""


class NotStopped(Exception):
    """The work is still stopping, or the other side is down."""


@dataclass(frozen=True, slots=True)
class Patience(Retry):
    """An undo shares its action's `Retry`. This one is `usual` for the action, and polls for the undo."""

    usual: Retry | None = None

    def pause_after(self, attempts: int, error: BaseException, now: float) -> float | None:
        retry = self.usual if self.usual and not isinstance(error, NotStopped) else self
        return Retry.pause_after(retry, attempts, error, now)


def patience(driver: Operations) -> Retry:
    longest = driver.poll_seconds
    return Patience(int(STOP_SECONDS / longest) + 1, min(FIRST_PAUSE, longest), BACKOFF, longest, usual=driver.retry)


async def stop_work(driver: Operations, last: Report) -> None:
    try:
        async with asyncio.timeout(LOOK_SECONDS):
            has_stopped = not await driver.cancel(last) or (await driver.observe(last)).has_ended
    except Lost:
        return
    except Exception as error:
        raise NotStopped(f"{driver.address} could not be stopped: {error}") from error
    if not has_stopped:
        raise NotStopped(f"{driver.address} was asked to stop, and is still at work.")
