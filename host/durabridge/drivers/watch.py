"""Looks at the work until something has changed, and passes its text on.

A wait is one `ctx.poll`, however long it lasts. The poll also ends when there is new text, so that the text and its
cursor are recorded together, and only then written. A replay writes the same text, and the next look starts after it.
"""

import asyncio
import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Final, TypeAlias

from durabridge import Context
from durabridge.drivers.errors import InDoubt, Lost, Refusal, Unreachable
from durabridge.drivers.interface import Operations
from durabridge.drivers.messages import Report
from durabridge.drivers.questions import gist
from durabridge.logs import warn_seldom

FIRST_PAUSE: Final = 0.05
BACKOFF: Final = 1.4
LOOK_SECONDS: Final = 60
GATHER_SECONDS: Final = 0.001
"""After each piece of text, the pause before the next look grows by this much, so a long stream makes few records."""

Until: TypeAlias = Callable[[Report], bool]


def has_moved(driver: Operations, last: Report, report: Report) -> bool:
    return driver.records_cursor and report.cursor not in (None, last.cursor)


class Watch:
    def __init__(self, ctx: Context, driver: Operations, *, progress: bool, stream: bool) -> None:
        self.last = driver.report_type()
        self.deadline: float | None = None
        self.answered: set[str] = set()  # the gists of questions that are over, though the work may still show them
        self._ctx = ctx
        self._driver = driver
        self.shows_progress = progress
        self._streams = stream
        self._pieces = 0
        self._next_look = 0.0

    def time_left(self) -> float | None:
        return None if self.deadline is None else self.deadline - self._ctx.now()

    def is_late(self) -> bool:
        return self.deadline is not None and self._ctx.now() >= self.deadline

    async def take(self, report: Report) -> Report:
        """Go on from a recorded report."""
        if self._streams and (text := report.text_after(self.last.cursor)):
            await self._ctx.write(text)
            self._pieces += 1
        cursor = self.last.cursor if report.cursor is None else report.cursor
        self.last = replace(report, task_id=self.last.task_id or report.task_id, cursor=cursor, new_text="")
        return self.last

    async def until(self, name: str, until: Until, delay: float = FIRST_PAUSE, most: float | None = None) -> Report:
        """The work, once it has ended or `until` holds."""
        driver = self._driver
        for number in itertools.count(1):
            report = await self._ctx.poll(
                name if number == 1 else f"{name}-{number}",
                self._look,
                driver.address,
                self.last.task_id or "",
                until,
                delay=min(delay if number == 1 else FIRST_PAUSE, driver.poll_seconds),
                backoff=BACKOFF,
                max_delay=driver.poll_seconds,
                timeout=min((it for it in (self.time_left(), most) if it is not None), default=None),
                tolerate=InDoubt,
                returns=driver.report_type | None,
            )
            await self.take(report)
            if report.has_ended or until(report):
                break
        return self.last

    async def _look(self, address: str, task_id: str, until: Until) -> Report | None:
        while True:
            await asyncio.sleep(max(0, self._next_look - time.monotonic()))
            report = await self._observe()
            if self.shows_progress and report.status and not (report.has_ended or report.questions):
                await self._ctx.progress(report.status)
            if report.has_ended or until(report):
                return report
            if self.is_late():
                return None
            self._next_look = time.monotonic() + min(FIRST_PAUSE + self._pieces * GATHER_SECONDS, 2)
            if report.new_text or has_moved(self._driver, self.last, report):
                return report
            if not report.is_held:
                self._next_look = 0
                return None

    async def _observe(self) -> Report:
        try:
            async with asyncio.timeout(LOOK_SECONDS):
                report = await self._driver.observe(self.last)
        except Lost:
            raise
        except Exception as error:
            # Even a refusal, such as of a token that ran out: the work goes on there, and must not be given up.
            # Only the text of our own errors is known to quote no payload.
            why = error if isinstance(error, InDoubt | Refusal | Unreachable) else type(error).__name__
            warn_seldom(f"Task {self._ctx.key} goes on waiting for {self._driver.address}. {why}")
            raise InDoubt(str(error)) from error
        questions = tuple(it for it in report.questions if gist(it) not in self.answered)
        return replace(report, questions=questions, new_text=report.new_text if self._streams else "")
