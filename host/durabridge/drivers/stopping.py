"""Stops the work, and waits until it has stopped. This is the undo of the start, so our task cannot end sooner."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Final

from durabridge import Retry
from durabridge.drivers.errors import Lost
from durabridge.drivers.interface import Operations
from durabridge.drivers.messages import Report
from durabridge.drivers.watch import BACKOFF, FIRST_PAUSE, LOOK_SECONDS, has_moved

STOP_SECONDS: Final = 86_400
"""Roughly how long the work may take to stop. After that the task is blocked, so that an operator hears of it."""


class NotStopped(Exception):
    """The request to stop failed, or the work's state could not be read."""


class StillAtWork(NotStopped):
    """The work has been asked to stop, and has not stopped yet."""


@dataclass(frozen=True, slots=True)
class _StopRetry(Retry):
    """Keeps polling through the errors that it is `on`, and applies the `usual` policy to all others.

    One policy has to do both, because an undo shares the `Retry` of its action.
    """

    usual: Retry = field(default_factory=Retry)

    def pause_after(self, attempts: int, error: BaseException, now: float) -> float | None:
        return Retry.pause_after(self if self.covers(error) else self.usual, attempts, error, now)


def patience(driver: Operations, on: type[NotStopped], usual: Retry) -> Retry:
    longest = driver.poll_seconds
    return _StopRetry(int(STOP_SECONDS / longest) + 1, min(FIRST_PAUSE, longest), BACKOFF, longest, on, usual)


async def stop_work(driver: Operations, last: Report) -> None:
    try:
        async with asyncio.timeout(LOOK_SECONDS):
            has_stopped = not await driver.cancel(last) or await _has_ended(driver, last)
    except Lost:
        return
    except Exception as error:
        raise NotStopped(f"{driver.address} could not be stopped: {error}") from error
    if not has_stopped:
        raise StillAtWork(f"{driver.address} was asked to stop, and is still at work.")


async def _has_ended(driver: Operations, last: Report) -> bool:
    """A driver may need several looks to get from an old cursor to the end."""
    while True:
        report = await driver.observe(last)
        if report.has_ended or not has_moved(driver, last, report):
            return report.has_ended
        last = replace(report, task_id=last.task_id)
        await asyncio.sleep(FIRST_PAUSE)
